"""Prints the photos in cleanlab's order of suspicion, for each of its scores: EMBEDDINGS.npz"""

import json
import sys
import warnings

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

warnings.simplefilter("ignore")  # Of classes with fewer photos than folds.
arrays, ranks = np.load(sys.argv[1]), {}
embeddings, labels = (
    normalize(arrays["embeddings"]),
    np.unique(arrays["labels"], return_inverse=True)[1],
)
for strength in (10, 100):
    probe = LogisticRegression(C=strength, max_iter=300)
    probabilities = cross_val_predict(probe, embeddings, labels, method="predict_proba")
    for method in ("self_confidence", "normalized_margin"):
        scores = get_label_quality_scores(labels, probabilities, method=method)
        ranks[f"{method}, C={strength}"] = np.argsort(scores).tolist()
print(json.dumps(ranks))
