"""Operations with a form for each back end. All take NHWC arrays and HWIO kernels.

XLA's CPU convolutions are slow to differentiate, and very slow when depthwise, so the CPU gets
matrix products and sums of shifted slices. The parameters are the same either way.
"""

import contextlib
import contextvars
import functools
import operator
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cascade3wd.backbones import winograd

Pair = tuple[int, int]

_platform: contextvars.ContextVar[str] = contextvars.ContextVar("platform")


def platform() -> str:
    """What the program that is being traced will run on."""
    return _platform.get(None) or jax.default_backend()


@contextlib.contextmanager
def built_for(name: str) -> Iterator[None]:
    """Traces for another platform than this machine's: cpu, cuda, tpu or onnx."""
    before = _platform.set(name)
    try:
        yield
    finally:
        _platform.reset(before)


def is_accelerator() -> bool:
    return platform() not in ("cpu", "onnx")


def products_in(dtype: Any) -> contextlib.AbstractContextManager:
    """Makes float32 mean that. A GPU would round a product's inputs to 10 bits, and a TPU to 7."""
    exact = dtype == jnp.float32 and is_accelerator()
    return jax.default_matmul_precision("highest") if exact else contextlib.nullcontext()


def _pad(x: Array, rows: Pair, columns: Pair, value: float = 0) -> Array:
    return jnp.pad(x, ((0, 0), rows, columns, (0, 0)), constant_values=value)


def pad_as_tensorflow(x: Array, window: int, stride: int) -> Array:
    """Just enough zeros for a window to start at every stride. An odd one goes at the end."""
    rows, columns = jax.lax.padtype_to_pads(x.shape[1:3], [window] * 2, [stride] * 2, "SAME")
    return _pad(x, rows, columns)


def _shifts(x: Array, window: Pair, strides: Pair) -> list[Array]:
    """For each position in the window, the pixels that it covers as the window slides."""
    batch, height, width, channels = x.shape
    rows, columns = height - window[0] + 1, width - window[1] + 1
    return [
        jax.lax.slice(x, (0, i, j, 0), (batch, i + rows, j + columns, channels), (1, *strides, 1))
        for i in range(window[0])
        for j in range(window[1])
    ]


def plain_conv(x: Array, kernel: Array, stride: int, padding: Pair) -> Array:
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(side, side) for side in padding],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def conv(x: Array, kernel: Array, stride: int, padding: Pair) -> Array:
    """A convolution, which is depthwise if the kernel has one input channel and `x` has more.

    On a CPU it multiplies in the kernel's precision, as `dense` does.
    """
    height, width, inputs, outputs = kernel.shape
    if platform() != "cpu":
        return plain_conv(x, kernel.astype(x.dtype), stride, padding)
    if inputs < x.shape[-1]:
        return _depthwise(x, kernel, stride, padding)
    # Winograd's transforms pay only on large layers, and need float32's precision.
    area = x.shape[1] * x.shape[2]
    large = area >= 48 and area * inputs * outputs >= 1e6
    if large and (height, width, stride, kernel.dtype) == (3, 3, 1, jnp.float32):
        return winograd.conv(x, kernel, padding)
    narrow = kernel.dtype != x.dtype  # Only in a frozen trunk.
    paired = narrow and inputs % 2 == 0 and height * width > 1
    patches = (_paired_patches if paired else _patches)(x, (height, width), stride, padding)
    return dense(patches, kernel.reshape(-1, outputs), x.dtype)


def _patches(x: Array, window: Pair, stride: int, padding: Pair) -> Array:
    """The pixels under the window at each of its places, end to end."""
    x = _pad(x, (padding[0],) * 2, (padding[1],) * 2)
    x = jnp.concatenate(_shifts(x, (1, window[1]), (1, stride)), axis=-1)
    return jnp.concatenate(_shifts(x, (window[0], 1), (stride, 1)), axis=-1)


def _paired_patches(x: Array, window: Pair, stride: int, padding: Pair) -> Array:
    """In bfloat16, which XLA's CPU would widen even to copy, so two channels travel as one word."""
    pairs = x.astype(jnp.bfloat16).reshape(*x.shape[:-1], -1, 2)
    words = jax.lax.optimization_barrier(jax.lax.bitcast_convert_type(pairs, jnp.uint32))
    words = _patches(words, window, stride, padding)
    return jax.lax.bitcast_convert_type(words, jnp.bfloat16).reshape(*words.shape[:-1], -1)


def _depthwise(x: Array, kernel: Array, stride: int, padding: Pair) -> Array:
    """A weighted sum of shifted slices."""
    height, width, _, channels = kernel.shape
    if x.shape[1] * x.shape[2] <= min(2 * height * width, 36):
        return _small_depthwise(x, kernel, stride, padding)
    x = _pad(x, (padding[0],) * 2, (padding[1],) * 2)
    shifts = _shifts(x, (height, width), (stride, stride))
    terms = map(operator.mul, shifts, kernel.reshape(-1, channels), strict=True)
    y = functools.reduce(operator.add, terms)
    # XLA would store each term of a long sum, to hand them to the library that runs the next layer.
    # A barrier does not stop that. Rounding off float32's last bit does.
    return jax.lax.reduce_precision(y, 8, 22) if len(shifts) > 25 else y


def _small_depthwise(x: Array, kernel: Array, stride: int, padding: Pair) -> Array:
    """On a map not much larger than the kernel, each channel is one small matrix product."""

    def covers(side: int, taps: int, pad: int) -> np.ndarray:
        """Whether, for each output, each tap of the kernel lies on each input."""
        starts = np.arange(-pad, side + pad - taps + 1, stride)
        return starts[:, None, None] + np.arange(taps)[:, None] == np.arange(side)

    down, across = map(covers, x.shape[1:3], kernel.shape[:2], padding, strict=True)
    layout = np.einsum("iah,jbw->abhwij", down, across).astype(x.dtype)
    matrices = jnp.einsum("abc,abhwij->chwij", kernel[:, :, 0], layout)
    return jnp.einsum("nhwc,chwij->nijc", x, matrices)


def dense(x: Array, kernel: Array, dtype: Any = None) -> Array:
    """`x @ kernel` as one two-dimensional product, the shape that XLA's CPU runs fastest.

    It multiplies in the kernel's precision, and answers in `dtype` or else in that of `x`.
    """
    if platform() == "onnx":
        return jnp.matmul(x, kernel)
    rows = x.reshape(-1, x.shape[-1]).astype(kernel.dtype)
    product = jnp.matmul(rows, kernel, preferred_element_type=dtype or x.dtype)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])


def attention(query: Array, key: Array, value: Array, dtype: Any = None) -> Array:
    """Of arrays [images, tokens, heads, width]. It multiplies in `dtype`, or else in theirs."""

    def product(a: Array, b: Array) -> Array:
        a, b = (x.astype(dtype or value.dtype) for x in (a, b))
        return jnp.matmul(a, b, preferred_element_type=value.dtype)

    query, key, value = (x.swapaxes(1, 2) for x in (query * query.shape[-1] ** -0.5, key, value))
    if platform() == "onnx":  # Its runtimes know this pattern.
        return (jax.nn.softmax(query @ key.swapaxes(2, 3)) @ value).swapaxes(1, 2)
    scores = product(query, key.swapaxes(2, 3)).astype(jnp.float32)
    odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    # Dividing last spares a pass over the scores, which are the largest array of a layer.
    mixed = product(odds, value) / odds.sum(axis=-1, keepdims=True)
    return mixed.astype(value.dtype).swapaxes(1, 2)


def max_pool(x: Array, window: int, stride: int, padding: int = 0, *, ceil: bool = False) -> Array:
    """With `ceil`, a last window that overhangs the edge counts too."""

    def pads(side: int) -> Pair:
        overhang = max(window - side - 2 * padding, (window - side - 2 * padding) % stride)
        return padding, padding + ceil * overhang

    def larger(a: Array, b: Array) -> Array:
        # Cheaper to differentiate than `maximum`, which splits ties.
        return jnp.where(a >= b, a, b)

    def by_slices(x: Array) -> Array:
        x = _pad(x, rows, columns, -jnp.inf)
        x = functools.reduce(larger, _shifts(x, (window, 1), (stride, 1)))
        return functools.reduce(larger, _shifts(x, (1, window), (1, stride)))

    @jax.custom_jvp
    def plain(x: Array) -> Array:
        return nn.max_pool(x, (window, window), (stride, stride), [rows, columns])

    # The plain form's own gradient is slow on a CPU, and does not repeat exactly on a GPU.
    plain.defjvp(functools.partial(jax.jvp, by_slices))
    rows, columns = map(pads, x.shape[1:3])
    return plain(x) if is_accelerator() else by_slices(x)


def average_pool(x: Array) -> Array:
    """The mean of each 3×3 neighbourhood, with zeros beyond the edge."""
    x = functools.reduce(operator.add, _shifts(_pad(x, (1, 1), (1, 1)), (3, 1), (1, 1)))
    return functools.reduce(operator.add, _shifts(x, (1, 3), (1, 1))) / 9
