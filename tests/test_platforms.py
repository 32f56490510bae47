"""What the default cascade's programs become on a TPU and on a GPU, seen from a CPU."""

import functools
import re

import jax
import jax.export
import numpy as np
import pytest
import safetensors.numpy

from cascade3wd import backbones, devices, presets
from cascade3wd.backbones import DEVICES, Spec, ops
from cascade3wd.backbones.dinov2 import DinoV2
from cascade3wd.backbones.mobilenet_v3 import MobileNetV3
from cascade3wd.backbones.siglip import SigLIP
from cascade3wd.stages import export
from cascade3wd.stages.model import Model
from cascade3wd.training import solving, step
from tests.helpers import FIXTURES
from tests.processes import finish
from tests.tiny import Tiny

CLASSES = 3
# The preset's three families. A second layer of a transformer has all that a twelfth has.
SPECS = {
    "base": Spec(MobileNetV3(), (64, 64), CLASSES, 1, 3),
    "experts": Spec(DinoV2(width=24, depth=2, heads=2, hidden=48), (42, 28), CLASSES, 2, 0),
    "strong": Spec(SigLIP(width=24, depth=2, heads=2, hidden=48), (32, 32), CLASSES, 1, 0),
}


def model_of(spec, precision):
    weights = backbones.random_weights(jax.random.key(0), spec)
    generator, labels = np.random.default_rng(0), np.arange(12) % CLASSES
    embeddings = generator.standard_normal((12, len(weights.top["params"]["head"]["kernel"])))
    scopes, rows = np.zeros((spec.heads, CLASSES), np.int32), np.arange(12)
    head, _ = solving.solve(embeddings, labels, rows, rows, scopes)
    return Model(spec, weights, scopes, precision, None, head, solved=not spec.trained_blocks)


def lowered(function, platform, *arguments):
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


def products(module):
    """For each product, its inputs' type, or `exact` for float32 that is not rounded."""
    found = []
    for line in re.findall(r"stablehlo\.(?:dot_general|convolution)\b.*", module):
        kinds = {*re.findall(r"(b?f\d+)>", line.rpartition(" : (")[2].partition("->")[0])}
        found.append(
            "exact" if kinds == {"f32"} and line.count("HIGHEST") == 2 else "+".join(kinds)
        )
    return found


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize("precision", [presets.load("cascade").precision, "float32"])
@pytest.mark.parametrize("stage", SPECS)
def test_every_product_has_the_precision_that_was_asked_for(stage, precision, platform):
    model = model_of(SPECS[stage], precision)
    pixels = np.zeros((2, *model.spec.size, 3), np.uint8)
    with ops.built_for(platform):
        modules = [lowered(model.read, platform, model.weights, pixels)]
        if not model.solved:
            modules.append(lowered(*training_step(model, pixels, platform)))
    for found in map(products, modules):
        assert {*found} == ({"exact"} if precision == "float32" else {"exact", "bf16"})
        assert precision == "float32" or found.count("bf16") > found.count("exact")


def training_step(model, pixels, platform):
    recipe = step.Recipe.of(presets.load("cascade").base.train)
    state = step.initial_state(model.weights.top, recipe)
    task = step.Task(np.zeros(2, np.uint32), model.scopes, 10, 0.1, 1e-3)
    features = jax.eval_shape(model.trunk.apply, model.weights.trunk, pixels)
    batch = np.zeros((1, *features.shape), features.dtype), np.zeros((1, len(pixels)), np.int32)
    function = functools.partial(step.train_step, model.top, recipe)
    return jax.vmap(function, (None, None, 0, 0), axis_name=DEVICES), platform, state, task, *batch


@pytest.mark.parametrize("exporter", ["cpu", "tpu"])
def test_an_export_has_each_platforms_own_kernels_wherever_it_is_made(exporter):
    model = model_of(Spec(Tiny(), (16, 16), CLASSES, 1, 0), "auto")
    pixels = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    with ops.built_for(exporter):
        program = export.program(model)
    convolutions = re.findall(r"stablehlo\.convolution.*", program.mlir_module())
    assert convolutions and all("bf16" in line for line in convolutions)
    assert devices.dtype("auto") == np.float32
    np.testing.assert_allclose(program.call(pixels), model.forward(model.weights, pixels), 1e-4)


def test_weights_too_large_for_a_program_are_its_first_argument(monkeypatch, tmp_path):
    model = model_of(Spec(Tiny(), (16, 16), CLASSES, 1, 0), "auto")
    pixels = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    monkeypatch.setattr(export, "EMBEDDED_BYTES", 1000)
    model.save(tmp_path, plain=True)
    program = jax.export.deserialize(export.program(model).serialize())
    answers = program.call(safetensors.numpy.load_file(tmp_path / "weights.safetensors"), pixels)
    np.testing.assert_allclose(answers, model.forward(model.weights, pixels), 1e-4)


def test_a_compiled_program_that_was_cut_short_is_replaced(start, unseen, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    job = ["--mode=predict", f"--workdir={FIXTURES}/format_1/bovw", f"--data={unseen}"]
    job += [f"--cache_dir={tmp_path}", f"--output={tmp_path}/labels.csv", "--overwrite"]
    finish(start(*job))
    program = max(tmp_path.glob("compiled/*-cache"), key=lambda path: path.stat().st_size)
    size = program.stat().st_size
    program.write_bytes(program.read_bytes()[:100])
    assert "Error reading" not in start(*job).communicate()[1]
    assert program.stat().st_size == pytest.approx(size, rel=0.1)
