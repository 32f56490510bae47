"""Each fast form against the plain one."""

import flax.linen as nn
import jax
import numpy as np
import pytest

from cascade3wd.backbones import ops, winograd
from tests.backbones.tools import quickly_compiled

PLATFORMS = ("cpu", "cuda", "tpu")


def assert_same_with_gradients(fast, plain, *arguments):
    def value_and_gradients(function, arguments):
        output, pull_back = jax.vjp(function, *arguments)
        generator = np.random.default_rng(1)
        return output, pull_back(generator.standard_normal(output.shape, np.float32))

    def both(*arguments):
        return value_and_gradients(fast, arguments), value_and_gradients(plain, arguments)

    ours, theirs = quickly_compiled(both)(*arguments)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), ours, theirs)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [
        ((1, 1, 6, 5), 1, (0, 0)),
        ((3, 3, 6, 5), 1, (1, 1)),
        ((3, 3, 6, 5), 2, (0, 0)),
        ((7, 7, 6, 5), 2, (3, 3)),
        ((1, 7, 6, 5), 1, (0, 3)),
        ((4, 4, 6, 5), 4, (0, 0)),
        ((3, 3, 1, 6), 1, (1, 1)),
        ((5, 5, 1, 6), 2, (2, 2)),
        ((7, 7, 1, 6), 1, (3, 3)),
    ],
)
@pytest.mark.parametrize("shape", [(2, 9, 8, 6), (2, 5, 4, 6)])
def test_convolutions_match_the_plain_form(shape, kernel, stride, padding):
    generator = np.random.default_rng(0)
    x, kernel = (generator.standard_normal(shape, np.float32) for shape in (shape, kernel))
    with jax.default_matmul_precision("highest"):
        assert_same_with_gradients(
            lambda x, k: ops.conv(x, k, stride, padding),
            lambda x, k: ops.plain_conv(x, k, stride, padding),
            x,
            kernel,
        )


@pytest.mark.parametrize("padding", [(0, 0), (1, 1)])
@pytest.mark.parametrize("shape", [(2, 8, 8, 6), (3, 13, 7, 6), (1, 3, 3, 6)])
def test_winograd_matches_the_plain_form(shape, padding):
    generator = np.random.default_rng(0)
    x, kernel = (generator.standard_normal(shape, np.float32) for shape in (shape, (3, 3, 6, 5)))
    with jax.default_matmul_precision("highest"):
        assert_same_with_gradients(
            lambda x, k: winograd.conv(x, k, padding),
            lambda x, k: ops.plain_conv(x, k, 1, padding),
            x,
            kernel,
        )


@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize("side", [4, 16])
def test_every_form_of_convolution_exports_for_any_batch_and_platform(side, depthwise):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((3, side, side, 64), np.float32)
    kernel = generator.standard_normal((3, 3, 1 if depthwise else 64, 64), np.float32) / 10
    pixels = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *x.shape[1:]), x.dtype)
    with jax.default_matmul_precision("highest"):
        program = jax.jit(lambda x: ops.conv(x, jax.numpy.asarray(kernel), 1, (1, 1)))
        exported = jax.export.export(program, platforms=PLATFORMS)(pixels)
        np.testing.assert_allclose(
            exported.call(x), ops.plain_conv(x, kernel, 1, (1, 1)), atol=2e-4
        )


@pytest.mark.parametrize(
    ("fast", "plain"),
    [
        (
            lambda x: ops.max_pool(x, 3, 1, padding=1),
            lambda x: nn.max_pool(x, (3, 3), padding="SAME"),
        ),
        (lambda x: ops.max_pool(x, 3, 2), lambda x: nn.max_pool(x, (3, 3), (2, 2))),
        (
            lambda x: ops.max_pool(x, 3, 2, ceil=True),
            lambda x: nn.max_pool(x, (3, 3), (2, 2), [(0, 0), (0, 1)]),
        ),
        (ops.average_pool, lambda x: nn.avg_pool(x, (3, 3), padding="SAME")),
    ],
)
@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_pooling_matches_the_plain_form(fast, plain, platform):
    x = np.random.default_rng(0).standard_normal((2, 9, 8, 3), np.float32)
    with ops.built_for(platform):
        np.testing.assert_allclose(fast(x), plain(x), atol=1e-6)
        assert_same_with_gradients(fast, plain, x)


def test_an_accelerators_own_pooling_is_never_differentiated():
    def total(x):
        return ops.max_pool(x, 3, 2).sum()

    x = np.zeros((2, 9, 8, 3), np.float32)
    with ops.built_for("cuda"):
        forward, backward = (jax.jit(f).lower(x).as_text() for f in (total, jax.grad(total)))
    assert "reduce_window" in forward
    assert "reduce_window" not in backward and "scatter" not in backward


@pytest.mark.parametrize(("inputs", "window", "stride"), [(3, 7, 2), (16, 3, 1), (10, 1, 2)])
def test_convolutions_with_fast_products_match_the_plain_form(inputs, window, stride):
    generator, padding = np.random.default_rng(0), (window // 2,) * 2
    # Values that bfloat16 holds exactly, so that any difference is a mistake.
    x, kernel = (
        generator.integers(-8, 8, shape).astype(np.float32)
        for shape in [(2, 11, 9, inputs), (window, window, inputs, 6)]
    )
    fast = jax.jit(ops.conv, static_argnums=(2, 3))(x, kernel.astype("bfloat16"), stride, padding)
    assert fast.dtype == np.float32
    np.testing.assert_array_equal(fast, ops.plain_conv(x, kernel, stride, padding))


def test_attention_with_fast_products_matches_the_plain_form():
    query, key, value = np.random.default_rng(0).standard_normal((3, 2, 9, 4, 16), np.float32)
    plain = jax.nn.dot_product_attention(query, key, value)
    np.testing.assert_allclose(ops.attention(query, key, value), plain, atol=1e-5)
    fast = ops.attention(query, key, value, "bfloat16")
    assert fast.dtype == np.float32 and 1e-4 < np.abs(fast - plain).max() < 0.03
