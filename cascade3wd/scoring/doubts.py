"""A cascade's evidence against the labels of a run's own photos."""

import numpy as np

from cascade3wd.settings import BASE
from cascade3wd.stages.decisions import Decisions
from cascade3wd.stages.evidence import Evidence
from cascade3wd.stages.model import Model
from cascade3wd.stages.observations import Observations
from cascade3wd_core import batching, cleaning
from cascade3wd_core.cleaning import Doubts
from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.data.listing import SPLITS
from cascade3wd_core.data.splits import TRAIN
from cascade3wd_core.store import files
from cascade3wd_core.store.run import Run


def doubts(run: Run, dataset: Dataset) -> Doubts:
    """By the pool of all stages, wherever each has answered without the photo's label."""
    decisions, pooled, found = Decisions.load(run), "cascade", []
    decisions = decisions.with_policies([pooled], Evidence.stored(run).tuning)
    for split, name in enumerate(SPLITS):
        if run.has(f"probabilities/{name}.npz"):
            verdicts = Observations.stored(run, name).verdicts
            answers = np.asarray(decisions.route(verdicts, pooled).exits[-1])
            found.append(Doubts.of(dataset, dataset.rows(split), answers, verdicts[-1].familiarity))
        elif split == TRAIN:
            found.append(_by_the_base(run, dataset))
    return batching.concatenate(found)


def _by_the_base(run: Run, dataset: Dataset) -> Doubts:
    model = Model.load(run.finished(BASE), run.config.precision)
    features = model.cached_features(dataset.pixels, dataset.rows(TRAIN), run.cache, BASE)
    key = files.fingerprint("doubts", run.inputs_of(BASE), run.code_after(BASE), model.fingerprint)
    return cleaning.cross_fitted(
        dataset, lambda rows: model.embeddings(features, rows), run.cache, key
    )
