"""Mistakes on the command line, and comparing runs."""

import shutil

import pytest

import cascade3wd
from cascade3wd import presets
from cascade3wd.settings import schema
from cascade3wd_core import settings
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run
from tests.helpers import FIXTURES, ROOT, read_csv, run, start, write_photos


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config.sead=1"], "Did you mean seed"),
        (["--config.seed=one"], "takes a value like 0"),
        (["--config.base.train.learning_rate=nan"], "must be above 0"),
        (["--config.trials.thresholds=0.1,7"], "each from 0 to 1"),
        (["--config.base.size=64"], "a height and a width"),
        (["--config=cascade_paper"], "googlenet-1378be20.pth"),
        (["--config=cascade_paper", "--config.base.weights=absent.pth"], "absent.pth do not exist"),
        (["--config=bovw", "--config.wavelet=harr"], "discrete wavelet"),
        (["--config=casade"], "nor one of bovw, bovw_paper"),
        (["--data=absent"], "does not exist"),
        (["--data="], "needs a value for --data"),
        (["--data=tfds:absent"], "tfds build absent"),
        (["--cache_gb=0.01"], "needs 0.0412 GB of cache"),
        (["--reuse=absent"], "not a run folder"),
        (["--dta=photos"], "Did you mean: data"),
        (["photos"], "--data=photos"),
        (["--label_from={type}"], "no effect without --data"),
        (["--process_id=1"], "no effect without --coordinator"),
        (["--config=cascade", "--config.base.train.flip=false"], "under a frozen trunk"),
        (["--config=cascade", "--config.base.width=0.5"], "any backbone but googlenet"),
        (["--config.experts.network.trained_blocks=2"], "while experts.shared=false"),
        (["--config.base.zoom=2"], "unless base.size=0,0"),
        (["--config.review.confidence=0.99"], "while review.max_error=1"),
        (["--config=bovw", "--config.pooling=spm"], "while encoding=fisher"),
        (["--config.stages=experts,base"], "start with base"),
        (["--config.stages=base,gate"], "start with base"),
        (["--config.stages=base,x,experts"], "must follow the base"),
        (["--config.stages=base", "--config.experts.share=0.5"], "not among the stages"),
        (["--config.stages=base,x", "--config.x.train.dropout=0"], "a kernel head answers"),
        (["--config.gate.policy=mine"], "no policy 'mine'. Pick one of base, 3wd"),
        (["--config.base.train.loss=mine"], "no loss 'mine'"),
        (["--config.base.backbone=mine"], "In --config.base: There is no backbone 'mine'"),
        (["--plugins=absent"], "Give the path of its .py file"),
        (["--output=x.csv"], "does not take --output"),
        (["--mode=predict", "--workdir=absent"], "needs a value for --data"),
        (["--mode=evaluate", "--workdir=absent"], "not a run folder"),
        (["--mode=evaluate", "--workdir=absent", "--config.groups.count=3"], "from the run folder"),
    ],
)
def test_a_mistake_is_refused_and_starts_no_run(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        run(*flags)
    assert not list(tmp_path.rglob("*.json"))


def test_a_refusal_is_short_and_has_no_traceback(tmp_path):
    process = start("--config.sead=1", cwd=tmp_path)
    assert (
        process.communicate()[1].strip()
        == "Error: --config.sead is not a setting. Did you mean seed?"
    )
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("flags", "unneeded"),
    [
        (["--help"], {"jax"}),
        (["--config.sead=1"], {"jax"}),
        (["--mode=predict", f"--workdir={FIXTURES}/format_1/bovw"], {"sklearn", "matplotlib"}),
        (
            ["--mode=predict", f"--workdir={FIXTURES}/format_1/cascade.export"],
            {"orbax", "matplotlib", "tensorboardX", "optax", "cascade3wd.training"},
        ),
    ],
)
def test_a_quick_job_imports_no_slow_library_that_it_does_not_need(flags, unneeded, tmp_path):
    photo = write_photos(tmp_path, 1) / "Coat/0.png"
    rest = [f"--data={photo}", "--output=labels.csv"] if "--mode=predict" in flags else []
    process = start(*flags, *rest, cwd=tmp_path, prefix=["env", "PYTHONPROFILEIMPORTTIME=1"])
    imported = {line.split("|")[-1].strip() for line in process.communicate()[1].splitlines()}
    assert "absl" in imported and not imported & unneeded
    assert (tmp_path / "labels.csv").exists() == bool(rest)


@pytest.mark.parametrize("name", presets.PRESETS)
def test_a_preset_is_the_same_by_name_by_file_and_from_json(name, tmp_path):
    config = presets.load(name)
    files.write_json(tmp_path / "config.json", config.to_dict())
    assert config == presets.load(str(ROOT / f"configs/{name}.py"))
    assert config == settings.from_json(files.read_json(tmp_path / "config.json"))


@pytest.mark.parametrize("file", sorted(ROOT.glob("benchmarks/configs/*.py")), ids=lambda f: f.stem)
def test_a_benchmarks_config_can_begin_a_run(file, tmp_path):
    loaded = presets.load(str(file))
    assert presets.for_training(loaded, {}, Run(tmp_path / "run")) == loaded


def test_overrides_keep_their_settings_types():
    typed = {
        "base.width": "1",
        "base.size": "(96, 64)",
        "base.train.flip": "False",
        "trials.thresholds": "0.2",
    }
    values = settings.flatten(schema.override(presets.load("cascade"), typed))
    assert repr([values[name] for name in typed]) == "[1.0, (96, 64), False, (0.2,)]"


def test_compare_averages_over_seeds_and_keeps_the_test_sets_uncertainty(tmp_path):
    sweep = [(3, 0, 10.0), (3, 1, 12.0), (5, 0, 9.0), (5, 1, 9.0), (5, 2, 9.0)]
    for index, (groups, seed, error) in enumerate(sweep):
        folder = Run(tmp_path / f"run_{index}")
        changes = {"groups.count": groups, "seed": seed, "base.train.erase": index / 10}
        folder.begin(settings.replaced(presets.load("cascade"), changes), ["a", "b"])
        test = {"top1_error": error, "top1_error_low": error - 2, "top1_error_high": error + 3}
        files.write_json(folder.path / "results.json", {"test": test})
    run("--mode=compare", *sorted(tmp_path.iterdir()), f"--output={tmp_path}/sweep.csv")
    twin = shutil.copytree(folder.path, tmp_path / "twin")
    files.write_json(twin / "results.json", {"test": test | {"top1_error": 3.0}})
    with pytest.raises(UserError, match="same settings, seed and data, but other results"):
        run("--mode=compare", folder.path, twin)
    # The trunk is frozen, so `erase` is no ablation. Two seeds alone give 11 ± 12.7061.
    assert [list(row.values())[:6] for row in read_csv(tmp_path / "sweep.csv")] == [
        ["3", "2", "11.0", "0.0", "24.0555", "1.4142"],
        ["5", "3", "9.0", "7.0", "12.0", "0.0"],
    ]


def test_an_inert_setting_in_a_config_file_is_refused(tmp_path):
    source = (ROOT / "configs/cascade.py").read_text()
    edited = source.replace(
        "    return config", "    config.base.train.erase = 0.5\n    return config"
    )
    (tmp_path / "mine.py").write_text(edited)
    with pytest.raises(UserError, match="erase has no effect"):
        run(f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/run")


@pytest.mark.parametrize(("blocks", "inert"), [(0, True), (15, True), (16, False), (-1, False)])
def test_augmentation_counts_once_no_block_is_frozen(blocks, inert):
    config = schema.override(presets.load("cascade"), {"base.trained_blocks": blocks})
    assert ("base.train.flip" in schema.inert(config)) == inert


def test_a_hub_name_brings_the_weights_and_size_that_the_user_has_not_chosen(tmp_path):
    def base(in_file, by_flags):
        loaded = settings.replaced(presets.load("demo"), in_file)
        config = presets.for_training(loaded, by_flags, Run(tmp_path))
        return config.base.weights, config.base.size

    named = {"base.backbone": "timm/resnet50.a1_in1k"}
    assert base(named, {}) == base({}, named) == ("hub", (0, 0))
    assert base({"base.size": (96, 96)}, named | {"base.weights": "random"}) == ("random", (96, 96))


def test_a_newer_setting_in_a_file_is_not_ignored_by_an_older_run():
    loaded = settings.replaced(presets.load("demo"), {"base.train.loss": "mine"})
    config = presets.for_training(
        loaded, {}, Run(FIXTURES / "format_1/cascade", complete=presets.complete)
    )
    assert (config.base.train.loss, config.near_copies) == ("mine", False)


def test_a_stage_added_in_a_file_equals_one_added_by_flags():
    config = presets.load("cascade_small")
    by_flags = {"stages": "base,experts,strong", "strong.zoom": "2", "strong.share": "0.5"}
    expected = schema.override(config, by_flags)
    cascade3wd.add_stage(config, "strong", zoom=2.0).share = 0.5
    assert presets.complete(config) == expected


def test_help_lists_a_presets_own_values(capsys):
    with pytest.raises(SystemExit):
        run("--config=cascade", "--help")
    assert "--config.gate.policy=cascade\n    The row of the comparison" in capsys.readouterr().out


def test_a_misspelt_setting_in_a_config_file_is_refused(tmp_path):
    source = (ROOT / "configs/demo.py").read_text().replace("base.width", "base.widht")
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(UserError, match="widht"):
        presets.load(str(tmp_path / "mine.py"))


@pytest.mark.parametrize("preset", ["cascade", "bovw"])
def test_too_many_classes_are_refused_before_any_photo_is_read(preset, tmp_path):
    rows = "".join(f"{number}.jpg,{number}\n" for number in range(10_001))
    (tmp_path / "all.csv").write_text(f"path,label\n{rows}")
    with pytest.raises(UserError, match="10,001 classes, and the limit is 10,000"):
        run(f"--config={preset}", f"--data={tmp_path}/all.csv", f"--workdir={tmp_path}/run")
    assert not (tmp_path / "run").exists()
