"""The candidates for one target, drawn as a diagram in which each is a path.

Candidates are listed through the protocol that every route serves. Prefixes with the same
continuations then become one node, which gives the smallest diagram that reads left to right.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array
from scipy.special import softmax

from ablkit.knowledge import KnowledgeBase

from ._canvas import axes, literal_text

_MOST_LISTED = 5000
_MOST_POSITIONS = 24
_MOST_EDGES = 16
"""With more edges at one position, their labels cannot be read."""

_LABEL_LETTERS, _TITLE_LETTERS = 16, 40
_LABEL_PLACES = np.array([0.5, 0.36, 0.64, 0.24, 0.76])
"""Where along its edge a label may stand, the best first."""

_LABEL_ROOM = np.array([0.24, 0.3])
"""The width and height that a label needs, in positions and rows."""

_PLAIN, _BEST = "#7f93a8", "#d9590b"


class _Edge(NamedTuple):
    """Nodes are numbered within their layer. `rows` are the candidates that pass."""

    position: int
    source: int
    target: int
    rows: Array


@literal_text()
def plot_diagram(
    kb: KnowledgeBase,
    y: Any,
    length: int,
    context: Any = None,
    *,
    proba: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the label sequences that entail `y`. Each path from left to right spells one.

    It takes any backend and route. A diagram that is too large to read is cut down to the
    likeliest candidates, and the title says so.

    Parameters
    ----------
    kb, y, length, context
        As in `KnowledgeBase.space`. The length is at most 24.
    proba
        A model's (length, labels) probabilities for one example. With them, the best path is
        orange, and an edge is as wide as its share of the posterior of the drawn paths.
    """
    if not 0 < length <= _MOST_POSITIONS:
        raise ValueError(
            f"A drawn diagram has 1 to {_MOST_POSITIONS} positions, not {length}. "
            "kb.space(y, length).top_k(...) lists the candidates of any length."
        )
    scores = _scores(proba, (length, len(kb.labels)))
    spaces = kb.observe([y], [length], [context]).spaces(scores, wanted=_MOST_LISTED)
    codes, totals = spaces.top_k(scores, _MOST_LISTED)
    found = totals[:, 0] > -np.inf
    codes, totals = codes[found], totals[found, 0]
    if len(codes) == 0:
        verdict = "No labels entail" if spaces.exact[0] else "No labels were found that entail"
        raise ValueError(f"{verdict} {y!r} at length {length}, so there is nothing to draw.")
    shown = _most_that_fit(codes)
    edges = _edges(codes[:shown])
    shares = None if proba is None else softmax(totals[:shown])
    ax = _draw(edges, codes, kb.labels, shares, ax)
    # With unknown facts, a sequence is listed once for each of their values under which it holds.
    drawn = len(np.unique(codes[:shown], axis=0))
    if shown < len(codes) or shown == _MOST_LISTED:
        count = f"only {drawn:,} of the candidates"
    else:
        count = f"{drawn:,} candidate" + "s" * (drawn > 1) + " found" * (not spaces.exact[0])
    target = "Any target" if y is None else f"Target {_shortened(str(y), _TITLE_LETTERS)}"
    ax.set_title(f"{target}: {count}")
    return ax


def _scores(proba: ArrayLike | None, shape: tuple[int, int]) -> Array:
    """Return log probabilities, none of which rules a label out."""
    chances = np.full(shape, 1 / shape[1]) if proba is None else np.asarray(proba, float)
    if chances.shape != shape:
        raise ValueError(
            f"proba must have the shape {shape}, a row for each position of one example, "
            f"not {chances.shape}."
        )
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError("proba must hold probabilities, from 0 to 1.")
    return np.log(np.maximum(chances, np.finfo(float).tiny))


def _most_that_fit(codes: Array) -> int:
    """Return how many of the first candidates make a diagram that can be read."""
    count = len(codes)
    while _breadth(_edges(codes[:count])) > _MOST_EDGES:
        count = count * 2 // 3
    return count


def _breadth(edges: list[_Edge]) -> int:
    """Return the most edges at any one position."""
    return max(Counter(edge.position for edge in edges).values())


def _edges(codes: Array) -> list[_Edge]:
    """Merge the candidates into a diagram, from the last position to the first."""
    rows = list(map(tuple, codes.tolist()))
    edges, targets = [], [0] * len(rows)
    for position in reversed(range(codes.shape[1])):
        onward = defaultdict(set)
        for row, target in zip(rows, targets, strict=True):
            onward[row[:position]].add((row[position], target))
        nodes: dict[frozenset, int] = {}
        node_of = {p: nodes.setdefault(frozenset(onward[p]), len(nodes)) for p in sorted(onward)}
        sources = [node_of[row[:position]] for row in rows]
        passing = defaultdict(list)
        for number, ends in enumerate(zip(sources, targets, strict=True)):
            passing[ends].append(number)
        edges += [_Edge(position, *ends, np.array(own)) for ends, own in sorted(passing.items())]
        targets = sources
    return edges


def _draw(
    edges: list[_Edge], codes: Array, labels: list[Any], shares: Array | None, ax: Axes | None
) -> Axes:
    length = codes.shape[1]
    sizes = np.ones(length + 1, int)
    for edge in edges:
        sizes[edge.position] = max(sizes[edge.position], edge.source + 1)
    names = [_name(labels, codes[edge.rows, edge.position]) for edge in edges]
    step = 1.0 + 0.12 * max(map(len, names))
    ax = axes(ax, (max(6.0, step * length + 0.4), 1.6 + 0.3 * _breadth(edges)))

    def place(layer: int, node: int) -> Array:
        return np.array([layer, (sizes[layer] - 1) / 2 - node])

    taken: list[Array] = []
    for edge, name in zip(edges, names, strict=True):
        start, end = place(edge.position, edge.source), place(edge.position + 1, edge.target)
        is_best = shares is not None and edge.rows[0] == 0
        colour = _BEST if is_best else _PLAIN
        width = 1.2 if shares is None else 0.6 + 7 * shares[edge.rows].sum()
        ax.plot(*np.transpose([start, end]), color=colour, linewidth=width, zorder=1 + is_best)
        taken.append(_free_place(start, end, taken))
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colour}
        x, height = taken[-1]
        ax.text(x, height, name, ha="center", va="center", fontsize=9, bbox=box, zorder=4)
    nodes = np.array([place(i, node) for i, size in enumerate(sizes) for node in range(size)])
    ax.scatter(nodes[:, 0], nodes[:, 1], s=60, color="#24384d", zorder=3)
    ax.set_xticks(np.arange(length) + 0.5, list(map(str, range(length))))
    ax.set(xlabel="position", yticks=[], ylim=(-sizes.max() / 2, sizes.max() / 2))
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return ax


def _free_place(start: Array, end: Array, taken: list[Array]) -> Array:
    """Return the best place on an edge that is clear of other labels, or else the clearest."""
    places = start + _LABEL_PLACES[:, None] * (end - start)
    gaps = np.abs(places[:, None] - np.reshape(taken, (-1, 2))) / _LABEL_ROOM
    return places[gaps.max(axis=2).min(axis=1, initial=1).argmax()]


def _name(labels: list[Any], codes: Array) -> str:
    """List the labels that share an edge."""
    own = np.unique(codes)
    if len(own) == len(labels) > 2:
        return "any"
    names = [_shortened(str(labels[code]), _LABEL_LETTERS) for code in own]
    return _shortened(", ".join(names), 2 * _LABEL_LETTERS)


def _shortened(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"
