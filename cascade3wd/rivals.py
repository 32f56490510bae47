"""Other gates in front of the default's own pool, so that a gap between rows is the gate's."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cascade3wd.gate import Probabilities
from cascade3wd.policies import Said
from cascade3wd.pooling import Pooling, Rows
from cascade3wd.registry import POLICIES

TOP = 10
OWN_TERMS = 256  # Only the commonest top classes get one, or fitting would be cubic in classes.
PENALTIES = (0.1, 1.0, 10.0, 100.0)


@POLICIES.register("confidence_pooled")
class ByDoubt(Pooling):
    """Defers the least confident images."""

    def priority(self, base: Probabilities, said: Said) -> Float[Array, " images"]:
        return self.doubt(base)


@jax.jit
def _tie_broken(votes: Array, doubt: Array) -> Array:
    return votes + doubt / 100


@POLICIES.register("agreement")
class ByDissent(Pooling):
    """Defers the images on which a committee of the last stage agrees least. Doubt breaks ties."""

    def priority(self, base: Probabilities, said: Said) -> Float[Array, " images"]:
        dissent = next(verdict.dissent for verdict in said[::-1] if verdict.dissent is not None)
        return _tie_broken(dissent, self.doubt(base))


@jax.jit
def _features(base: Probabilities) -> Float[Array, "images terms"]:
    """The entropy and the highest probabilities."""
    entropy = jax.scipy.special.entr(base).sum(axis=-1, keepdims=True)
    return jnp.hstack([entropy, jax.lax.top_k(base, min(TOP, base.shape[-1]))[0]])


@jax.jit
def _regression(base: Probabilities, rule: Array) -> Array:
    """The rule has a weight for each feature, then a term for each top class."""
    features, classes = _features(base), base.shape[-1]
    return jnp.sum(features * rule[:-classes], axis=-1) + rule[-classes:][base.argmax(axis=-1)]


@POLICIES.register("learned")
class PostHoc(Pooling):
    """Defers by a regression of the net repair on the answer so far (Jitkrittum et al. 2023)."""

    def priority(self, base: Probabilities, said: Said) -> Float[Array, " images"]:
        return _regression(base, self.rule)

    def learn(self, base: np.ndarray, net_repairs: np.ndarray, rows: Rows) -> np.ndarray:
        from sklearn.linear_model import RidgeCV  # Slow to import, and predicting has no need.

        features, top = np.asarray(_features(base), float)[rows], base.argmax(axis=-1)[rows]
        terms, rule = features.shape[1], np.zeros(features.shape[1] + base.shape[-1])
        if len(features) > 1:
            counts = np.bincount(top, minlength=base.shape[-1])
            common = np.sort(np.argsort(-counts, kind="stable")[:OWN_TERMS])
            design = np.hstack([features, top[:, None] == common])
            fitted = RidgeCV(PENALTIES).fit(design, net_repairs[rows])
            rule[np.r_[:terms, terms + common]] = fitted.coef_
        return rule
