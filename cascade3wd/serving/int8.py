"""Eight-bit products for a transformer's dense layers, each only where it does little harm.

A few of a transformer's channels are far larger than the rest, and one scale for all would round
the others to nothing. So each channel is first divided by a factor that its weights take on
(SmoothQuant, Xiao et al. 2023). All scales are fixed here, so no photo's answer hangs on its batch.
"""

import collections
import itertools
from typing import NamedTuple, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from cascade3wd.serving import graphs

STRENGTHS = (0.35, 0.5, 0.65, 0.8)  # How much of the channels' spread the weights take on.
MAX_ERROR = 0.04  # Of a layer's output, for the typical token. A layer above it stays in float32.
# Seven bits: a processor without VNNI adds pairs of products in 16 bits, which eight overflow.
WEIGHT_LEVELS = 63
TOKENS = 16  # From each photo, to measure errors on.


class Dense(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    product: str  # The tensor before the bias,
    output: str  # and that after it.


class Seen(NamedTuple):
    """What a layer's input was like."""

    low: np.ndarray  # By channel.
    high: np.ndarray
    tokens: np.ndarray


class Rounding(NamedTuple):
    factors: np.ndarray  # That take each input channel to steps of 1.
    zero: np.uint8

    @classmethod
    def of(cls, seen: Seen, kernel: np.ndarray, strength: float) -> Self:
        sizes = (
            np.maximum(x, 1e-5) for x in (np.maximum(-seen.low, seen.high), abs(kernel).max(1))
        )
        inputs, weights = sizes
        factors = weights ** (1 - strength) / inputs**strength
        low, high = min((seen.low * factors).min(), 0), max((seen.high * factors).max(), 1e-5)
        return cls(
            (factors * 255 / (high - low)).astype("f4"), np.uint8(round(255 * low / (low - high)))
        )

    def weights(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whole numbers, and a step for each output."""
        scaled = kernel / self.factors[:, None]
        steps = np.maximum(abs(scaled).max(axis=0), 1e-20) / WEIGHT_LEVELS
        return np.round(scaled / steps).astype(np.int8), steps

    def misses(self, tokens: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        whole, steps = self.weights(kernel)
        rounded = np.clip(np.round(tokens * self.factors), -int(self.zero), 255 - int(self.zero))
        return rounded @ whole.astype(np.float32) * steps - tokens @ kernel

    def error(self, tokens: np.ndarray, kernel: np.ndarray) -> float:
        misses, sizes = self.misses(tokens, kernel), np.linalg.norm(tokens @ kernel, axis=1)
        return float(np.mean(np.linalg.norm(misses, axis=1) / (sizes + 1e-12)))


def quantise(network: onnx.GraphProto, pixels: np.ndarray) -> int:
    """Changes a converted network in place, by these photos. Returns how many products changed."""
    graph, replaced, layers = graphs.Builder(), dict[str, list](), _dense_layers(network)
    for source, seen in _inputs(network, [*layers], pixels).items():
        joined = np.hstack([layer.kernel for layer in layers[source]])
        some = joined[:, :: joined.shape[1] // 256 + 1]
        tried = [Rounding.of(seen, joined, strength) for strength in STRENGTHS]
        errors = [rounding.error(seen.tokens, some) for rounding in tried]
        if min(errors) > MAX_ERROR:
            continue
        rounding = tried[int(np.argmin(errors))]
        scaled = graph.op("Mul", source, rounding.factors)
        rounded = graph.op("QuantizeLinear", scaled, np.float32(1), rounding.zero)
        for kernel, bias, product, output in layers[source]:
            whole, steps = rounding.weights(kernel)
            bias = bias - rounding.misses(seen.tokens, kernel).mean(axis=0)
            terms = rounded, whole, np.float32(1), steps, rounding.zero, "", bias
            graph.op("MatMulIntegerToFloat", *terms, to_name=output, domain=graphs.RUNTIMES_OWN)
            replaced[product], replaced[output], graph.nodes = [], graph.nodes, []

    nodes = [*itertools.chain(*(replaced.get(node.output[0], [node]) for node in network.node))]
    needed, kept = {output.name for output in network.output}, []
    for node in reversed(nodes):  # ONNX Runtime would warn of each one that is left idle.
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    constants = [each for each in (*network.initializer, *graph.constants) if each.name in needed]
    ends = network.input, network.output
    network.CopyFrom(helper.make_graph(kept[::-1], network.name, *ends, constants))
    return len(replaced) // 2


def _dense_layers(network: onnx.GraphProto) -> dict[str, list[Dense]]:
    """By their input, which query, key and value share."""
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in network.initializer}
    readers, layers = collections.defaultdict(list), collections.defaultdict(list)
    for node in network.node:
        for name in node.input:
            readers[name].append(node)
        if node.op_type == "Unsqueeze" and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
    for node in network.node:
        after = readers[node.output[0]]
        if node.op_type == "MatMul" and [each.op_type for each in after] == ["Add"]:
            kernel, bias = constants.get(node.input[1]), constants.get(after[0].input[1])
            if kernel is not None and bias is not None and (bias.size,) == kernel.shape[1:]:
                outputs = node.output[0], after[0].output[0]
                layers[node.input[0]].append(Dense(kernel, bias.ravel(), *outputs))
    return layers


def _inputs(network: onnx.GraphProto, names: list[str], pixels: np.ndarray) -> dict[str, Seen]:
    """Of those tensors that have many tokens for each photo. The others cost next to nothing."""
    if not names:
        return {}
    model = graphs.as_model(network)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session, generator = graphs.session(model.SerializeToString()), np.random.default_rng(0)
    found = collections.defaultdict(list)
    for photo in pixels:
        for name, value in zip(names, session.run(names, {"0": photo[None]}), strict=True):
            if len(tokens := value.reshape(-1, value.shape[-1])) > 1:
                some = tokens[generator.integers(len(tokens), size=TOKENS)]
                found[name].append((tokens.min(axis=0), tokens.max(axis=0), some))
    return {
        name: Seen(np.min(lows, axis=0), np.max(highs, axis=0), np.concatenate(tokens))
        for name, photos in found.items()
        for lows, highs, tokens in [zip(*photos, strict=True)]
    }
