"""From expressions to diagrams.

The compiler fixes one position at a time. What remains of an expression is simplified
as it is built, so dead remainders vanish and equal ones become one node, across targets
too. The variable order is chosen by racing the candidates on a few roots.

Random choices are summed out into the weights of edges. If that can wait until all positions are
fixed, each sequence is one path. Where the remainders would then be too many, as with a choice
at every position, each choice is summed out as soon as it has acted. A label may then lead to
several nodes, and a sequence weighs the sum of its paths.
"""

import heapq
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError
from ablkit.knowledge import KnowledgeBase, Limits
from ablkit.spaces import EMPTY, LogWeights, Store, offsets_of, spans

from .._choices import Summation, last_summation
from .._transitions import Step, Transitions
from ._chain import expand_chain
from ._equation import expand_equations
from ._ordering import candidate_orders, choices_due

_TRIAL_ROOTS = 4
_EXPRESSIONS_PER_NODE = 2

_TRIAL_SHARE = 1 / 4
"""If the trial roots take more of a cap than this, all the roots would hardly fit in it."""

_SETTLED = 50_000
"""The work on a layer after which the mean cost of its nodes is trusted."""

_LATE_SUMS_FIRST = 100_000
"""The work for which orders that sum all choices out at the end have the race to themselves."""


class TrialLimitError(LimitError):
    """Even the few trial roots passed a limit."""


class _Sums(NamedTuple):
    """What makes weights, and the summation that follows the last position."""

    arithmetic: LogWeights
    last: Summation


def compile_into(
    store: Store,
    pool: sym.Pool,
    values: Sequence[sym.Value],
    kb: KnowledgeBase,
    cap: float,
    given: sym.Value = True,
) -> Array:
    """Compile conditions or log weights, and return their roots in `store`.

    Raises `LimitError` past the knowledge base's limits, or once `cap` steps of work are spent.
    """
    roots = np.full(len(values), EMPTY)
    sums = _Sums(store.arithmetic, last_summation(store.arithmetic, given))
    for indices, diagram in expand(pool, values, range(pool.length), kb.limits, cap, sums):
        roots[indices] = diagram.stored(store, kb.domains(pool.length))
    return roots


def expand(
    pool: sym.Pool,
    roots: Sequence[sym.Value],
    positions: Sequence[int],
    limits: Limits,
    cap: float,
    sums: _Sums | None = None,
) -> Iterator[tuple[list[int], Transitions]]:
    """Yield indices into `roots`, with the diagram of those roots over `positions`."""
    equations: dict[sym.Expr, dict[int, int]] = {}
    general = []
    for index, root in enumerate(roots):
        equation = sym.as_equation(root)
        if equation is None or root.support >> pool.length:
            general.append(index)
        else:
            equations.setdefault(equation[0], {})[index] = equation[1]
    for body, totals in equations.items():
        yield list(totals), expand_equations(body, list(totals.values()), positions, limits.nodes)
    if general:
        sums = sums or _Sums(LogWeights(), last_summation(LogWeights()))
        yield general, _compile(pool, [roots[i] for i in general], positions, limits, cap, sums)


def _compile(
    pool: sym.Pool,
    roots: list[sym.Value],
    positions: Sequence[int],
    limits: Limits,
    cap: float,
    sums: _Sums,
) -> Transitions:
    different = list(dict.fromkeys(root for root in roots if type(root) is sym.Expr))
    few = len(different) <= _TRIAL_ROOTS
    pool.budget = min(limits.work, cap if few else cap * _TRIAL_SHARE)
    patience, expressions = pool.budget - limits.early_work, len(pool)
    sample = roots if few else different[:: len(different) // _TRIAL_ROOTS][:_TRIAL_ROOTS]
    runs = [
        _Run(pool, sample, order, limits.nodes, patience, sums)
        for order in candidate_orders(sample, positions)
    ]
    if any(root.support >> pool.length for root in different):
        early = [replace(run, sums_early=True) for run in runs]
        runs += [run for run in early if any(choices_due(sample, run.order)[:-1])]
        runs += [replace(run, is_chain=True) for run in early if not pool.unordered]
    try:
        winner, trial = _race(runs)
    except LimitError as error:
        raise TrialLimitError(str(error)) from None
    if few:
        return trial
    # Memory goes to the expressions behind the nodes, so a node with many counts for more.
    bulk = (len(pool) - expressions) / (_EXPRESSIONS_PER_NODE * sum(run.expanded for run in runs))
    max_nodes = limits.nodes / max(1.0, bulk)
    if _forecast(trial, len(different)) <= max_nodes:
        pool.budget = min(limits.work + 4 * winner.work * len(different) / _TRIAL_ROOTS, cap)
        patience = -math.inf
    # Otherwise only sharing that the trial did not show can save it, within the trial's budget.
    whole = replace(winner, roots=roots, max_nodes=max_nodes, patience=patience, work=0, expanded=0)
    return _race([whole])[1]


def _race(runs: list[_Run]) -> tuple[_Run, Transitions]:
    """Advance the run that has cost least, until one ends.

    The first gets a head start, and so do chains, which give up early if they are hopeless.
    """

    def cost(index: int) -> float:
        run = runs[index]
        handicap = 1 if index == 0 or run.is_chain else 3
        return run.work * handicap + _LATE_SUMS_FIRST * run.sums_early

    queue = [(cost(index), index, run.steps()) for index, run in enumerate(runs)]
    while True:
        _, index, steps = queue[0]
        run, before = runs[index], runs[index].pool.budget
        try:
            next(steps)
        except StopIteration as done:
            return run, done.value
        except LimitError:
            heapq.heappop(queue)
            if not queue:
                raise
        else:
            run.work += before - run.pool.budget
            heapq.heapreplace(queue, (cost(index), index, steps))


@dataclass
class _Run:
    """The expansion of some roots in one order.

    Once the pool's budget is down to `patience`, a run goes on only while the budget would
    pay for its remaining layers, were they to taper from the present width. So one that
    explodes stops long before the budget is gone, and one that is merely long does not.
    """

    pool: sym.Pool
    roots: list[sym.Value]
    order: Sequence[int]
    max_nodes: float
    patience: float
    sums: _Sums
    sums_early: bool = False
    is_chain: bool = False
    work: float = 0.0
    expanded: int = 0

    def steps(self) -> Generator[None, None, Transitions]:
        """Build the diagram, pausing after every few nodes."""
        if self.is_chain:
            chain = expand_chain(self.pool, self.roots, self.order, self.sums, self.max_nodes)
            return (yield from chain)
        pool, states = self.pool, _States()
        root_ids = np.array([states[root] for root in self.roots])
        steps: list[Step] = []
        due = choices_due(self.roots, self.order)[:-1] if self.sums_early else []
        for depth, position in enumerate(self.order):
            current, states = states.remainders(), _States()
            if self.expanded + len(current) > self.max_nodes:
                raise LimitError("the diagram passed its node limit")
            size = pool.sizes[position]
            layer: list[int] = []
            memo: dict[sym.Expr, Sequence[sym.Value]] = {}
            before, later = self.work, len(self.order) - depth - 1
            for count, state in enumerate(current, 1):
                layer += map(states.__getitem__, sym.cofactors(state, position, size, memo))
                pool.spend(2 + size // 16)
                self.expanded += 1
                if count % 4 == 1:
                    yield
                    if self.work - before > _SETTLED:
                        rate = (self.work - before) / count
                        width = len(current) * min(1.0, len(states) / count)
                        self._check(rate * (len(current) - count), rate * width * later / 2)
            steps.append(Step.of_table(position, np.array(layer, np.int32).reshape(-1, size)))
            if depth < len(due) and due[depth]:
                steps[-1], states = yield from self._summed(steps[-1], states, due[depth])
        weights = []
        for state in states.remainders():
            outcomes = yield from self.sums.last.steps(state)
            weights.append(outcomes.get(True, -math.inf))
        return Transitions(root_ids, steps, np.array(weights))

    def _summed(
        self, step: Step, states: _States, choices: int
    ) -> Generator[None, None, tuple[Step, _States]]:
        """Sum choices out of the states that a step leads to, with an edge for each outcome."""
        summation, later = Summation(self.sums.arithmetic, choices), _States()
        children, weights, sizes = [], list[float](), []
        for state in states.remainders():
            outcomes = yield from summation.steps(state)
            children += [later[rest] for rest in outcomes]
            weights += outcomes.values()
            sizes.append(len(outcomes))
        copies = np.array(sizes, np.int64)[step.children]
        self.pool.spend(int(copies.sum()) // 4)
        picks = spans(offsets_of(sizes)[step.children], copies)
        edges = step.nodes.repeat(copies), step.labels.repeat(copies)
        ends = np.array(children, np.int32)[picks], np.array(weights)[picks]
        return Step(step.position, step.width, *edges, *ends), later

    def _check(self, this_layer: float, later_layers: float) -> None:
        left = self.pool.budget - this_layer
        if left < self.patience and left < later_layers:
            raise LimitError("the compiler's work limit would be passed")


class _States(dict):
    """Numbers remainders as they appear, and dead ones -1.

    A remainder is a condition or a log weight, so True and 1.0 never meet.
    """

    def __missing__(self, state: sym.Value) -> int:
        if state is False or state == -math.inf:
            return -1
        self[state] = len(self)
        return len(self) - 1

    def remainders(self) -> list[sym.Value]:
        return list(self)


def _forecast(trial: Transitions, n_roots: int) -> float:
    """Return the nodes of `n_roots` roots, if each adds as many as a trial root has to itself."""
    marks: Array = np.zeros(trial.steps[0].width, np.int64)
    marks[trial.roots] = 1 << np.arange(len(trial.roots))
    n_nodes = unshared = 0
    for step in trial.steps:
        n_nodes += step.width
        unshared += int(np.count_nonzero(marks & (marks - 1) == 0))
        below = np.zeros(step.children.max(initial=-1) + 1, np.int64)
        np.bitwise_or.at(below, step.children, marks[step.nodes])
        marks = below
    return n_nodes + unshared * (n_roots / len(trial.roots) - 1)
