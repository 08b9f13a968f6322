"""Expands a chain of random choices, such as a hidden Markov model, in time linear in its length.

A node is a state of a `sym.Frontier`. Each choice is summed out at the first position that needs
it, so a label leads to several states, each with a weight.
"""

import math
from collections import defaultdict
from collections.abc import Generator, Sequence

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError
from ablkit.spaces import LogWeights

from .._choices import Summation
from .._transitions import Step, Transitions

_WIDEST = 2048
"""With more states at one position, the rules are no chain in this order."""


def expand_chain(
    pool: sym.Pool,
    roots: Sequence[sym.Value],
    order: Sequence[int],
    sums: tuple[LogWeights, Summation],
    max_nodes: float,
) -> Generator[None, None, Transitions]:
    """Build the diagram, pausing after every few nodes. Roots on the same variables share work."""
    arithmetic, last = sums
    groups: dict[int, list[int]] = defaultdict(list)
    for index, root in enumerate(roots):
        groups[getattr(root, "support", 0)].append(index)
    parts: dict[int, tuple[list[Step], list[float]]] = {}
    for indices in groups.values():
        steps, ends = yield from _swept(pool, [roots[i] for i in indices], order, arithmetic)
        max_nodes -= len(indices) * sum(step.width for step in steps)
        if max_nodes < 0:
            raise LimitError("the diagram passed its node limit")
        for rank, index in enumerate(indices):
            parts[index] = steps, (weights := [])
            for rests in ends:
                outcomes = yield from last.steps(rests[rank])
                weights.append(outcomes.get(True, -math.inf))
    return _side_by_side([parts[index] for index in range(len(roots))])


def _swept(
    pool: sym.Pool, roots: list[sym.Value], order: Sequence[int], arithmetic: LogWeights
) -> Generator[None, None, tuple[list[Step], list[list[sym.Value]]]]:
    """Return the steps from one first node, and what remains of the roots at each end."""
    frontier = sym.Frontier(pool, roots, _times(roots, order), len(order))
    states, steps = {0: 0}, []
    for time, position in enumerate(order[:-1]):
        summation, later, edges = Summation(arithmetic, -1), dict[int, int](), []
        for state, node in states.items():
            for label in range(pool.sizes[position]):
                outcomes = yield from summation.steps(
                    frontier.advance(time, state, position, label)
                )
                for child, weight in outcomes.items():
                    edges.append((node, label, later.setdefault(child, len(later)), weight))
            if len(later) > _WIDEST:
                raise LimitError("the compiler's work limit would be passed")
            yield
        steps.append(Step(position, len(states), *map(np.array, zip(*edges, strict=True))))
        states = later
    size, ends = pool.sizes[order[-1]], []
    for state in states:
        ends += [frontier.finish(state, order[-1], label) for label in range(size)]
        yield
    last = Step.of_table(order[-1], np.arange(len(ends)).reshape(-1, size))
    return [*steps, last._replace(log_weights=np.zeros(len(ends)))], ends


def _times(roots: Sequence[sym.Value], order: Sequence[int]) -> dict[int, int]:
    """Return the step of each position, and for each choice the first step that needs it."""
    times = {position: time for time, position in enumerate(order)}
    nodes = sym.nodes_of(roots)
    ready: dict[sym.Expr, int] = {}
    for node in nodes:
        own = [times.get(sym.variable_of(node), -1)] if sym.is_table(node) else []
        ready[node] = max(own + [ready[arg] for arg in node.args if type(arg) is sym.Expr])
    needed: dict[sym.Expr, int] = {}
    end = len(order) - 1
    for node in reversed(nodes):
        time = ready[node] if ready[node] >= 0 else needed.get(node, end)
        for arg in node.args:
            if type(arg) is sym.Expr:
                needed[arg] = min(time, needed.get(arg, end))
        if sym.is_table(node):
            variable = sym.variable_of(node)
            times[variable] = min(time, times.get(variable, end))
    return times


def _side_by_side(parts: list[tuple[list[Step], list[float]]]) -> Transitions:
    """Join diagrams of one order, each with the log weights of its ends."""
    widths = np.array([[*(step.width for step in steps), len(ends)] for steps, ends in parts])
    firsts, joined = widths.cumsum(axis=0) - widths, []
    for time, steps in enumerate(zip(*(steps for steps, _ in parts), strict=True)):
        edges = [
            (
                step.nodes + first[time],
                step.labels,
                step.children + first[time + 1],
                step.log_weights,
            )
            for step, first in zip(steps, firsts, strict=True)
        ]
        columns = map(np.concatenate, zip(*edges, strict=True))
        joined.append(Step(steps[0].position, int(widths[:, time].sum()), *columns))
    return Transitions(firsts[:, 0], joined, np.concatenate([ends for _, ends in parts]))
