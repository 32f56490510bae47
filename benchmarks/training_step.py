"""Times GoogLeNet's training step beside torchvision's, on data that is already on the device.

python -m benchmarks.training_step [--peer-python PYTHON] [--side 224] [--batch 128]
"""

import argparse
import json
import sys
import time

from benchmarks.common import ROOT, timed
from workbench import runtime
from workbench.cache import DEFAULT_FOLDER

CLASSES = 37


def images_per_second(side: int, batch: int, steps: int) -> float:
    import jax
    import numpy as np

    from cascade3wd.models import network
    from cascade3wd.training import devices, step

    spec, recipe = network.Spec("googlenet", (side, side), CLASSES), step.Recipe(dropout=0.2)
    train_step = devices.parallel_step(network.Top(spec, devices.dtype("auto")), recipe)
    variables = network.random_weights(jax.random.key(0), spec).top
    task = step.Task(np.zeros(2, np.uint32), np.zeros((1, CLASSES), np.int32), 1000, 0.1, 1e-3)
    state, task = devices.place((step.initial_state(variables, recipe), task))
    generator, rows = np.random.default_rng(0), np.arange(batch)
    arrays = generator.integers(256, size=(batch, side, side, 3), dtype=np.uint8), rows % CLASSES
    data = jax.pmap(lambda x: x)([devices.shard(array, rows) for array in arrays])
    for count in (3, steps):
        start = time.perf_counter()
        for _ in range(count):
            state, loss = train_step(state, task, *data)
        loss.block_until_ready()
    return steps * batch / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--nondeterministic", action="store_true")
    args = parser.parse_args()
    sizes = args.side, args.batch, args.steps
    peer = json.loads(timed(args.peer_python, ROOT / "benchmarks/peers/torch_step.py", *sizes)[1])
    runtime.keep_freed_memory()
    runtime.configure(DEFAULT_FOLDER, deterministic=not args.nondeterministic)
    ours = images_per_second(*sizes)
    print(f"Images/s: ours {ours:.0f}, PyTorch eager {peer:.0f}; ratio {ours / peer:.2f}")


if __name__ == "__main__":
    main()
