"""Forward passes and the training step against PyTorch, and what feeding the step costs."""

import time
from collections.abc import Iterator

import jax
import numpy as np

from benchmarks.speed.timing import Setup, by_rate, seconds
from cascade3wd import backbones, devices
from cascade3wd.backbones import Spec
from cascade3wd.backbones.resnet import ResNet
from cascade3wd.settings import schema
from cascade3wd.stages.model import Model
from cascade3wd.training import loop, step
from cascade3wd_core.data.pixels import Pixels
from cascade3wd_core.store.cache import Cache
from cascade3wd_core.tables import Row

CLASSES = 37
SIZES = {
    "googlenet": [(128, 128), (224, 224)],
    "inception_v3": [(299, 299)],
    "mobilenet_v3": [(128, 96), (224, 224)],
    "resnet": [(224, 224)],
    "convnext": [(224, 224)],
    "dinov2_small": [(154, 154), (224, 224)],
    "vit": [(224, 224)],
    "siglip": [(224, 224)],
}
RECIPE = step.Recipe.of(schema.defaults().base.train)._replace(flip=False, shift=0, weight_decay=0)


def named(backbone: str, size: tuple[int, int], trained_blocks: int = -1) -> Spec:
    built = backbones.resolve(backbone, "random").backbone
    built = ResNet.described_by({"architecture": "resnet50"}) if backbone == "resnet" else built
    return Spec(built, size, CLASSES, 1, trained_blocks)


def fresh(spec: Spec) -> Model:
    weights = backbones.random_weights(jax.random.key(0), spec)
    return Model(spec, weights, np.zeros((1, CLASSES), np.int32), "mixed")


def noise(count: int, spec: Spec) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(count, *spec.size, 3), dtype=np.uint8)


def forward_rate(spec: Spec) -> float:
    """On a CPU, as `predict` runs it. On a GPU, from pixels that are there, as the peer's are."""
    model, batch = fresh(spec), devices.inference_batch()
    if jax.default_backend() == "cpu":
        pixels = noise(batch * (1 + max(round(5e10 / batch / model.multiply_adds), 4)), spec)[:520]
        model.from_pixels(pixels, np.arange(batch))
        return len(pixels) / seconds(lambda: model.from_pixels(pixels, np.arange(len(pixels))), 3)
    calls, call = 10, jax.jit(model.forward)
    weights = model.weights._replace(trunk=backbones.with_fast_products(model.weights.trunk))
    arguments = jax.device_put((weights, noise(batch, spec)))

    def several() -> None:
        jax.block_until_ready([call(*arguments) for _ in range(calls)])

    several()
    return calls * batch / seconds(several, 5)


def forward(setup: Setup) -> Iterator[Row]:
    on_cpu = jax.default_backend() == "cpu"
    for backbone, sizes in SIZES.items():
        for size in sizes if on_cpu else sizes[-1:]:
            options = ["4,16"] if on_cpu else [devices.inference_batch(), "compile"]
            _, (peer, dtype) = setup.peer("torch_networks.py", "forward", backbone, *size, *options)
            name = "Forward, {} at {}×{}".format(backbone, *size)
            yield by_rate(name, forward_rate(named(backbone, size, 0)), peer, dtype)


def training(setup: Setup) -> Iterator[Row]:
    on_cpu = jax.default_backend() == "cpu"
    side, batch, steps = (128, 32, 3) if on_cpu else (224, 128, 50)
    placed, fed = _rates(setup, named("googlenet", (side, side)), batch, steps)
    mode = "eager" if on_cpu else "compile"
    _, (peer, dtype) = setup.peer(
        "torch_networks.py", "train", "googlenet", side, side, batch, mode
    )
    yield by_rate(f"Training step, googlenet at {side}×{side}, against {mode}", placed, peer, dtype)
    yield by_rate("Feeding it from disk", fed, placed)

    placed, fed = _rates(setup, named("mobilenet_v3", (128, 96), 3), 64, 20)
    yield by_rate("Feeding mobilenet_v3's top from disk", fed, placed)


def _rates(setup: Setup, spec: Spec, batch: int, steps: int) -> tuple[float, float]:
    """Images per second of the step on a batch that stays on the device, and of the real loop."""
    model, rows, epochs = fresh(spec), np.arange(batch * steps), 1 + setup.repeats
    pixels = np.memmap(setup.scratch / "pixels", np.uint8, "w+", shape=(len(rows), *spec.size, 3))
    pixels[:] = noise(len(rows), spec)
    stored = Pixels([spec.size], [pixels], rows, rows, {}, rows.astype(str), "noise")
    inputs = model.cached_features(stored, rows, Cache(setup.scratch), "base").values
    task = step.Task(np.zeros(2, np.uint32), model.scopes, epochs * steps, 0.1, 1e-3)

    epoch_ends = []

    def note_time(_: object) -> float:
        epoch_ends.append(time.perf_counter())
        return 0.0

    examples = loop.Examples(inputs, rows % CLASSES, rows, batch)
    folder = setup.scratch / backbones.family_name(spec.backbone)
    loop.fine_tune(model.top, model.weights.top, RECIPE, task, examples, note_time, folder, np.inf)

    train_step = devices.parallel_step(step.train_step, model.top, RECIPE)
    state, task = devices.place((step.initial_state(model.weights.top, RECIPE), task))
    data = jax.pmap(lambda x: x)([devices.shard(array, rows[:batch]) for array in examples[:2]])

    def epoch() -> None:
        nonlocal state
        for _ in range(steps):
            state, loss = train_step(state, task, *data)
        loss.block_until_ready()

    epoch()
    return len(rows) / seconds(epoch, setup.repeats), len(rows) / np.median(np.diff(epoch_ends))
