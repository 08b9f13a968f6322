"""Scorers, for `scoring=` or to call as `scorer(estimator, X, y)`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from ablkit.learning import AbductiveEstimator
from ablkit.learning._inference import spaces
from ablkit.learning._supervision import check_concepts

__all__ = ["concept_accuracy", "concept_accuracy_scorer", "consistency", "log_likelihood"]


def _last_step(estimator: Any, X: Any) -> tuple[AbductiveEstimator, Any]:
    if isinstance(estimator, Pipeline):
        return estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X
    return getattr(estimator, "best_estimator_", estimator), X


def concept_accuracy(estimator: Any, X: Any, concepts: Any) -> float:
    """Return the share of the known concept labels that are predicted."""
    estimator, X = _last_step(estimator, X)
    data, log_proba = estimator._perceive(X)
    truth = check_concepts(concepts, data.lengths, estimator.kb_)
    if truth.max() < 0:
        raise ValueError("concepts holds no known label.")
    return float((log_proba.argmax(axis=1) == truth)[truth >= 0].mean())


def consistency(estimator: Any, X: Any, y: Any) -> float:
    """Return the share of examples whose predicted labels entail the target, among any answers."""
    estimator, X = _last_step(estimator, X)
    data, log_proba = estimator._perceive(X)
    inside = [
        space.contains(scores.argmax(axis=1))
        for space, scores in spaces(estimator, data, estimator._scored_targets(y, data), log_proba)
    ]
    return float(np.concatenate(inside).mean())


def log_likelihood(estimator: Any, X: Any, y: Any) -> float:
    """Return the mean log probability of the targets that some labels entail.

    It needs no concept labels, and still ranks models when whole sequences are seldom right.
    """
    estimator, X = _last_step(estimator, X)
    data, log_proba = estimator._perceive(X)
    totals = np.concatenate(
        [
            space.log_total(scores)
            for space, scores in spaces(
                estimator, data, estimator._scored_targets(y, data), log_proba
            )
        ]
    )
    return float(totals[np.isfinite(totals)].mean())


class _ConceptScorer:
    """`concept_accuracy` as a scorer, which asks metadata routing for `concepts`."""

    def __call__(self, estimator: Any, X: Any, y: Any = None, concepts: Any = None) -> float:
        if concepts is None:
            raise ValueError(
                "This scorer needs concepts=. Pass it with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return concept_accuracy(estimator, X, concepts)

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner="concept_accuracy_scorer")
        request.score.add_request(param="concepts", alias=True)
        return request


concept_accuracy_scorer = _ConceptScorer()
