"""gs:// paths, against a storage emulator on loopback and without credentials."""

import contextlib
import http.server
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid

import fsspec.config
import numpy as np
import orbax.checkpoint as ocp
import pytest

import cascade3wd
from cascade3wd_core.data.sources import list_source
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import buckets, claims, files, folders
from tests.helpers import FIXTURES, ROOT, TINY, TINY_BOVW, read_csv, results, run
from tests.processes import as_host, assert_same_training, finish, followed_by, signalled_at

SHORT = [*TINY, "--config.base.train.epochs=3", "--config.experts.train.epochs=1"]
EMULATOR = """
import sys
from gcp_storage_emulator.server import create_server
server = create_server("127.0.0.1", int(sys.argv[1]), in_memory=True, default_bucket="shop")
server.start()
print(flush=True)
sys.stdin.read()
server.stop()
"""
COPY = """
import sys
from cascade3wd_core.store import buckets, folders
folders.copy(*map(buckets.path, sys.argv[1:]))
"""


@contextlib.contextmanager
def emulator(port, prefix=()):
    command = [*prefix, sys.executable, "-c", EMULATOR, str(port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline()
        yield
        server.kill()


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        number = free.getsockname()[1]
    with emulator(number):
        yield number


@pytest.fixture(autouse=True)
def only_the_emulator(port, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("FSSPEC_GCS_TOKEN", "anon")
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # It would call Google's gRPC.
    monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
    strays, connect, resolve = [], socket.socket.connect, socket.getaddrinfo

    def checked(host):
        if host != "127.0.0.1":
            strays.append(host)
            raise OSError(f"Refused to turn to {host}")
        return host

    monkeypatch.setattr("socket.getaddrinfo", lambda h, *a, **k: resolve(checked(h), *a, **k))
    monkeypatch.setattr("socket.socket.connect", lambda s, to: connect(s, (checked(to[0]), to[1])))
    buckets._files.cache_clear()
    yield
    assert not strays


@pytest.fixture
def bucket():
    return buckets.path(f"gs://shop/{uuid.uuid4().hex}")


def test_hosts_that_share_only_a_bucket_train_outlive_a_kill_predict_and_export(
    start, photos, port, loopback_only, tmp_path
):
    def copy(source, target):
        command = [*loopback_only, sys.executable, "-c", COPY, source, target]
        subprocess.run(command, cwd=ROOT, check=True)

    def host(number, port, patience, prefix):
        (home := tmp_path / f"host_{number}").mkdir(exist_ok=True)
        flags = [*train, f"--host_timeout={patience}", *as_host(number, 2, port)]
        return start(*flags, cwd=home, prefix=[*loopback_only, *prefix])

    data, own = "--data=gs://shop/photos", "--cache_dir=cache"
    train = [*SHORT, data, own, "--workdir=gs://shop/run", "--checkpoint_seconds=0"]
    later = followed_by(
        ["--mode=export", own, "--workdir=gs://shop/run", "--output=gs://shop/export"],
        ["--mode=predict", own, "--workdir=gs://shop/export", data, "--output=gs://shop/all.csv"],
    )
    with emulator(port, loopback_only):
        copy(photos, "gs://shop/photos")
        # In the middle of sending the second checkpoint.
        killed = host(0, 7001, 10, signalled_at("20/default/manifest.ocdbt", signal.SIGKILL))
        left = host(1, 7001, 10, followed_by())
        run(*SHORT, f"--data={photos}", f"--workdir={tmp_path}/one")
        killed.communicate(timeout=300)
        left.communicate(timeout=120)
        assert killed.returncode == -signal.SIGKILL and left.returncode
        copy("gs://shop/run", tmp_path / "interrupted")
        finish(*[host(number, 7002, 100, later) for number in (0, 1)])
        copy("gs://shop", tmp_path / "shop")

    progress = tmp_path / "interrupted/base/progress"
    assert (progress / "20").exists() and not (progress / "20/commit_success.txt").exists()
    assert (progress / "10/commit_success.txt").exists()
    # TensorBoard's files are named by time, and only a first start records step 10.
    resumed = max(tmp_path.glob("shop/run/base/tensorboard/*")).read_bytes()
    assert resumed.count(b"validation_error") == 2
    assert_same_training(tmp_path / "shop/run", tmp_path / "one")
    assert not [*tmp_path.glob("shop/run/.claims/*"), *tmp_path.glob("shop/run/base/progress")]
    assert [path.name for path in tmp_path.glob("host_*/*")] == ["cache"] * 2

    stored = cascade3wd.probabilities(tmp_path / "shop/run")
    said = {row["path"]: row for row in read_csv(tmp_path / "shop/all.csv")}
    expected = np.take(stored.classes, stored.final.argmax(axis=1)).tolist()
    assert [said[path]["label"] for path in stored.paths] == expected
    assert said[stored.paths[0]]["file"] == f"gs://shop/photos/{stored.paths[0]}"
    with ocp.CheckpointManager(tmp_path / "shop/run/base/weights") as plain_orbax:
        assert "head" in plain_orbax.restore(0, args=ocp.args.StandardRestore())["top"]["params"]


def test_a_bucket_serves_every_other_mode_as_a_disk_does(bucket, photos, unseen, tmp_path):
    folders.copy(unseen, bucket / "new")
    for root, new in [(tmp_path / "disk", unseen), (bucket, bucket / "new")]:
        workdir, data = f"--workdir={root}/run", f"--data={new}"
        run(*TINY_BOVW, f"--data={photos}", workdir)
        run(*TINY_BOVW, f"--data={photos}", f"--workdir={root}/again", f"--reuse={root}/run")
        run("--mode=evaluate", workdir, data, "--refit", f"--output={root}/refitted")
        run("--mode=search", workdir, data, f"--query={new}/Coat", f"--output={root}/hits.csv")
        run("--mode=compare", root / "run", root / "again", f"--output={root}/sweep.csv")
        run(*(scoring := ["--mode=evaluate", workdir, data, f"--output={root}/scores"]))
        with pytest.raises(UserError, match="would replace"):
            run(*scoring)
        run(*scoring, "--overwrite")
    folders.copy(bucket, tmp_path / "copy")
    for name in ("again", "refitted", "scores"):
        assert results(tmp_path / "copy" / name) == results(tmp_path / "disk" / name)
    for name in ("hits.csv", "sweep.csv"):
        assert (tmp_path / "copy" / name).read_text() == (tmp_path / "disk" / name).read_text()
    first, reused = (files.read_json(bucket / f"{run}/model/done.json") for run in ("run", "again"))
    assert first == reused


def test_a_manifest_in_a_bucket_finds_its_photos(bucket, unseen, tmp_path):
    folders.copy(unseen, bucket / "photos")
    names = ["../photos/Coat/100.png", f"{bucket}/photos/Coat/101.png", "../photos/lost.png"]
    files.write_text(bucket / "lists/a.csv", "path\n" + "\n".join(names))
    stored = f"--workdir={FIXTURES}/format_1/bovw"
    run("--mode=predict", stored, f"--data={bucket}/lists/a.csv", f"--output={tmp_path}/a.csv")
    errors = [row["error"] for row in read_csv(tmp_path / "a.csv")]
    assert errors == ["", "", "No such file or directory"]
    files.write_text(bucket / "photos/.hidden/1.png", "")
    assert list_source(str(bucket / "photos")).names == list_source(unseen).names


def test_a_second_job_on_a_bucket_is_refused_until_the_first_falls_silent(bucket, photos):
    job = [*TINY_BOVW, f"--data={photos}", f"--workdir={bucket}"]
    with claims.held(bucket, patience=10), pytest.raises(UserError, match="Another job is using"):
        run(*job)
    assert not folders.names(bucket)

    paused = claims._Lease(bucket, patience=1)
    paused.renew()
    start = time.monotonic()
    with claims.held(bucket, patience=10):
        assert time.monotonic() - start > 1
    with pytest.raises(UserError, match="another took"):
        paused.renew()


def test_an_interrupted_export_to_a_bucket_is_no_export_and_blocks_no_other(bucket, monkeypatch):
    job = ["--mode=export", f"--workdir={FIXTURES}/format_1/bovw", f"--output={bucket}"]
    upload = buckets.upload

    def failing(source, place):
        if place.name == "config.json":
            raise KeyboardInterrupt
        upload(source, place)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(buckets, "upload", failing)
        run(*job)
    assert "model/model.npz" in folders.names(bucket) and not files.exists(bucket / "run.json")
    run(*job)
    files.write_text(bucket / "notes.txt", "mine")
    run(*job, "--overwrite")
    assert folders.entries(bucket) == ["config.json", "model", "notes.txt", "run.json"]


def test_a_bucket_that_stops_answering_does_not_make_photos_unreadable(
    bucket, unseen, tmp_path, monkeypatch
):
    folders.copy(unseen, bucket)

    def flaky(path):
        if path.endswith("Coat/103.png"):
            raise TimeoutError("timed out")
        return read(path)

    read = buckets._files().cat_file
    monkeypatch.setattr(buckets._files(), "cat_file", flaky)
    with pytest.raises(UserError, match=r"Cannot use .*Coat/103\.png: timed out"):
        run(*TINY_BOVW, f"--data={bucket}", f"--workdir={tmp_path}/run")


class Forbidding(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.end_headers()
        self.wfile.write(b'{"error": {"code": 401, "message": "Anonymous caller has no access."}}')


def test_a_bucket_without_credentials_or_its_extra_is_refused_before_any_work(
    photos, tmp_path, monkeypatch
):
    job = [*TINY_BOVW, f"--data={photos}", f"--cache_dir={tmp_path}"]
    with pytest.raises(UserError, match="no bucket 'absent'"):
        run(*job, "--workdir=gs://absent/run")
    with pytest.raises(UserError, match="must be on a disk"):
        run(*job, "--cache_dir=gs://shop/cache")
    with http.server.HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(UserError, match=r"(?s)Anonymous caller.*gcloud auth"):
            run(*job, "--workdir=gs://private/run")
        server.shutdown()
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    buckets._files.cache_clear()
    with pytest.raises(UserError, match="need the extra gcs"):
        run(*job, "--workdir=gs://other/run")
    assert not [*tmp_path.iterdir()]
