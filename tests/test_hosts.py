"""Jobs of several processes, on a network that has only loopback."""

import json
import os
import signal

import numpy as np
import pytest

from tests.helpers import PLUGIN, TINY, TINY_BOVW, TINY_DEFAULT, read_csv, results, run
from tests.processes import (
    as_host,
    assert_same_probabilities,
    assert_same_training,
    finish,
    followed_by,
    signalled_at,
)

# Every BatchNorm of every step crosses the network, so this run is short.
SHORT = [*TINY, "--config.base.train.epochs=2", "--config.experts.train.epochs=1"]


def test_two_hosts_match_one_and_outlive_a_kill(start, photos, loopback_only, tmp_path):
    flags, workdir = [*SHORT, f"--data={photos}"], tmp_path / "two"
    run(*flags, f"--workdir={tmp_path}/one")

    def both(port, patience, *leader_prefix):
        command = [*flags, "--checkpoint_seconds=0", f"--workdir={workdir}"]
        prefixes = [[*loopback_only, *leader_prefix], loopback_only]
        return [
            start(*command, f"--host_timeout={patience}", *as_host(n, 2, port), prefix=prefixes[n])
            for n in (0, 1)
        ]

    first, second = both(7001, 10, *signalled_at("base/progress/10", signal.SIGSTOP))
    assert os.WIFSTOPPED(os.waitpid(first.pid, os.WUNTRACED)[1])
    second.kill()
    second.communicate()
    first.send_signal(signal.SIGCONT)
    first.communicate(timeout=120)
    assert first.returncode != 0

    finish(*both(7002, 100))
    assert_same_training(workdir, tmp_path / "one")
    assert (workdir / "report.html").exists()


def every_mode(photos, folder, fresh):
    run_folder, new = f"--workdir={folder}/run", f"--data={fresh}"
    jobs = [
        [*SHORT, f"--data={photos}", run_folder],
        [*SHORT, f"--data={photos}", f"--workdir={folder}/again", f"--reuse={folder}/run"],
        [*TINY_BOVW, f"--data={photos}", f"--workdir={folder}/bovw"],
        ["--mode=evaluate", run_folder, new, f"--output={folder}/scores"],
        ["--mode=evaluate", run_folder, new, "--refit", f"--output={folder}/refitted"],
        ["--mode=export", run_folder, f"--output={folder}/export"],
        ["--mode=predict", f"--workdir={folder}/export", new, f"--output={folder}/labels.csv"],
        ["--mode=search", run_folder, new, f"--query={fresh}", f"--output={folder}/hits.csv"],
        ["--mode=compare", f"{folder}/run", f"{folder}/again", f"--output={folder}/sweep.csv"],
    ]
    return [[*flags, f"--cache_dir={folder}/cache"] for flags in jobs]


def test_two_hosts_do_each_mode_where_failed_lookups_are_cached(
    start, photos, unseen, loopback_only, tmp_path
):
    one, two = tmp_path / "one", tmp_path / "two"
    (two / "cache").mkdir(parents=True)
    first, *later = every_mode(photos, two, unseen)
    prefixes = followed_by(*later), followed_by(*later, stale=two)
    pair = [start(*first, *as_host(n, 2), prefix=[*loopback_only, *prefixes[n]]) for n in (0, 1)]
    for flags in every_mode(photos, one, unseen):
        run(*flags)
    finish(*pair)

    assert_same_training(two / "again", one / "run")
    assert_same_probabilities(two / "refitted", one / "refitted")
    for folder in ("bovw", "scores"):
        assert results(two / folder)["test"] == pytest.approx(results(one / folder)["test"], 0.01)
    for table, column in [("labels", "label"), ("hits", "path"), ("sweep", "top1_error")]:
        ours, theirs = ([row[column] for row in read_csv(f / f"{table}.csv")] for f in (two, one))
        assert len(ours) == len(theirs) and np.mean(np.equal(ours, theirs)) > 0.95
    listed = [sorted(p.relative_to(f) for p in (f / "export").rglob("*")) for f in (one, two)]
    assert listed[0] == listed[1] and not [*two.glob(".*")]


def test_four_hosts_on_one_cache_share_the_decoding_and_keep_one_copy(
    start, photos, loopback_only, tmp_path
):
    def flags(name):
        folders = f"--workdir={tmp_path}/{name}/run", f"--cache_dir={tmp_path}/{name}"
        return [*TINY_DEFAULT, f"--data={photos}", *folders]

    def task(number):
        watch = followed_by(tally=tmp_path / f"{number}.json")
        return start(*flags("four"), *as_host(number, 4), prefix=[*loopback_only, *watch])

    tasks = [*map(task, range(4))]
    run(*flags("one"))
    finish(*tasks)
    tallies = [json.loads((tmp_path / f"{number}.json").read_text()) for number in range(4)]
    assert [tally["identify"] for tally in tallies] == [len([*photos.rglob("*.png")]) / 4] * 4
    alone = sum(path.stat().st_size for path in tmp_path.glob("one/arrays/*/*.bin"))
    assert [tally.get("_allocate", 0) for tally in tallies] == [alone, 0, 0, 0]
    assert_same_probabilities(tmp_path / "four/run", tmp_path / "one/run")


def test_hosts_with_other_photos_are_all_told_so(start, photos, loopback_only, tmp_path):
    command = [PLUGIN, *TINY_BOVW, f"--workdir={tmp_path}/run"]
    pair = [
        start(*command, f"--data={photos}/{split}", *as_host(n, 2), prefix=loopback_only)
        for n, split in enumerate(["train", "test"])
    ]
    for process in pair:
        assert "lists other photos on some hosts" in process.communicate(timeout=120)[1]
    assert not (tmp_path / "run").exists()
