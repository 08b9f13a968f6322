"""Scorers, for `scoring=` or to call as `scorer(estimator, X, y)`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from ablkit.estimator import AbductiveEstimator
from ablkit.spaces import SpaceBatch
from ablkit.training import check_concepts

__all__ = ["concept_accuracy", "concept_accuracy_scorer", "consistency", "log_likelihood"]


def _last_step(estimator: Any, X: Any) -> tuple[AbductiveEstimator, Any]:
    if isinstance(estimator, Pipeline):
        return _last_step(estimator[-1], estimator[:-1].transform(X) if len(estimator) > 1 else X)
    if hasattr(estimator, "best_estimator_"):
        return _last_step(estimator.best_estimator_, X)
    return estimator, X


def concept_accuracy(estimator: Any, X: Any, concepts: Any) -> float:
    """Return the share of the known concept labels that are predicted."""
    estimator, X = _last_step(estimator, X)
    data = estimator._read(X)
    truth = check_concepts(concepts, data.lengths, estimator.kb_)
    if truth.max() < 0:
        raise ValueError("concepts holds no known label.")
    return float((estimator._fitted.codes(data) == truth)[truth >= 0].mean())


def consistency(estimator: Any, X: Any, y: Any) -> float:
    """Return the share of targets that the predicted labels entail, among any answers.

    Examples without a target do not count.
    """
    inside = _measure(
        estimator, X, y, lambda spaces, scores: spaces.contains(scores.argmax(axis=1))
    )
    return float(inside.mean())


def log_likelihood(estimator: Any, X: Any, y: Any) -> float:
    """Return the mean log probability of the targets that some labels entail.

    It needs no concept labels, and still ranks models when whole sequences are seldom right.
    """
    totals = _measure(estimator, X, y, lambda spaces, scores: spaces.log_total(scores))
    possible = totals[totals > -np.inf]
    return float(possible.mean()) if len(possible) else -np.inf


def _measure(estimator: Any, X: Any, y: Any, value: Callable[[SpaceBatch, Array], Array]) -> Array:
    """Return a value for each example that has a target."""
    estimator, X = _last_step(estimator, X)
    data, fitted = estimator._read(X), estimator._fitted
    targets = fitted.read_targets(y, data)
    values = [value(spaces, scores) for spaces, scores in fitted.spaces(data, targets)]
    return np.concatenate(values)[fitted.is_scored(targets)]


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
