"""Trains a scikit-learn classifier in rounds: label everything, then refit.

A flexible classifier repeats whatever labels it was given, so its own predictions could
never correct them. Each instance is therefore judged by a copy that has not seen it.
"""

import copy
import zlib
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray as Array
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from ._data import Instances, concatenate
from ._examples import take
from ._fingerprint import fingerprint
from ._learner import Learner, Outlook

_FOLDS = 3
_DOUBT = 0.02  # A judge may rule a label out, but abduction must be able to overrule it.
_SLIGHT = 0.05  # A weight this far below the largest is not worth a copy of the instance.


class ClassifierLearner(Learner):
    """Any classifier or Pipeline with `predict_proba`. Its classes are label indices.

    Attributes
    ----------
    model
        The classifier that was fitted on all instances, or None.
    judges
        For each fold, a classifier that was fitted on the other folds.
    memory
        The instances and labels of all calls of `partial_fit`, unless the classifier has one.
    """

    def __init__(self, template: Any, n_labels: int) -> None:
        self.template, self.n_labels = template, n_labels
        self.settings = fingerprint(template)
        self.model: Any = None
        self.judges: list[Any] = []
        self.memory: tuple[Any, Array] | None = None
        self._round: list[tuple[Any, Array]] = []
        self._unfitted: tuple[Any, Array] | None = None

    def start(self, outlook: Outlook) -> None:
        """Start from the labelled instances, if there are any."""
        self._is_online = outlook.steps is None
        self._rng = np.random.default_rng(outlook.seed)
        for name, value in self.template.get_params().items():
            if name.endswith("random_state") and value is None:
                self.template.set_params(**{name: outlook.seed})
        if self.model is None and outlook.labelled is not None:
            instances, labels = outlook.labelled
            self.model = self._fitted(instances.values, labels)

    def begin_epoch(self, seed: int) -> None:
        """Seed the round."""
        self._rng = np.random.default_rng(seed)

    def perceive(self, instances: Instances) -> Array:
        """Judge each instance by a copy that did not train on it."""
        values = instances.values
        log_proba = self._log_proba(None if self.judges else self.model, values, _DOUBT)
        folds = _folds(values) if self.judges else None
        for fold, judge in enumerate(self.judges):
            if len(rows := np.flatnonzero(folds == fold)):
                log_proba[rows] = self._log_proba(judge, take(values, rows), _DOUBT)
        self._perceived = values, log_proba
        return log_proba

    def learn(self, labels: Array, smoothing: float) -> float:
        """Keep the labels until the round ends."""
        values, log_proba = vars(self).pop("_perceived")
        self._round.append((values, labels))
        return float(-(labels * log_proba).sum() / len(labels))

    def refit(self) -> None:
        """Refit the judges. The model itself is refitted when it is next needed."""
        parts, self._round = self._round, []
        if not any(labels.any() for _, labels in parts):
            return
        if self._is_online and hasattr(self.template, "partial_fit"):
            knows_all = len(getattr(self.model, "classes_", ())) == self.n_labels
            goes_on = knows_all and isinstance(self.model, type(self.template))
            self.model = self._fitted(
                *_joined(parts), self.model if goes_on else clone(self.template)
            )
        elif self._is_online:  # The only way not to forget is to keep the data.
            self.memory = self._unfitted = _joined([self.memory, *parts] if self.memory else parts)
        else:
            values, labels = self._unfitted = _joined(parts)
            folds = _folds(values)
            others = [np.flatnonzero(folds != fold) for fold in range(_FOLDS)]
            self.judges = [self._fitted(take(values, rows), labels[rows]) for rows in others]

    def finish(self, hurried: bool) -> None:
        """Fit the model on the last round's labels or, in a hurry, make do with a judge."""
        if hurried and self.judges:
            self.restore(self.judges[0])
        self._settled()
        self.judges, self._round = [], []

    def predict(self, instances: Instances) -> Array:
        """Use the model that was fitted on all instances."""
        return self._log_proba(self._settled(), instances.values, doubt=1e-9)

    def features(self, instances: Instances) -> Array:
        """Return the instances themselves, after the Pipeline's transformers if there are any."""
        model, values = next(iter(self.judges), self.model), _flat(instances.values)
        if isinstance(model, Pipeline) and len(model) > 1:
            values = model[:-1].transform(values)
        if scipy.sparse.issparse(values):
            return values.toarray()
        if np.asarray(values).dtype.kind in "OU":
            return np.exp(self._log_proba(model, instances.values, _DOUBT))
        return np.asarray(values, float)

    def take_settings(self, other: Any) -> None:
        """Fit copies of another classifier from now on."""
        if other.settings != self.settings:
            self.template, self.settings = other.template, other.settings
            if hasattr(self.model, "partial_fit") and type(self.model) is type(self.template):
                self.model.set_params(**self.template.get_params(deep=False))

    def snapshot(self) -> Any:
        """Copy the model."""
        return copy.deepcopy(self._settled())

    def restore(self, snapshot: Any) -> None:
        """Use a copied model."""
        self.model, self._unfitted = snapshot, None

    def get_state(self) -> Any:
        """Return the fitted classifiers, and the data that `partial_fit` has had to keep."""
        self._settled()
        return {name: getattr(self, name) for name in ("model", "judges", "memory", "template")}

    def set_state(self, state: Any) -> None:
        """Take up what `get_state` returned."""
        vars(self).update(state)

    def _settled(self) -> Any:
        if self._unfitted is not None:
            self.restore(self._fitted(*self._unfitted))
        return self.model

    def _fitted(self, values: Any, labels: Array, incremental: Any = None) -> Any:
        """Fit on soft labels: as weighted copies if the classifier takes weights, else as draws."""
        last, prefix, options = self.template, "", {}
        while isinstance(last, Pipeline):
            last, prefix = last[-1], f"{prefix}{last.steps[-1][0]}__"
        if has_fit_parameter(last, "sample_weight"):
            largest = np.minimum(labels.max(axis=1, keepdims=True), labels.max(axis=0, initial=0))
            rows, classes = np.nonzero(labels > _SLIGHT * largest)
            options[f"{prefix}sample_weight"] = labels[rows, classes]
        else:
            rows, classes = self._drawn(labels)
        if len(rows) == 0:
            return self.model
        values = _flat(take(values, rows))
        # The weights are ours and not the user's metadata, so no step has requested them.
        with config_context(enable_metadata_routing=False):
            if incremental is not None:
                every = np.arange(self.n_labels)
                return incremental.partial_fit(values, classes, classes=every, **options)
            if len(set(classes)) == 1 or len(rows) < getattr(last, "n_neighbors", 0):
                return DummyClassifier().fit(values, classes)
            return clone(self.template).fit(values, classes, **options)

    def _drawn(self, labels: Array) -> tuple[Array, Array]:
        """Keep each instance by the chance of its weight, with a label drawn from its row."""
        mass = labels.sum(axis=1)
        rows = np.flatnonzero(self._rng.random(len(mass)) * mass.max(initial=0) < mass)
        points = self._rng.random(len(rows)) * mass[rows]
        return rows, (labels[rows].cumsum(axis=1) > points[:, None]).argmax(axis=1)

    def _log_proba(self, model: Any, values: Any, doubt: float) -> Array:
        """Give a class that the model has not met, or rules out, a small probability."""
        proba = np.zeros((values.shape[0], self.n_labels))
        if model is not None:
            proba[:, model.classes_] = np.nan_to_num(model.predict_proba(_flat(values)))
        proba += doubt / self.n_labels
        return np.log(proba / proba.sum(axis=1, keepdims=True))


def _joined(parts: list[tuple[Any, Array]]) -> tuple[Any, Array]:
    values, labels = zip(*parts, strict=True)
    return concatenate(values), np.concatenate(labels)


def _flat(values: Any) -> Any:
    is_image = isinstance(values, np.ndarray) and values.ndim > 2
    return values.reshape(len(values), -1) if is_image else values


def _folds(values: Any) -> Array:
    """Assign folds by content, so that the few repeats of an instance stay together.

    One that is repeated often is spread over the folds: its labels average out, and a judge
    might have nothing else like it.
    """
    if scipy.sparse.issparse(values):
        cuts = values.indptr[1:-1]
        pairs = zip(np.split(values.indices, cuts), np.split(values.data, cuts), strict=True)
        keys = [columns.tobytes() + numbers.tobytes() for columns, numbers in pairs]
    elif (array := np.asarray(values)).dtype == object:
        keys = [repr(row).encode() for row in array.tolist()]
    else:
        keys = [row.tobytes() for row in array]
    hashes = np.array([zlib.crc32(key) for key in keys])
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(hashes, kind="stable"))
    return np.where(counts[inverse] < 3 * _FOLDS, hashes, ranks) % _FOLDS
