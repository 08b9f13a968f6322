"""The candidates for one target, drawn as a diagram in which each is a path.

Candidates are listed through the protocol that every route serves. Prefixes with the same
continuations then become one node, which gives the smallest diagram that reads left to right.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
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
_LABEL_PLACES = 0.5 + np.outer(np.arange(0, 0.34, 0.03), [-1, 1]).ravel()
"""Where along its edge a label may stand, the best first."""

_LABEL_ROOM = np.array([0.2, 0.3])
"""The width and height that a label needs, in positions and rows of nodes."""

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
    proba: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the label sequences that entail `y`. Each path from left to right spells one.

    It takes any backend and route. A diagram that is too large to read is cut down to the
    likeliest candidates, and the title says so.

    Parameters
    ----------
    kb, y, length, context
        As in `KnowledgeBase.space`. At most 24 positions are drawn, of which an instance takes
        one for each attribute.
    proba
        A model's (length, labels) probabilities for one example, or a dict of those by attribute.
        With them, the best path is orange, and an edge is as wide as its share of the posterior
        of the drawn paths.
    """
    positions = length * kb.width
    if not 0 < positions <= _MOST_POSITIONS:
        raise ValueError(
            f"A drawn diagram has 1 to {_MOST_POSITIONS} positions, not {positions}. "
            "kb.space(y, length).top_k(...) lists the candidates of any length."
        )
    if isinstance(proba, Mapping):
        proba = np.hstack([proba[name] for name in kb.attributes or ()])
    scores = _scores(proba, (length, len(kb.labels))).repeat(kb.width, axis=0)
    spaces = kb.observe([y], [positions], [context]).spaces(scores, wanted=_MOST_LISTED)
    codes, totals = spaces.top_k(scores, _MOST_LISTED)
    found = totals[:, 0] > -np.inf
    codes, totals = codes[found], totals[found, 0]
    if len(codes) == 0:
        verdict = "No labels entail" if spaces.exact[0] else "No labels were found that entail"
        raise ValueError(f"{verdict} {y!r} at length {length}, so there is nothing to draw.")
    shown = _most_that_fit(codes)
    edges = _edges(codes[:shown])
    shares = None if proba is None else softmax(totals[:shown])
    ax = _draw(edges, codes, kb, shares, ax)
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
    edges: list[_Edge], codes: Array, kb: KnowledgeBase, shares: Array | None, ax: Axes | None
) -> Axes:
    length = codes.shape[1]
    sizes = np.ones(length + 1, int)
    for edge in edges:
        sizes[edge.position] = max(sizes[edge.position], edge.source + 1)
    names = [_name(kb, edge.position, codes[edge.rows, edge.position]) for edge in edges]
    step = 1.0 + 0.12 * max(map(len, names))
    ax = axes(ax, (max(6.0, step * length + 0.4), 1.5 + 0.26 * _breadth(edges)))

    def place(layer: int, node: int) -> Array:
        return np.array([layer, (sizes[layer] - 1) / 2 - node])

    lines = np.array(
        [[place(e.position, e.source), place(e.position + 1, e.target)] for e in edges]
    )
    for edge, line, name, (x, y) in zip(edges, lines, names, _label_places(lines), strict=True):
        is_best = shares is not None and edge.rows[0] == 0
        colour = _BEST if is_best else _PLAIN
        width = 1.2 if shares is None else 0.6 + 7 * shares[edge.rows].sum()
        ax.plot(*line.T, color=colour, linewidth=width, zorder=1 + is_best)
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": colour}
        ax.text(x, y, name, ha="center", va="center", fontsize=9, bbox=box, zorder=4)
    nodes = np.array([place(i, node) for i, size in enumerate(sizes) for node in range(size)])
    ax.scatter(nodes[:, 0], nodes[:, 1], s=60, color="#24384d", zorder=3)
    ticks = itertools.product(map(str, range(length // kb.width)), kb.attributes or [""])
    ax.set_xticks(np.arange(length) + 0.5, [" ".join(tick).strip() for tick in ticks])
    ax.set_xlabel("instance" if kb.attributes else "position")
    ax.set(yticks=[], ylim=(0.3 - sizes.max() / 2, sizes.max() / 2 - 0.3))
    ax.tick_params(length=0)
    ax.set_frame_on(False)
    return ax


def _label_places(lines: Array) -> list[Array]:
    """Return a point on each (start, end) line that is clear of other lines and labels."""
    points = lines[:, None, 0] + _LABEL_PLACES[:, None] * np.diff(lines, axis=1)
    chosen: list[Array] = []
    for number, own in enumerate(points):
        beside = (lines[:, 0, 0] == lines[number, 0, 0]) & (np.arange(len(lines)) != number)
        to_lines = np.abs(points[beside, :, 1] - own[:, 1]) / _LABEL_ROOM[1]
        to_labels = (np.abs(np.reshape(chosen, (-1, 1, 2)) - own) / _LABEL_ROOM).max(axis=2)
        chosen.append(own[np.vstack([to_lines, to_labels]).min(axis=0, initial=1).argmax()])
    return chosen


def _name(kb: KnowledgeBase, position: int, codes: Array) -> str:
    """List the labels that share an edge."""
    own = np.unique(codes)
    if len(own) == len(kb.domains(position + 1)[position]) > 2:
        return "any"
    names = [_shortened(str(label), _LABEL_LETTERS) for label in kb.decode(own)]
    return _shortened(", ".join(names), 2 * _LABEL_LETTERS)


def _shortened(text: str, letters: int) -> str:
    return text if len(text) <= letters else text[: letters - 1] + "…"
