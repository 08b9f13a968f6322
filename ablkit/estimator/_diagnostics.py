"""What the rules cannot teach, and signs that training went wrong."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ablkit.exceptions import AbductionWarning, InexactWarning
from ablkit.spaces import Observations
from ablkit.training import Data, TrainingSet

from ._fitted import Fitted

_SAMPLED_INSTANCES = 1024
_LOW_CONSISTENCY = 0.75
_ALL_RENAMINGS = 64  # With more labels, only some renamings of each kind are tried.
_SWAP_CELLS = 1 << 20  # Bounds the swaps of neighbours, each as long as the list of labels.
_PART_CELLS = 1 << 17
_FIRST_POSITIONS = 32  # Few enough to try every renaming on, and enough to refute nearly all.
_COMPARED_EXAMPLES, _COMPARED_PARTS = 20_000, 200


def _warn(message: str) -> None:
    warnings.warn(message, AbductionWarning, stacklevel=5)


def _reading(examples: TrainingSet) -> str:
    """Say how `X` was understood, which is often the cause."""
    data = examples.data
    return (
        f"Example 0 was read as {data.sizes[0]} instance(s) of shape {tuple(data.instance_shape)} "
        f"with {data.lengths[0]} concept(s) in all; see n_concepts."
    )


def warn_if_inexact(examples: TrainingSet) -> None:
    """Say if some spaces are not exact, and why."""
    if examples.observations.caveat is not None:
        warnings.warn(examples.observations.caveat, InexactWarning, stacklevel=5)


def warn_of_no_gain() -> None:
    """Say that a fit was undone."""
    _warn(
        "Neither before nor after the fit did the pretrained net explain held-out targets better "
        "than a blind guess, so it keeps the weights that it came with."
    )


def find_impossible(examples: TrainingSet, strict: bool) -> Array:
    """Return the examples whose targets follow from no labels. If all do and `strict`, raise."""
    rows = np.flatnonzero(examples.observations.impossible)
    if len(rows) == 0:
        return rows
    kb, target = examples.kb, examples.targets[rows[0]]
    if len(rows) == len(examples.data) and (strict or len(rows) > 8):
        length, context = int(examples.data.lengths[0]), examples.observations.contexts[0]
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
            f"whereas in the rules of {kb.name}, {example}. {_reading(examples)}"
        )
    _warn(
        f"{len(rows)} of {len(examples.data)} targets follow from no labels and are left out, "
        f"such as y[{rows[0]}] = {target!r}. They are listed in impossible_. {_reading(examples)}"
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
    fixed = np.zeros(n_labels, bool)
    for codes in known:
        if codes is not None:
            fixed[codes[codes >= 0]] = True
    identity = np.arange(n_labels)
    distinct = {p.tobytes(): p for p in _renamings(n_labels) if (p != identity).any()}
    found = [p for p in distinct.values() if (p == identity)[fixed].all()]
    first = max(1, int(_FIRST_POSITIONS / observed.lengths.mean()))
    size = (
        _PART_CELLS
        // int(observed.lengths.mean() * observed.n_worlds * max(n_labels, _ALL_RENAMINGS))
        + 1
    )
    usable = usable[:_COMPARED_EXAMPLES]
    for part, index in enumerate(np.split(usable, range(first, len(usable), size))):
        if not found or part == _COMPARED_PARTS:
            break
        spaces = observed[index].spaces()
        scores = rng.normal(size=(spaces.offsets[-1], n_labels))
        # One sweep rules out every renaming that mixes labels of different flat posteriors.
        marks = scores[:, 0] @ spaces.marginals(np.zeros_like(scores))
        found = [p for p in found if np.abs(marks[p] - marks).max() < 1e-9]
        if part == 0 or n_labels <= _ALL_RENAMINGS:
            total = spaces.log_total(scores)
            found = [
                p for p in found if np.abs(spaces.log_total(scores[:, p]) - total).max() < 1e-9
            ]
    if found:
        sets = [kb.decode(orbit) for orbit in ambiguous_sets(found)]
        _warn(
            f"The rules and targets cannot tell apart the labels {' or '.join(map(str, sets))}, so "
            "the model may satisfy the rules with the wrong concepts. Labelling one instance each "
            f"of {kb.decode(labels_to_settle(found))} settles it: pass concepts= or labelled=, and "
            "see suggest_labels."
        )
    return found


def _renamings(n_labels: int) -> Iterator[Array]:
    identity, is_few = np.arange(n_labels), n_labels <= _ALL_RENAMINGS
    for shift in range(n_labels):
        # A rotation that is a symmetry brings one by a divisor with it.
        if is_few or shift == 0 or n_labels % shift == 0:
            yield np.roll(identity, shift)
            yield np.roll(identity[::-1], shift)
    pairs = itertools.combinations(identity, 2) if is_few else itertools.pairwise(identity)
    for a, b in itertools.islice(pairs, _SWAP_CELLS // n_labels):
        swap = identity.copy()
        swap[[a, b]] = b, a
        yield swap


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


def labels_to_settle(symmetries: list[Array]) -> list[int]:
    """Return few label indices that every renaming moves at least one of."""
    chosen = []
    while symmetries:
        moved = np.sum([p != np.arange(len(p)) for p in symmetries], axis=0)
        chosen.append(label := int(moved.argmax()))
        symmetries = [p for p in symmetries if p[label] == label]
    return sorted(chosen)


def suggest(fitted: Fitted, data: Data, ambiguous: list[list[Any]]) -> list[tuple[int, int]]:
    """Pick typical instances that differ from each other, within each ambiguous set."""
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    index = data.chunks()[0]
    codes, features = fitted.codes(data, index), fitted.learner.features(data.instances(index))
    picks: list[int] = []
    for orbit in map(fitted.kb.encode, ambiguous):
        rows = np.flatnonzero(np.isin(codes, orbit))
        if len(rows) >= len(orbit):
            distances = KMeans(len(orbit), n_init=10, random_state=0).fit_transform(
                normalize(features[rows])
            )
            needed = len(set(orbit) & set(fitted.layout.to_label))
            picks += rows[distances.argmin(axis=0)[:needed]].tolist()
    starts = np.cumsum(data.lengths) - data.lengths
    owners = np.searchsorted(starts, picks, side="right") - 1
    return sorted((int(i), int(pick - starts[i])) for i, pick in zip(owners, picks, strict=True))


def label_shares(fitted: Fitted, data: Data) -> Array:
    """Return how often the model predicts each label, on a sample of the training data."""
    index = np.arange(0, len(data), max(1, int(data.sizes.sum()) // _SAMPLED_INSTANCES))
    codes = fitted.codes(data, index)
    return np.bincount(codes, minlength=len(fitted.kb.labels)) / len(codes)


def warn_if_untaught(history: list[dict[str, Any]], shares: Array, examples: TrainingSet) -> None:
    """Warn of collapse onto few labels, and of predictions that seldom entail their targets."""
    advice = (
        f"{_reading(examples)} If that is right, try more epochs, n_init=4, or a few concept "
        "labels."
    )
    used = np.flatnonzero(shares)
    if 2 * len(used) <= len(shares) <= min(examples.data.lengths.sum(), _SAMPLED_INSTANCES) / 20:
        _warn(
            f"The model has collapsed: of {len(shares)} labels it predicts only "
            f"{examples.kb.decode(used)}. {advice}"
        )
    elif history and (left := history[-1]["unexplained"]) > 0.9:
        _warn(
            f"{left:.0%} of the examples got no labels in the last epoch, so the model has hardly "
            "trained. If the rules are searched (see kb.describe()), raise Limits.queries, or "
            "start from shorter examples or a few concept labels."
        )
    elif history:
        possible = max(1 - examples.observations.impossible.mean(), 1e-9)
        length, consistent = examples.data.lengths.mean(), history[-1]["consistent"]
        # Long sequences are seldom right as a whole, so the bar is set per position.
        is_low = (consistent / possible) ** (1 / length) < _LOW_CONSISTENCY
        if is_low and len(examples.data) * _LOW_CONSISTENCY**length > 1:
            _warn(
                f"Only {consistent:.0%} of predictions entailed their targets in the last epoch. "
                f"{advice}"
            )
