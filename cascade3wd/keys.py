"""Named streams of randomness from one seed."""

import zlib

import jax


def stream(seed: int, name: str) -> jax.Array:
    """A key that depends on the seed and the name alone, so a new stream disturbs no other."""
    return jax.random.fold_in(jax.random.key(seed), zlib.crc32(name.encode()))
