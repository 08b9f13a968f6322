"""Trains a scikit-learn classifier in rounds.

A flexible classifier repeats whatever labels it was given, so its own predictions could
never correct them. Each instance is therefore judged by a copy that has not seen it.
"""

from __future__ import annotations

import copy
import zlib
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray as Array
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ablkit.learning._data import concatenate
from ablkit.learning._examples import take

from ._learner import Learner

if TYPE_CHECKING:
    from ablkit.learning._supervision import Labelled

_ROUNDS = 12
_FOLDS = 3
_DOUBT = 0.02
_SHARPNESS = 4


class ClassifierLearner(Learner):
    """Any classifier or Pipeline with `predict_proba`. Its classes are label indices."""

    def __init__(self, template: Any, n_labels: int) -> None:
        self.template, self.n_labels = template, n_labels
        self.model: Any = None
        self.judges: list[Any] = []
        self.memory: tuple[Any, Array] | None = None
        self._pending: tuple[Any, Array] | None = None
        self._round: list[tuple[Any, Array]] = []
        # Beside a net, an epoch comes in small batches, which must be pooled into one round.
        self.pools_batches = False

    def batch_size(self, n_instances: int) -> int:
        """Take all instances at once."""
        return n_instances

    def epochs(self, steps_per_epoch: int) -> int:
        """Return the default number of rounds."""
        return _ROUNDS

    def begin(
        self, sample: Any, positions: Array, steps: int | None, seed: int, labelled: Labelled | None
    ) -> None:
        """Start from the labelled instances, if there are any."""
        self._online, self._rng = steps is None, np.random.default_rng(seed)
        self._decisive = labelled is not None
        if not self.is_trained:
            unseeded = [
                k
                for k, v in self.template.get_params().items()
                if k.endswith("random_state") and v is None
            ]
            self.template.set_params(**dict.fromkeys(unseeded, seed))
            if labelled is not None:
                self.model = self._fitted(
                    labelled.instances, (labelled.codes == np.arange(self.n_labels)).astype(float)
                )
        self.judges = []

    def begin_epoch(self, seed: int) -> None:
        """Seed the round."""
        self._rng = np.random.default_rng(seed)

    def predict(self, instances: Any, positions: Array, keep_features: bool = False) -> Array:
        """Use the model that was fitted on all instances."""
        self._settle()
        self._instances = instances if keep_features else None
        return self._log_proba(self.model, instances, doubt=1e-9)

    def forward(self, instances: Any, positions: Array) -> Array:
        """Judge each instance by a copy that did not train on it."""
        self._instances, self._folds = instances, _folds(instances)
        self._output = self._log_proba(None if self.judges else self.model, instances, _DOUBT)
        for fold, judge in enumerate(self.judges):
            if len(rows := np.flatnonzero(self._folds == fold)):
                self._output[rows] = self._log_proba(judge, take(instances, rows), _DOUBT)
        return self._output

    def features(self) -> Array:
        """Return the instances themselves, after the Pipeline's transformers if there are any."""
        model = next(iter(self.judges), None) if self.model is None else self.model
        values: Any = self._instances
        if isinstance(model, Pipeline) and len(model) > 1:
            values = model[:-1].transform(_flat(values))
        elif np.asarray(values).dtype.kind in "OU" and not scipy.sparse.issparse(values):
            return np.exp(self._log_proba(model, values, _DOUBT))
        return (
            values.toarray() if scipy.sparse.issparse(values) else np.asarray(_flat(values), float)
        )

    def update(self, labels: Array) -> float:
        """Refit the judges. The model itself is refitted when it is next needed."""
        instances, loss = self._instances, float(-(labels * self._output).sum() / len(labels))
        self.is_trained = True
        if self._decisive:
            labels = _sharpened(labels)
        if self._online and hasattr(self.template, "partial_fit"):
            fresh = (
                not hasattr(self.model, "partial_fit") or len(self.model.classes_) < self.n_labels
            )
            self.model = self._fitted(
                instances, labels, clone(self.template) if fresh else self.model
            )
            return loss
        if self._online:
            # Without partial_fit, the only way not to forget is to keep the data.
            if self.memory is not None:
                instances, labels = (
                    concatenate([self.memory[0], instances]),
                    np.concatenate([self.memory[1], labels]),
                )
            self.memory = self._pending = instances, labels
        elif self.pools_batches:
            self._round.append((instances, labels))
        else:
            self._refit(instances, labels, self._folds)
        return loss

    def end_epoch(self, row: dict[str, Any]) -> bool:
        """Refit on the pooled batches."""
        if self._round:
            parts, labels = zip(*self._round, strict=True)
            instances, self._round = concatenate(list(parts)), []
            self._refit(instances, np.concatenate(labels), _folds(instances))
        return True

    def _refit(self, instances: Any, labels: Array, folds: Array) -> None:
        others = [np.flatnonzero(folds != fold) for fold in range(_FOLDS)]
        self.judges = [self._fitted(take(instances, rows), labels[rows]) for rows in others]
        self._pending = instances, labels

    def end(self) -> None:
        """Fit the model on the last round's labels."""
        self._settle()
        self._round = []
        self.judges, self._instances, self._output = [], None, np.zeros(0)

    def interrupt(self) -> None:
        """Make do with a judge, which is already fitted."""
        self.model, self._pending = next(iter(self.judges), self.model), None
        self.end()

    def snapshot(self) -> Any:
        """Copy the model."""
        self._settle()
        return copy.deepcopy(self.model)

    def restore(self, snapshot: Any) -> None:
        """Use a copied model."""
        self.model, self._pending = snapshot, None

    def get_state(self) -> Any:
        """Return the fitted classifiers, and the data that `partial_fit` has had to keep."""
        self._settle()
        return {
            "model": self.model,
            "judges": self.judges,
            "memory": self.memory,
            "template": self.template,
        }

    def set_state(self, state: Any) -> None:
        """Take up fitted classifiers."""
        self.model, self.judges, self.memory, self.template = (
            state[k] for k in ("model", "judges", "memory", "template")
        )
        self.is_trained = True

    def _settle(self) -> None:
        if self._pending is not None:
            self.model, self._pending = self._fitted(*self._pending), None

    def _fitted(self, instances: Any, labels: Array, incremental: Any = None) -> Any:
        """Fit on soft labels: as weighted copies if the classifier takes weights, else as draws."""
        model = clone(self.template) if incremental is None else incremental
        last = model.steps[-1] if isinstance(model, Pipeline) else ("", model)
        mass, options = labels.sum(axis=1), {}
        if has_fit_parameter(last[1], "sample_weight"):
            rows, classes = np.nonzero(
                (labels >= 0.05 * labels.max(axis=1, keepdims=True)) & (labels > 0)
            )
            options[f"{last[0]}__sample_weight".lstrip("_")] = labels[rows, classes]
        else:
            rows = np.flatnonzero(self._rng.random(len(mass)) * mass.max(initial=0) < mass)
            sharp = (labels[rows] / mass[rows, None]) ** 2
            classes = (
                sharp.cumsum(axis=1) < (self._rng.random(len(rows)) * sharp.sum(axis=1))[:, None]
            ).sum(axis=1)
        if len(rows) == 0:
            return incremental if hasattr(incremental, "classes_") else None
        values = _flat(take(instances, rows))
        if incremental is not None:
            return model.partial_fit(values, classes, classes=np.arange(self.n_labels), **options)
        if len(set(classes)) == 1 or len(rows) < getattr(last[1], "n_neighbors", 0):
            return DummyClassifier().fit(values, classes)
        return model.fit(values, classes, **options)

    def _log_proba(self, model: Any, instances: Any, doubt: float) -> Array:
        """Give a class that the model has not met, or rules out, a small probability."""
        proba = np.zeros((instances.shape[0], self.n_labels))
        if model is not None:
            proba[:, model.classes_] = np.nan_to_num(model.predict_proba(_flat(instances)))
        proba += doubt / self.n_labels
        return np.log(proba / proba.sum(axis=1, keepdims=True))


def _sharpened(labels: Array) -> Array:
    """Push each row towards its likeliest label, and keep its sum.

    Where the target says little, a soft label only repeats a regularised judge's doubt, and
    each round would add to it. Without known labels, though, that doubt is needed.
    """
    mass = labels.sum(axis=1, keepdims=True)
    sharp = (labels / np.maximum(mass, 1e-300)) ** _SHARPNESS
    return mass * sharp / np.maximum(sharp.sum(axis=1, keepdims=True), 1e-300)


def _flat(instances: Any) -> Any:
    is_image = isinstance(instances, np.ndarray) and instances.ndim > 2
    return instances.reshape(len(instances), -1) if is_image else instances


def _folds(instances: Any) -> Array:
    """Assign folds by content, so that the few repeats of an instance stay together.

    One that is repeated often is spread over the folds: its labels average out, and a judge
    might have nothing else like it.
    """
    if scipy.sparse.issparse(instances):
        cuts = instances.indptr[1:-1]
        pairs = zip(np.split(instances.indices, cuts), np.split(instances.data, cuts), strict=True)
        keys = [columns.tobytes() + values.tobytes() for columns, values in pairs]
    else:
        array = np.asarray(instances)
        keys = (
            [repr(row).encode() for row in array.tolist()]
            if array.dtype == object
            else [row.tobytes() for row in array]
        )
    hashes = np.array([zlib.crc32(key) for key in keys])
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return (
        np.where(
            counts[inverse] < 3 * _FOLDS, hashes, np.argsort(np.argsort(hashes, kind="stable"))
        )
        % _FOLDS
    )
