"""The ONNX file, run by ONNX Runtime, against `predict`."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import cascade3wd
from cascade3wd.serving import assembly, export, int8
from cascade3wd_core.errors import UserError
from tests.helpers import FIXTURES, THREE_STAGES, TINY, TINY_DEFAULT, run

TRANSFORMER = "--plugins=tests.tiny,tests.tiny_transformer"
LENIENT = "--config.review.max_error=0.3"
RUNS = {
    "default": [*TINY_DEFAULT, LENIENT],
    "lone_transformer": [
        *(TRANSFORMER, "--config=cascade", "--config.stages=base", "--config.base.size=28,28"),
        *("--config.base.backbone=tiny_transformer", "--config.base.weights=random", LENIENT),
    ],
    "fine_tuned": [*THREE_STAGES, LENIENT],
    "paper": [*TINY, "--config.gate.policy=3wd", "--config.base.train.epochs=4"],
}


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    root = tmp_path_factory.mktemp("onnx")

    def folder(name):
        if not (root / name).exists():
            run(*RUNS[name], f"--data={photos}", f"--workdir={root / name}")
        return root / name

    return folder


def exported(workdir, path, *flags):
    run("--mode=export", f"--workdir={workdir}", f"--output={path}", *flags)
    return onnxruntime.InferenceSession(path)


def batch(photos, size=None):
    images = [Image.open(path).convert("RGB") for path in sorted(photos.glob("test/*/*"))]
    return np.stack([image.resize(size or image.size) for image in images])


@pytest.mark.parametrize("name", ["default", "fine_tuned", "paper"])
def test_the_file_gives_predicts_answers_at_any_size_and_batch(name, trained, photos, tmp_path):
    session, model = exported(trained(name), tmp_path / "shop.onnx"), cascade3wd.load(trained(name))
    for pixels in (batch(photos), batch(photos, (91, 45))):
        expected = model.predict(pixels)
        assert len({prediction.decision for prediction in expected}) > 1
        whole = session.run(["label", "confidence", "decision"], {"pixels": pixels})
        singly = np.hstack([session.run(None, {"pixels": one[None]}) for one in pixels])
        for labels, confidences, decisions in (whole, singly):
            assert [*labels] == [prediction.label for prediction in expected]
            assert [*decisions] == [prediction.decision for prediction in expected]
            wanted = [prediction.confidence for prediction in expected]
            np.testing.assert_allclose(np.float32(confidences), wanted, atol=0.02)
    assert bytes(tmp_path.parent) not in (content := (tmp_path / "shop.onnx").read_bytes())
    assert b"site-packages" not in content


def test_a_later_stage_sees_only_the_photos_that_are_sent_to_it(trained, photos, tmp_path):
    exported(trained("fine_tuned"), tmp_path / "shop.onnx")
    options, pixels = onnxruntime.SessionOptions(), batch(photos)
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = onnxruntime.InferenceSession(tmp_path / "shop.onnx", options)
    session.run(None, {"pixels": pixels})
    events = json.loads((tmp_path / session.end_profiling()).read_text())
    resizes = [event["args"] for event in events if event["args"].get("op_name") == "Resize"]
    seen = [each["input_type_shape"][0]["uint8"][0] for each in resizes]

    model = cascade3wd.load(trained("fine_tuned"))
    consulted = model.classify(
        [model.pixels(pixels, stage) for stage in ("base", "last")]
    ).consulted
    assert seen[:2] == [len(pixels), consulted.sum()] and 0 < seen[2] < seen[1] < seen[0]


def test_int8_is_kept_only_if_it_holds_the_error(trained, photos, tmp_path, monkeypatch, capfd):
    job = trained("lone_transformer"), tmp_path / "shop.onnx", "--int8", f"--data={photos}"
    labels = exported(*job).run(["label"], {"pixels": batch(photos)})[0]
    assert "onnxruntime" not in capfd.readouterr().err
    assert "MatMulIntegerToFloat" in onnx.printer.to_text(onnx.load(tmp_path / "shop.onnx"))
    expected = [
        each.label for each in cascade3wd.load(trained("lone_transformer")).predict(batch(photos))
    ]
    assert np.mean(labels == expected) >= 0.95

    (tmp_path / "shop.onnx").unlink()
    weights = int8.Rounding.weights
    monkeypatch.setattr(int8, "MAX_ERROR", np.inf)
    monkeypatch.setattr(int8.Rounding, "weights", lambda s, k: weights(s, k[::-1]))
    monkeypatch.setattr(export, "INT8_TOLERANCE", 0)
    with pytest.raises(UserError, match=r"int8 takes the error from .* Nothing was written"):
        exported(*job)
    assert not (tmp_path / "shop.onnx").exists()


def test_int8_rounds_channels_of_very_different_sizes_alike():
    generator = np.random.default_rng(0)
    sizes, kernel = np.where(np.arange(64) < 2, 200, 1), generator.standard_normal((64, 32))
    tokens, kernel = generator.standard_normal((500, 64)) * sizes, kernel / sizes[:, None]
    seen = int8.Seen(tokens.min(axis=0), tokens.max(axis=0), tokens)
    naive = int8.Rounding(np.full(64, 127 / abs(tokens).max()), np.uint8(128))
    assert int8.Rounding.of(seen, kernel, 0.5).error(tokens, kernel) < 0.03
    assert naive.error(tokens, kernel) > 0.5


def test_a_file_that_would_answer_otherwise_is_not_kept(trained, tmp_path, monkeypatch):
    resized = assembly._resized
    mirrored = lambda g, p, s: g.op("Transpose", resized(g, p, s), perm=[0, 2, 1, 3])  # noqa: E731
    monkeypatch.setattr(assembly, "_resized", mirrored)
    with pytest.raises(UserError, match="the cascade gives other answers"):
        exported(trained("paper"), tmp_path / "shop.onnx")
    assert not [*tmp_path.iterdir()]


def test_what_cannot_be_exported_is_refused_with_the_cause(trained, photos, tmp_path, monkeypatch):
    def refused(cause, workdir, *flags):
        with pytest.raises(UserError, match=cause):
            exported(workdir, tmp_path / "shop.onnx", *flags)

    random = shutil.copytree(FIXTURES / "format_2/cascade_paper", trained("paper").parent / "crl")
    stored = json.loads((path := random / "decisions/decisions.json").read_text())
    stored["policies"]["crl"][0]["reliability"] = [0.5] * 4
    path.write_text(json.dumps(stored))
    refused("'crl' draws by chance", random)
    refused("--int8 has no effect without --data", trained("paper"), "--int8")
    refused("lacks the run's train photos", trained("paper"), "--int8", f"--data={photos}/test")
    refused("--int8 is for transformers", trained("paper"), "--int8", f"--data={photos}")
    with monkeypatch.context() as patch:
        in_numpy = lambda self, base: np.asarray(base)  # noqa: E731
        patch.setattr("cascade3wd.policies.PapersGate.accept", in_numpy)
        refused("Cannot convert the policy '3wd'", trained("paper"))
    monkeypatch.setattr(export, "MAX_BYTES", 1000)
    refused("An ONNX file holds", trained("paper"))
    assert not [*tmp_path.iterdir()]
