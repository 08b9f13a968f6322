"""Chooses the solver for each sequence length, and remembers what was solved."""

import functools
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit.exceptions import LimitError
from ablkit.extension import registry
from ablkit.knowledge import Answers, KnowledgeBase, Lineage, as_target, planner_of, typed
from ablkit.spaces import Catalogue, Circuit, Diagram, Observations, Space, Store

from ._engine import Engine
from ._goal import Case, Context, Goal
from ._likeliest import likeliest
from ._solver import DeclinedError, DisagreementError, Solver
from .compile import Tracer

_WITNESS_CALLS, _WITNESSES_EACH = 4096, 128
"""Sequences that are put to the engine before targets are called impossible: in all, and each."""

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Plan:
    """How the spaces of one sequence length were last answered.

    Attributes
    ----------
    route
        The name of the solver.
    reason
        Why, in words.
    exact
        Whether all the spaces are exact.
    error
        The share of test sequences on which they were wrong, if that was measured.
    declined
        The `DeclinedError` of each route that was tried first.
    """

    route: str
    reason: str
    exact: bool = True
    error: float | None = None
    declined: Mapping[str, DeclinedError] = field(default_factory=dict)


class Routes:
    """The solvers of one sequence length, and the spaces that they have given."""

    def __init__(self, engine: Engine) -> None:
        self.engine, kb = engine, engine.kb
        classes = {**registry().entries["solver"], **kb.solvers}
        names = classes if kb.route == "auto" else [kb.route]
        self._solvers: dict[str, Solver] = {name: classes[name](engine) for name in names}
        self._discredited: dict[str, DeclinedError] = {}
        self.spaces: dict[tuple[Case, Hashable], Space] = {}
        self.plan: Plan | None = None

    def solve(self, goals: list[Goal]) -> list[Space]:
        """Return the space of each goal, and build those that are new."""
        keys = [(case, typed(target)) for case, target in goals]
        new = {key: goal for key, goal in zip(keys, goals, strict=True) if key not in self.spaces}
        if new:
            self.spaces.update(zip(new, self._choose(list(new.values())), strict=True))
        return [self.spaces[key] for key in keys]

    def discredit(self, codes: Array) -> None:
        """Drop the last route and all spaces: one lacks a sequence that the engine accepts."""
        assert self.plan is not None
        labels = self.engine.kb.decode(codes)
        self._discredited[self.plan.route] = DisagreementError(
            f"the route {self.plan.route} and the engine disagree on {labels}"
        )
        self.spaces.clear()

    def _choose(self, goals: list[Goal]) -> Sequence[Space]:
        declined = dict(self._discredited)
        for name in self._ranked(goals):
            solver = self._solvers[name]
            if name in declined:
                continue
            if self.engine.store.circuit is not None and not solver.learns:
                if self.engine.kb.route == name or not declined:
                    declined[name] = DeclinedError("only tabulate and compile can weigh them")
                continue
            try:
                spaces = solver.solve(goals)
            except DeclinedError as error:
                declined[name] = error.with_traceback(None)
                continue
            reasons = dict.fromkeys([*map(str, declined.values()), solver.remark])
            reason = "; ".join(filter(None, reasons))
            if not reason and self.plan is not None and self.plan.route == name:
                reason, declined = self.plan.reason, dict(self.plan.declined)
            exact = all(space.exact for space in spaces)
            self.plan = Plan(name, reason or "it was asked for", exact, solver.error, declined)
            return spaces
        raise LimitError(self._refusal(declined))

    def _refusal(self, declined: dict[str, DeclinedError]) -> str:
        kb = self.engine.kb
        if self.engine.store.circuit is None:
            name, last = declined.popitem()
            return f"{kb.name} cannot be {self._solvers[name].participle}: {last}."
        learned = "learned probabilities"
        if kb.draws_facts:
            learned = f"unknown facts with over {kb.limits.worlds:,} joint values (Limits.worlds)"
        reasons = (f"{self._solvers[name].participle} ({why})" for name, why in declined.items())
        return (
            f"{kb.name} has {learned}, and at length {self.engine.length} it cannot be "
            f"{' or '.join(reasons)}."
        )

    def _ranked(self, goals: list[Goal]) -> Iterator[str]:
        """Yield the backend's own solvers, then the others by rank."""
        kb = self.engine.kb
        if kb.route != "auto":
            yield kb.route
            return
        yield from kb.solvers
        waiting = [name for name in self._solvers if name not in kb.solvers]
        # A rank may depend on what an earlier solver found out, so it is asked for anew.
        while waiting:
            ranks = {name: self._solvers[name].rank(goals) for name in waiting}
            waiting = [
                name for _, name in sorted((r, n) for n, r in ranks.items() if r is not None)
            ]
            yield waiting.pop(0)


class Planner:
    """All that has been worked out for one knowledge base and its copies."""

    def __init__(self, kb: KnowledgeBase, signature: Any) -> None:
        circuit = None
        if learned := kb.open_distributions:
            # What is built holds for all values, so it is checked at some that hide nothing.
            rng, circuit = np.random.default_rng(0), Circuit(learned)
            kb = kb.reweighed({n: 1 + rng.random(len(d.outcomes)) for n, d in learned.items()})
        self._kb, self.signature = kb, signature
        self._worlds = [kb.assume(facts) for facts in kb.worlds] if kb.unknown else [kb]
        self._routes: dict[int, Routes] = {}
        self.store = Store(len(kb.labels), circuit)

    @property
    def plans(self) -> dict[int, Plan]:
        """The plan of each length so far."""
        return {length: r.plan for length, r in sorted(self._routes.items()) if r.plan is not None}

    def observe(
        self,
        kb: KnowledgeBase,
        targets: Sequence[Any],
        lengths: ArrayLike,
        contexts: Sequence[Any] | None = None,
        perceive: Callable[[Array], Array] | None = None,
        memory: dict[Hashable, Any] | None = None,
    ) -> Observations:
        """Do what `KnowledgeBase.observe` says.

        A caller that observes batch after batch passes one `memory`, and then nothing is dropped.
        """
        sizes = _checked_lengths(lengths, len(targets))
        contexts = [None] * len(targets) if contexts is None else contexts
        goals, index = _distinct_goals(kb, targets, sizes.tolist(), contexts)
        with _lock:
            if memory is None:
                self._make_room()
            spaces = self._solve(goals)
            while perceive is not None and self._refute(goals, index, spaces, perceive):
                spaces = self._solve(goals)
            caveat = self._caveat(goals, spaces)
        distinct, numbers = _numbered([space for row in spaces for space in row])
        return Observations(
            kb,
            sizes,
            np.fromiter((goal.target for goal in goals), object, len(goals))[index],
            np.fromiter(contexts, object, len(contexts)),
            Catalogue(distinct, {} if memory is None else memory).under(kb),
            numbers.reshape(len(goals), -1)[index],
            caveat,
        )

    def answers(
        self, kb: KnowledgeBase, sequences: Sequence[list[Any]], contexts: Sequence[Any]
    ) -> list[Answers]:
        """Ask the engine or, if that is slow, the checked trace."""
        traced: dict[int, Any] = {}
        if kb.query_cost > 1 and kb.route in ("auto", "compile") and len(sequences) >= 8:
            with _lock:
                for length, members in _by_length(kb.width * len(z) for z in sequences).items():
                    tracer = self._at(length).engine.shared(Tracer)
                    cases = [_case(length, contexts[i]) for i in members]
                    codes = np.array([kb.encode(sequences[i], range(length)) for i in members])
                    traced.update(zip(members, tracer.answers(kb, cases, codes), strict=True))
        rest = [i for i in range(len(sequences)) if traced.get(i) is None]
        asked = kb.solve([sequences[i] for i in rest], [contexts[i] for i in rest])
        traced.update(zip(rest, asked, strict=True))
        return [traced[i] for i in range(len(sequences))]

    def describe(self) -> str:
        """Say which route each length takes and why, and how large the diagram is."""
        kb, store = self._kb, self.store
        lines = [f"{kb.name}: {len(kb.labels)} labels, {type(kb).__name__}"]
        lines += [f"length {n}: {plan.route} ({plan.reason})" for n, plan in self.plans.items()]
        if not self.plans:
            advice = " under these facts:" if kb.facts else ": fit, or"
            lines.append(f"no space built yet{advice} call describe(length=...)")
        if store.n_edges:
            lines.append(f"diagram: {store.n_nodes:,} nodes, {store.n_edges:,} edges")
        return "\n".join(lines)

    def _at(self, length: int) -> Routes:
        if length not in self._routes:
            self._routes[length] = Routes(Engine(self._kb, self._worlds, length, self.store))
        return self._routes[length]

    def _solve(self, goals: list[Goal]) -> list[list[Space]]:
        """Return the space of each goal in each world."""
        n_worlds, spaces = len(self._worlds), {}
        for length, members in _by_length(goal.case.length for goal in goals).items():
            own = [goals[i] for i in members]
            others = [Goal(c._replace(world=w), y) for w in range(1, n_worlds) for c, y in own]
            solved = self._at(length).solve(own + others)
            spaces.update({i: solved[rank :: len(own)] for rank, i in enumerate(members)})
        return [spaces[i] for i in range(len(goals))]

    def _refute(
        self,
        goals: list[Goal],
        index: Array,
        spaces: list[list[Space]],
        perceive: Callable[[Array], Array],
    ) -> bool:
        """Look among the model's likeliest sequences for one that an empty space should hold."""
        empty = np.array([all(space.is_empty for space in row) for row in spaces])
        calls = max(1, _WITNESS_CALLS // self._kb.query_cost)
        examples = np.flatnonzero(empty[index])[:calls]
        if not len(examples):
            return False
        suspects = [goals[number] for number in index[examples]]
        stops = np.cumsum([goal.case.length for goal in suspects])
        for goal, scores in zip(suspects, np.split(perceive(examples), stops[:-1]), strict=True):
            routes = self._at(goal.case.length)
            scores = np.where(self._kb.allowed(goal.case.length), scores, -np.inf)
            codes = likeliest(scores, min(_WITNESSES_EACH, calls // len(examples)))[0]
            entail = routes.engine.log_weights(goal, codes) > -np.inf
            if entail.any():
                routes.discredit(codes[entail][0])
                return True
        return False

    def _caveat(self, goals: list[Goal], spaces: list[list[Space]]) -> str | None:
        for goal, row in zip(goals, spaces, strict=True):
            if not row[0].exact:
                kb, plan = self._kb, self.plans[goal.case.length]
                where = f" ({kb.place})" if kb.place else ""
                return (
                    f"At length {goal.case.length}, {kb.name}{where} takes the route "
                    f"{plan.route!r}, which is not exact: {plan.reason}."
                )
        return None

    def _make_room(self) -> None:
        """Start a new store once this one has outgrown the limit. Its users keep it alive."""
        n_spaces = sum(len(routes.spaces) for routes in self._routes.values())
        if max(self.store.n_nodes, n_spaces) > self._kb.limits.nodes:
            self.store = Store(self.store.n_labels, self.store.circuit)
            for routes in self._routes.values():
                routes.engine.store = self.store
                routes.spaces.clear()


_planners: weakref.WeakKeyDictionary[Lineage, Planner] = weakref.WeakKeyDictionary()


@planner_of.register
def _planner_of(kb: KnowledgeBase) -> Planner:
    """Return the planner of a lineage, and a new one whenever the rules have changed."""
    signature = kb.digest(), kb.route, kb.limits, kb.matcher, kb.n_jobs
    with _lock:
        if kb.lineage not in _planners or _planners[kb.lineage].signature != signature:
            # A variant has a lineage of its own, so the planner does not keep this one alive.
            _planners[kb.lineage] = Planner(kb.variant(), signature)
        return _planners[kb.lineage]


def _checked_lengths(lengths: ArrayLike, count: int) -> Array:
    if count == 0:
        raise ValueError("There must be at least one target.")
    sizes = np.broadcast_to(np.asarray(lengths), count)
    if sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ValueError("A length must be a whole number, at least 1.")
    return sizes.astype(np.int64)


def _case(length: int, context: Any) -> Case:
    return Case(length, None if context is None else Context(context))


def _distinct_goals(
    kb: KnowledgeBase, targets: Sequence[Any], lengths: list[int], contexts: Sequence[Any]
) -> tuple[list[Goal], Array]:
    """Return the distinct goals, and the number of each example's."""
    numbers: dict[Hashable, int] = {}
    goals: list[Goal] = []
    index: list[int] = []
    without_context = functools.cache(_case)
    values = as_target(targets if hasattr(targets, "dtype") else list(targets))
    for value, length, context in zip(values, lengths, contexts, strict=True):
        case = without_context(length, None) if context is None else _case(length, context)
        number = numbers.setdefault((case, typed(value)), len(numbers))
        if number == len(goals):
            if value != value:
                raise ValueError(f"Target {len(index)} is NaN. None means that there is no target.")
            goals.append(Goal(case, kb.normalise(value)))
        index.append(number)
    return goals, np.array(index)


def _numbered(spaces: list[Space]) -> tuple[list[Space], Array]:
    """Return the distinct spaces, and the number of each. Diagrams with one root are one."""
    keys = [(s.store, s.root) if type(s) is Diagram else id(s) for s in spaces]
    distinct = dict(zip(keys, spaces, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    return list(distinct.values()), np.array([numbers[key] for key in keys])


def _by_length(lengths: Iterator[int]) -> dict[int, list[int]]:
    members = defaultdict(list)
    for number, length in enumerate(lengths):
        members[length].append(number)
    return dict(sorted(members.items()))
