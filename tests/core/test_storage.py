import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from cascade3wd import presets
from cascade3wd_core import settings
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import files
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.store.run import Run

LAYOUT = {"values": ((1000,), "uint8")}


def fetch(cache, key, built):
    def fill(arrays):
        built.append(key)
        arrays["values"][:] = 7
        return {"note": key}

    return cache.fetch(key, LAYOUT, fill)


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[:-1] + b"\0",
        lambda b: b[:500],
        lambda b: b"",
        lambda b: b[:20] + b"((((" + b[24:],
    ],
    ids=["flipped", "cut", "emptied", "header"],
)
@pytest.mark.parametrize("name", ["values.bin", "entry.json"])
def test_a_damaged_cache_entry_is_rebuilt(cache, name, damage):
    built = []
    fetch(cache, "a", built)
    fetch(cache, "a", built)
    assert built == ["a"]
    path = cache.folder / "arrays/a" / name
    path.write_bytes(
        damage(path.read_bytes())[:-1] if name == "entry.json" else damage(path.read_bytes())
    )
    entry = fetch(cache, "a", built)
    assert (
        built == ["a", "a"] and (entry.arrays["values"] == 7).all() and entry.notes == {"note": "a"}
    )


def test_the_cache_drops_the_least_recently_used(tmp_path):
    cache = Cache(tmp_path, gigabytes=2600e-9)
    for age, key in enumerate("ab"):
        fetch(cache, key, [])
        os.utime(tmp_path / "arrays" / key / "entry.json", (age, age))
    for key in "ac":
        fetch(cache, key, [])
    assert {path.name for path in (tmp_path / "arrays").iterdir()} == {"a", "c"}


@pytest.mark.parametrize(("gigabytes", "way_out"), [(1, "--cache_gb"), (1e12, "--cache_dir")])
def test_what_cannot_fit_is_refused_before_any_work(tmp_path, gigabytes, way_out):
    with pytest.raises(UserError, match=way_out):
        Cache(tmp_path, gigabytes).fetch("a", {"values": ((10**18,), "uint8")}, pytest.fail)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    files.write_text(tmp_path / "file", "old")
    with pytest.raises(ZeroDivisionError), files.atomic(tmp_path / "file") as file:
        file.write("new")
        file.write(str(1 / 0))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def begun(path):
    run, config = Run(path), presets.load("demo")
    with run.claim(config):
        run.begin(config, ["a", "b"])
    return Run(path), config


def test_another_config_is_refused_with_the_differences(tmp_path):
    run, config = begun(tmp_path)
    with (
        pytest.raises(UserError, match="seed is 0 there and 1 here"),
        run.claim(settings.replaced(config, {"seed": 1})),
    ):
        pass


def test_a_folder_in_use_is_refused(tmp_path):
    run, config = begun(tmp_path)
    with (
        run.claim(config),
        pytest.raises(UserError, match="Another job"),
        Run(tmp_path).claim(config),
    ):
        pass


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "config.json").write_text("mine")
    with pytest.raises(UserError, match="not a run folder"):
        begun(tmp_path)
    assert (tmp_path / "config.json").read_text() == "mine"


def test_a_newer_format_is_refused(tmp_path):
    run, _ = begun(tmp_path)
    files.write_json(tmp_path / "run.json", run.record | {"format": 99})
    with pytest.raises(UserError, match="Upgrade"):
        _ = Run(tmp_path).config


def test_a_step_is_built_once_and_reused_only_on_equal_inputs_and_code(tmp_path):
    built = []

    def build(folder):
        built.append(folder.parent.name)
        files.write_arrays(folder / "out.npz", {"x": np.arange(3)})

    for name, inputs, code in ["ax1", "bx1", "cy1", "dx2"]:
        begun(tmp_path / name)
        run = Run(tmp_path / name, reuse=tmp_path / "a")
        folder = run.step("step", inputs, build, code)
        assert run.step("step", inputs, pytest.fail, code) == folder
        assert files.read_arrays(folder / "out.npz")["x"].tolist() == [0, 1, 2]
    assert built == ["a", "c", "d"]


def test_an_unfinished_step_refuses_other_inputs_and_is_not_lent_after_other_code(tmp_path):
    run, _ = begun(tmp_path)
    with pytest.raises(ZeroDivisionError):
        run.step("step", "x", lambda folder: 1 / 0, "old code")
    with pytest.raises(UserError, match="other inputs"):
        run.step("step", "y", pytest.fail)
    run.step("step", "x", lambda folder: None, "new code")
    assert run.code_after("step") is None


def test_the_jobs_of_a_sweep_build_an_entry_once_between_them(cache):
    fills = []

    def fill(arrays):
        fills.append(time.sleep(0.2))
        arrays["values"][:] = 7

    def job(_):
        return cache.fetch("key", {"values": ((3,), "int32")}, fill).arrays["values"].tolist()

    with ThreadPoolExecutor(4) as jobs:
        assert [*jobs.map(job, range(4))] == [[7, 7, 7]] * 4
    assert len(fills) == 1
