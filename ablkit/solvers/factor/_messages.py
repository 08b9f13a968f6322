"""Messages between factors, in log space.

A position's *belief* is its scores plus the messages of its factors. To update a factor, take its
own messages out of the beliefs, sweep its diagram under what is left, and set each message to what
the sweep adds. With `totals[f]` the value of factor `f`'s last sweep, the value of the whole is

    sum(totals) + sum over positions of the log-sum-exp, or maximum, of the beliefs.

On a tree, a pass from the leaves and one back make that and the beliefs exact, with sums or maxima.
With loops and sums it is belief propagation, and the value is Bethe's estimate. With loops and
maxima, a factor hands each of its positions an equal share of its result (MPLP, by Globerson and
Jaakkola), which keeps the value an upper bound on the best score.
"""

import numpy as np
from numpy.typing import NDArray as Array

from ablkit._jit import kernel
from ablkit.spaces._kernels import sweep

from ._layout import Flat

FLOOR = 1e-30
"""With loops, the least probability of a label, so that overconfidence can be taken back."""


@kernel
def exchange(
    flat: Flat,
    maximise: bool,
    is_tree: bool,
    rounds: int,
    tolerance: float,
    beliefs: Array,
    messages: Array,
    totals: Array,
) -> bool:
    """Update the last three arrays until they settle. Returns False if a factor cannot hold."""
    for _ in range(rounds):
        change = 0.0
        for factor in flat.schedule:
            slots = slice(flat.first_slot[factor], flat.first_slot[factor + 1])
            positions, cells, own = flat.positions[slots], flat.cells[slots], messages[slots]
            incoming = _incoming(beliefs, own, positions, cells, maximise)
            edges = slice(flat.first_edge[factor], flat.first_edge[factor + 1])
            graph = flat.source[edges], flat.target[edges], flat.cell[edges], flat.sinks[factor]
            if maximise or is_tree:
                totals[factor], outgoing = through(*graph, incoming, maximise)
            else:
                totals[factor], outgoing = _swept(*graph, incoming)
            if totals[factor] == -np.inf:
                return False
            if maximise and not is_tree:
                outgoing /= len(positions)
            change = max(change, _send(beliefs, own, positions, cells, outgoing - incoming))
        if change <= tolerance:
            break
    return True


@kernel
def _incoming(
    beliefs: Array, messages: Array, positions: Array, cells: Array, maximise: bool
) -> Array:
    """Return each cell's score: what the rest of the network says of its labels."""
    top, mass = np.full(cells.max() + 1, -np.inf), np.zeros(cells.max() + 1)
    for slot, position in enumerate(positions):
        for label, cell in enumerate(cells[slot]):
            if cell >= 0 and beliefs[position, label] > -np.inf:
                score = beliefs[position, label] - messages[slot, label]
                if top[cell] == -np.inf or maximise:
                    mass[cell] = 1.0
                elif score > top[cell]:
                    mass[cell] = 1.0 + mass[cell] * np.exp(top[cell] - score)
                else:
                    mass[cell] += np.exp(score - top[cell])
                top[cell] = max(top[cell], score)
    return top + np.log(mass)


@kernel
def _send(beliefs: Array, messages: Array, positions: Array, cells: Array, new: Array) -> float:
    """Put new messages in the place of the old, and return the largest change in a probability."""
    change = 0.0
    for slot, position in enumerate(positions):
        for label, cell in enumerate(cells[slot]):
            before = beliefs[position, label]
            if before == -np.inf:
                continue
            message = new[cell] if cell >= 0 else -np.inf
            after = beliefs[position, label] = before - messages[slot, label] + message
            messages[slot, label] = message
            if abs(after - before) > change:
                change = max(
                    change, min(1.0, abs(after - before)) * np.exp(min(0.0, max(after, before)))
                )
    return change


@kernel
def _swept(
    source: Array, target: Array, cell: Array, sink: int, scores: Array
) -> tuple[float, Array]:
    """Return the log total and each cell's log marginal, by the diagrams' own quick sweep."""
    value, flow, out = np.full(sink + 1, -np.inf), np.zeros(sink + 1), np.zeros(scores.size)
    weight, ends = np.zeros(source.size), np.array([[0], [sink]])
    sweep(
        source, target, cell, weight, ends, scores, False, value, np.empty(source.size), flow, out
    )
    return value[0], np.log(np.maximum(out, FLOOR))


@kernel
def through(
    source: Array, target: Array, cell: Array, sink: int, scores: Array, maximise: bool
) -> tuple[float, Array]:
    """Return the value of all paths, and of those through each cell less that. None underflows."""
    above, below = np.full(sink + 1, -np.inf), np.full(sink + 1, -np.inf)
    above[0] = below[sink] = 0.0
    for edge in range(source.size - 1, -1, -1):
        reach = scores[cell[edge]] + below[target[edge]]
        if reach > -np.inf:
            below[source[edge]] = _add(below[source[edge]], reach, maximise)
    out = np.full(scores.size, -np.inf)
    for edge in range(source.size):
        reach = above[source[edge]] + scores[cell[edge]]
        if reach + below[target[edge]] > -np.inf:
            above[target[edge]] = _add(above[target[edge]], reach, maximise)
            out[cell[edge]] = _add(
                out[cell[edge]], reach + below[target[edge]] - below[0], maximise
            )
    return below[0], out


@kernel
def _add(first: float, second: float, maximise: bool) -> float:
    return max(first, second) if maximise else np.logaddexp(first, second)


@kernel
def holds(flat: Flat, codes: Array) -> bool:
    """Tell whether every factor accepts one sequence."""
    for factor in range(flat.sinks.size):
        node, slot = 0, flat.first_slot[factor]
        for edge in range(flat.first_edge[factor], flat.first_edge[factor + 1]):
            wanted = flat.source[edge] == node
            if wanted and flat.cell[edge] == flat.cells[slot, codes[flat.positions[slot]]]:
                node, slot = flat.target[edge], slot + 1
        if node != flat.sinks[factor]:
            return False
    return True
