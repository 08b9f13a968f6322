"""What the rules cannot teach, and signs that training went wrong."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ablkit.exceptions import AbductionWarning
from ablkit.spaces import Observations

from ._data import Data
from ._problem import Problem, predict

if TYPE_CHECKING:
    from ablkit.perception._learner import Learner

    from ._estimator import AbductiveEstimator

_SAMPLED_INSTANCES = 1024
_LOW_CONSISTENCY = 0.75


def _warn(message: str) -> None:
    warnings.warn(message, AbductionWarning, stacklevel=5)


def _reading(problem: Problem) -> str:
    """Say how `X` was understood, which is often the cause."""
    data = problem.data
    return (
        f"Example 0 was read as {data.sizes[0]} instance(s) of shape {tuple(data.instance_shape)} "
        f"with {data.lengths[0]} concept(s) in all; see n_concepts."
    )


def find_impossible(problem: Problem, strict: bool) -> Array:
    """Return the examples whose targets follow from no labels. If all do and `strict`, raise."""
    rows = np.flatnonzero(problem.observations.impossible)
    if len(rows) == 0:
        return rows
    kb, target = problem.kb, problem.targets[rows[0]]
    if len(rows) == len(problem.data) and (strict or len(rows) > 8):
        length, context = int(problem.data.lengths[0]), problem.observations.contexts[0]
        z = kb.space(None, length, context).best(
            np.random.default_rng(0).random((length, len(kb.labels)))
        )
        example = f"they give no answer for any {length} labels"
        if z is not None:
            answer = (kb.assume(kb.worlds[0]) if kb.unknown else kb).deduce(z, context)
            example = f"for the labels {z} they give {answer!r} ({type(answer).__name__})"
        raise ValueError(
            f"No labels can produce any of the targets. y[0] is {target!r} "
            f"({type(target).__name__}), "
            f"whereas in the rules of {kb.name}, {example}. {_reading(problem)}"
        )
    _warn(
        f"{len(rows)} of {len(problem.data)} targets follow from no labels and are left out, "
        f"such as y[{rows[0]}] = {target!r}. They are listed in impossible_. {_reading(problem)}"
    )
    return rows


def find_symmetries(observed: Observations, known: Sequence[Array | None]) -> list[Array]:
    """Return renamings of the labels under which every observed space stays the same.

    Two spaces are equal if random scores give them the same total. Swaps of two labels
    are tried, and rotations and reflections of their order. They must leave the `known`
    label indices alone.
    """
    kb, n_labels = observed.kb, len(observed.kb.labels)
    rng = np.random.default_rng(0)
    usable = rng.permutation(np.flatnonzero(observed.exact & ~observed.impossible))
    if len(usable) == 0 or kb.learnable:
        return []
    fixed = np.concatenate(
        [codes.ravel() for codes in (*known, np.zeros(0, int)) if codes is not None]
    )
    fixed = np.unique(fixed[fixed >= 0])
    identity = np.arange(n_labels)
    candidates = [
        np.roll(order, k) for order in (identity, identity[::-1]) for k in range(n_labels)
    ]
    for a, b in (
        itertools.combinations(range(n_labels), 2)
        if n_labels <= 64
        else itertools.pairwise(range(n_labels))
    ):
        candidates.append(np.where(identity == a, b, np.where(identity == b, a, identity)))
    found = [
        p
        for p in np.unique(candidates, axis=0)
        if (p != identity).any() and (p[fixed] == fixed).all()
    ]
    small = max(1, int(32 / observed.lengths.mean()))
    for index in (
        usable[:small],
        *np.array_split(
            usable[:20_000], 1 + len(usable[:20_000]) * observed.n_worlds // (64 * small)
        )[:200],
    ):
        if not found or not len(index):
            break
        spaces = observed[index].spaces()
        scores = rng.normal(size=(spaces.offsets[-1], n_labels))
        total = spaces.log_total(scores)
        found = [p for p in found if np.abs(spaces.log_total(scores[:, p]) - total).max() < 1e-9]
    if found:
        sets = [kb.decode(orbit) for orbit in ambiguous_sets(found)]
        _warn(
            f"The rules and targets cannot tell apart the labels {' or '.join(map(str, sets))}, so "
            "the model may "
            "satisfy the rules with the wrong concepts. Labelling one instance each of "
            f"{kb.decode(base(found))} "
            "settles it: pass concepts= or labelled=, and see suggest_labels."
        )
    return found


def ambiguous_sets(symmetries: list[Array]) -> list[Array]:
    """Return the sets within which any two labels may swap, then what other renamings mix."""
    swaps = _orbits([p for p in symmetries if np.count_nonzero(p != np.arange(len(p))) == 2])
    return swaps + [
        orbit for orbit in _orbits(symmetries) if not any(swap[0] in orbit for swap in swaps)
    ]


def _orbits(symmetries: list[Array]) -> list[Array]:
    if not symmetries:
        return []
    size = len(symmetries[0])
    edges = np.tile(np.arange(size), len(symmetries)), np.concatenate(symmetries)
    count, component = connected_components(
        coo_array((np.ones(len(edges[0])), edges)), directed=False
    )
    return [members for c in range(count) if len(members := np.flatnonzero(component == c)) > 1]


def base(symmetries: list[Array]) -> list[int]:
    """Return few label indices that every renaming moves at least one of."""
    chosen = []
    while symmetries:
        moved = np.sum([p != np.arange(len(p)) for p in symmetries], axis=0)
        chosen.append(label := int(moved.argmax()))
        symmetries = [p for p in symmetries if p[label] == label]
    return sorted(chosen)


def suggest(estimator: AbductiveEstimator, data: Data, log_proba: Array) -> list[tuple[int, int]]:
    """Pick typical instances that differ from each other, within each ambiguous set."""
    from sklearn.cluster import KMeans

    index = data.chunks(size=4096)[0]
    log_proba = log_proba[: data.lengths[index].sum()]
    estimator._learner.predict(data.instances(index), data.positions(index), keep_features=True)
    features, starts = estimator._learner.features(), np.cumsum(data.lengths) - data.lengths
    picks = []
    for orbit in map(estimator.kb_.encode, estimator.ambiguous_labels_):
        rows = np.flatnonzero(np.isin(log_proba.argmax(axis=1), orbit))
        if len(rows) >= len(orbit):
            distances = KMeans(len(orbit), n_init=10, random_state=0).fit_transform(features[rows])
            picks += rows[distances.argmin(axis=0)][
                : len(set(orbit) & set(estimator._layout["to_label"]))
            ].tolist()
    examples = np.searchsorted(starts, picks, side="right") - 1
    return sorted(
        zip(examples.tolist(), (np.array(picks, int) - starts[examples]).tolist(), strict=True)
    )


def label_shares(problem: Problem, learner: Learner) -> Array:
    """Return how often the model predicts each label, on a sample of the training data."""
    data = problem.data
    index = np.arange(0, len(data), max(1, int(data.sizes.sum()) // _SAMPLED_INSTANCES))
    codes = predict(learner, data, index).argmax(axis=1)
    return np.bincount(codes, minlength=len(problem.kb.labels)) / len(codes)


def warn_if_untaught(history: list[dict[str, Any]], shares: Array, problem: Problem) -> None:
    """Warn of collapse onto few labels, and of predictions that seldom entail their targets."""
    advice = (
        f"{_reading(problem)} If that is right, try more epochs, n_init=4, or a few concept labels."
    )
    used = np.flatnonzero(shares)
    if 2 * len(used) <= len(shares) and problem.data.lengths.sum() >= 20 * len(shares):
        _warn(
            f"The model has collapsed: of {len(shares)} labels it predicts only "
            f"{problem.kb.decode(used)}. {advice}"
        )
    elif history and (left := history[-1]["unexplained"]) > 0.9:
        _warn(
            f"{left:.0%} of the examples got no labels in the last epoch, so the model has hardly "
            "trained. If the rules are searched (see kb.describe()), raise Limits.queries, or "
            "start from shorter examples or a few concept labels."
        )
    elif history:
        possible = max(1 - problem.observations.impossible.mean(), 1e-9)
        length, consistent = problem.data.lengths.mean(), history[-1]["consistent"]
        # Long sequences are seldom right as a whole, so the bar is set per position.
        if (consistent / possible) ** (1 / length) < _LOW_CONSISTENCY and len(
            problem.data
        ) * _LOW_CONSISTENCY**length > 1:
            _warn(
                f"Only {consistent:.0%} of predictions entailed their targets in the last epoch. "
                f"{advice}"
            )
