"""Groups among the instances that a model gives one label, and instances that stand for them."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array
from scipy.linalg import orth
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score

from ablkit.training import Data, Learner

_DIMENSIONS = 24
_MOST_VALUES = 1 << 24  # More numbers than this are left to the model to sum up.
_FEWEST_TO_SPLIT = 24
_TWO_GROUPS = 0.7  # The share of variance between two halves. In a normal sample it is 0.64.
_LUCK = 0.7  # Over the root of the sample's size: how far chance may raise that share.
_FORETOLD = 0.1
_COMPANIONS = 10
_RARE = 0.05  # A label with less than this share of its due is not in use.
_CLEAR = 0.5  # The silhouette of clusters that are surely the classes.
_SPARE = 3  # Picks for each class where they are not.
_COMPARED = 1000


class Request(NamedTuple):
    """Asks for one instance of each of `n_classes` classes, which a head gives one of `labels`."""

    head: int
    labels: list[int]
    n_classes: int


def views_of(learner: Learner, data: Data, index: Array) -> list[Array]:
    """Return vectors for the concepts of some examples: the model's, and the instances' own.

    A model that merges classes has learned to overlook what sets them apart.
    """
    chunks = data.chunks(index)
    views = [np.concatenate([learner.features(data.instances(chunk)) for chunk in chunks])]
    if data.sizes[index].sum() * math.prod(data.instance_shape) <= _MOST_VALUES:
        values = data.instances(index).values
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            own = np.nan_to_num(values.reshape(len(values), -1).astype(np.float32))
            views.append(np.repeat(own, data.n_concepts, axis=0))
    return views


def parts_of_labels(
    codes: Array,
    heads: Array,
    lengths: Array,
    room: Sequence[int],
    views: Callable[[], list[Array]],
) -> Array:
    """Return the number of each stacked position's class within its label; -1 for a stray.

    A head that uses fewer labels than it has `room` for may have merged classes. Its labels are
    halved, the clearest case first, until the classes are as many or none falls into two groups.
    """
    parts, splitter = np.zeros_like(codes), None
    for head in np.unique(heads):
        own = heads == head
        labels, counts = np.unique(codes[own], return_counts=True)
        labels = labels[counts >= _RARE * counts.sum() / room[head]]
        if len(labels) == room[head]:
            continue
        splitter = splitter or _Splitter(views(), codes, lengths)
        splits = [splitter.split(np.flatnonzero(own & (codes == label))) for label in labels]
        while len(splits) < room[head] and max(split.clarity for split in splits) > 0:
            _, first, second = splits.pop(np.argmax([split.clarity for split in splits]))
            splits += [splitter.split(first), splitter.split(second)]
            parts[second] = len(splits)
        if len(splits) > len(labels):
            parts[own & ~np.isin(codes, labels)] = -1
    return parts


class _Split(NamedTuple):
    clarity: float
    first: Array
    second: Array


class _Splitter:
    """Halves sets of stacked positions."""

    def __init__(self, views: list[Array], codes: Array, lengths: Array) -> None:
        self._views = list(map(_reduced, views))
        self._joint = np.hstack(self._views)
        self._starts = np.cumsum(lengths) - lengths
        self._owners = np.repeat(np.arange(len(lengths)), lengths)
        self._vectors = np.column_stack([np.ones(len(codes)), self._joint])
        self._is_companion = codes == np.argsort(-np.bincount(codes))[:_COMPANIONS, None]
        self._sums = [
            np.add.reduceat(self._vectors * is_own[:, None], self._starts)
            for is_own in self._is_companion
        ]

    def split(self, rows: Array) -> _Split:
        """Use the view that shows two groups best. There are two if the clarity is above 0."""
        best = _Split(0.0, rows, rows[:0])
        if len(rows) < _FEWEST_TO_SPLIT:
            return best
        least = _TWO_GROUPS + _LUCK / math.sqrt(len(rows) / 2)
        options = [(view[rows], least) for view in self._views]
        if (telling := _foretold(self._joint[rows], self._company(rows))).size:
            options.append((telling, 0.0))
        for points, bar in options:
            # In many dimensions any sample falls in two, so the axis comes from other points.
            centres = _clusters(points[::2], 2).cluster_centers_
            heights = points @ (centres[1] - centres[0])
            share, cut = _best_cut(heights[1::2])
            if share - bar > best.clarity:
                best = _Split(share - bar, rows[heights <= cut], rows[heights > cut])
        return best

    def _company(self, rows: Array) -> Array:
        """Describe the rest of each row's example: its commonest labels, and their instances."""
        owners = self._owners[rows]
        blocks = [rows - self._starts[owners]]
        for sums, is_own in zip(self._sums, self._is_companion, strict=True):
            blocks.append(sums[owners] - self._vectors[rows] * is_own[rows, None])
        return np.column_stack(blocks)


def _foretold(points: Array, company: Array) -> Array:
    """Return the canonical variates of some points that their company foretells beyond chance.

    The class of an instance goes with the rest of its example, and its style does not.
    """
    own, other = (orth(x - x.mean(axis=0), 1e-4) for x in (points, company))
    chance = (math.sqrt(own.shape[1]) + math.sqrt(other.shape[1])) ** 2 / len(points)
    axes, correlations, _ = np.linalg.svd(own.T @ other, full_matrices=False)
    return own @ axes[:, correlations**2 > chance + _FORETOLD]


def _best_cut(heights: Array) -> tuple[float, float]:
    """Return the largest share of variance that lies between two sides of a cut, and the cut."""
    if heights.var() == 0:
        return 0.0, 0.0
    ordered, below = np.sort(heights), np.arange(1, len(heights))
    between = (ordered - ordered.mean()).cumsum()[:-1] ** 2 / (below * (len(heights) - below))
    between[np.minimum(below, below[::-1]) < _RARE * len(heights)] = 0  # Outliers are no group.
    at = between.argmax()
    return float(between[at] / heights.var()), float(ordered[at : at + 2].mean())


def representatives(views: list[Array], rows: Array, count: int, is_alone: bool) -> list[int]:
    """Return a typical one of `rows` for each of `count` classes, and more if those are blurred.

    Unless the concept `is_alone` in its instance, clear groups may be those of another.
    """
    if len(rows) <= count:
        return rows.tolist()
    scaled = [_reduced(view[rows]) for view in views]
    joint = np.hstack(scaled)
    if count == 1:
        return [int(rows[np.square(joint).sum(axis=1).argmin()])]
    for points in [joint, *scaled] if is_alone else []:
        model = _clusters(points, count)
        labels = model.labels_[:_COMPARED]
        is_whole = len(set(labels)) == count < len(labels)
        if is_whole and silhouette_score(points[:_COMPARED], labels) > _CLEAR:
            return rows[model.transform(points).argmin(axis=0)].tolist()
    model = _clusters(joint, min(_SPARE * count, len(rows)))
    return rows[model.transform(joint).argmin(axis=0)].tolist()


def _reduced(points: Array) -> Array:
    """Return the leading principal components, with a total variance of 1."""
    if (points == points[0]).all():
        return np.zeros((len(points), 1))
    points = PCA(min(_DIMENSIONS, *points.shape), random_state=0).fit_transform(points)
    return points / math.sqrt(points.var(axis=0).sum())


def _clusters(points: Array, count: int) -> KMeans:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Equal points.
        return KMeans(count, n_init=4, random_state=0).fit(points)
