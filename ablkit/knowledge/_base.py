"""The interface between rules and everything else."""

from __future__ import annotations

import copy
import itertools
import math
import threading
import uuid
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, LimitError, UnsupportedError
from ablkit.spaces import AbductionSpace, Observations, Plan
from ablkit.spaces._check import sample_codes
from ablkit.spaces._goal import Case, Context
from ablkit.spaces._planner import Planner

from ._labels import LabelSet
from ._limits import Limits
from ._rules import Rule
from ._targets import Answers, Matcher, as_target

_ROUTES = ("auto", "compile", "tabulate", "search")

# A worker gets a fresh copy of the knowledge base with every task. Copies find their
# compiled work here, by token.
_recent: OrderedDict[str, Planner] = OrderedDict()
_recent_lock = threading.Lock()


class KnowledgeBase(ABC):
    """Rules that map a sequence of labels to the targets that it entails.

    Build one with `load_kb`. A backend subclasses this and writes `solve`.

    Parameters
    ----------
    labels
        The concept labels. A list of lists gives each position its own.
    tolerance
        How far a numeric answer may lie from the target.
    noise
        `noise(answer, target)` gives an answer's log weight, at most 0, in place of a
        match. See `Gaussian` and `Laplace`.
    cost
        If True, the answer is a cost: a sequence weighs `exp(-cost)`, whatever the target.
    unknown
        Facts that are to be abduced: each name with its possible values.
    route
        "auto", or "compile", "tabulate" or "search" to insist on one.
    limits
        How much work each route may do.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()
    """File endings for which `load_kb` picks this backend."""

    query_cost: ClassVar[int] = 1
    """What `solve` costs per sequence, in units of a few microseconds."""

    name: str = "The knowledge base"
    """What messages call the rules."""

    def __init__(
        self,
        labels: Iterable[Any],
        *,
        tolerance: float = 1e-9,
        noise: Callable[[Any, Any], float] | None = None,
        cost: bool = False,
        unknown: Mapping[str, Iterable[Any]] | None = None,
        route: str = "auto",
        limits: Limits | None = None,
    ) -> None:
        if route not in _ROUTES:
            raise ValueError(f"route must be one of {_ROUTES}, not {route!r}.")
        if not tolerance >= 0:
            raise ValueError(f"tolerance must be at least 0, not {tolerance!r}.")
        if cost and noise is not None:
            raise ValueError("Give noise or cost, not both.")
        self._label_set = LabelSet(labels)
        self.matcher = Matcher(tolerance, noise, cost)
        self.route = route
        self.limits = limits or Limits()
        self.unknown = {name: list(values) for name, values in (unknown or {}).items()}
        self.facts: dict[str, Any] = {}
        n_worlds = math.prod(map(len, self.unknown.values()))
        if not 0 < n_worlds <= self.limits.worlds:
            raise LimitError(
                f"The unknown facts have {n_worlds:,} joint values; "
                f"Limits.worlds allows 1 to {self.limits.worlds:,}."
            )
        self._forget()

    # What a backend writes

    @classmethod
    def accepts(cls, source: Any) -> bool:
        """Tell whether `load_kb` should pick this backend when none is named."""
        return isinstance(source, str | Path) and Path(source).suffix.lower() in cls.suffixes

    @abstractmethod
    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Return what each sequence entails in its context.

        That is a tuple of hashable targets, or a dict from targets to probabilities.
        """

    def complete(self, pattern: list[list[Any]], context: Any, target: Any) -> list[list[Any]]:
        """Call the rules with variables, if the backend can, and return the sequences found.

        `pattern` lists the labels that each position may take, the likeliest first; one with
        several is a variable. The sequences are only proposals, which `solve` then checks.
        """
        return []

    def trace(self, pool: sym.Pool, labels: list[sym.Value], context: Any) -> sym.Program:
        """Run the rules on symbolic labels, so that they can be compiled."""
        raise UnsupportedError("this backend has no compiler front end")

    @property
    def rules(self) -> Sequence[Rule]:
        """The clauses, for curricula. Empty if the backend has no such structure."""
        return ()

    @property
    def query_head(self) -> Sequence[str]:
        """The heads of the `rules` that derive the target."""
        return ()

    def proof(self, z: Sequence[Any], target: Any, context: Any = None) -> list[Rule]:
        """Return the rules that fire when `z` entails `target`, if the backend can tell."""
        return []

    @property
    def learnable(self) -> bool:
        """Whether `refit` has parameters to learn."""
        return False

    def refit(
        self, sequences: Sequence[list[Any]], contexts: Sequence[Any], targets: Sequence[Any]
    ) -> Self:
        """Return a knowledge base whose parameters fit these examples."""
        return self

    def dump(self) -> dict[str, Any]:
        """Return the keyword arguments, beyond the shared ones, that rebuild these rules."""
        raise KnowledgeError(f"{type(self).__name__} cannot be saved: it does not define dump().")

    @classmethod
    def restore(cls, options: dict[str, Any], trusts: Callable[[str], bool]) -> Self:
        """Rebuild saved rules from what `dump` and `options` gave.

        The file may be a stranger's. A backend whose rules can act on the world runs them only
        if `trusts(name)`, for a name that its error tells the user to list in `trusted`.
        """
        return cls(**options)

    def digest(self) -> str:
        """Return a text that changes whenever the rules do, and is the same in every process.

        Compiled work and checkpoints are kept only while it stays the same.
        """
        return ""

    def constants(self) -> Iterable[Any]:
        """Return the numbers, strings and tuples that the rules spell out.

        Sequences are made from them to test compiled spaces where random ones seldom land.
        """
        return ()

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that all backends share."""
        own = {"labels": self._label_set.given, "unknown": self.unknown, "route": self.route}
        return own | vars(self.matcher) | {"limits": self.limits}

    # Labels

    @property
    def labels(self) -> list[Any]:
        """Every concept label, in the order of all probability columns."""
        return list(self._label_set.labels)

    def allowed(self, length: int) -> Array:
        """Return a (length, labels) Boolean array of what each position may be."""
        return self._label_set.allowed(length)

    def encode(self, labels: Iterable[Any]) -> list[int]:
        """Return the index of each label."""
        return self._label_set.encode(labels)

    def decode(self, codes: ArrayLike) -> list[Any]:
        """Return the labels at an array of indices, as nested lists."""
        return self._label_set.decode(codes)

    def sample(self, length: int, count: int) -> list[list[Any]]:
        """Return random sequences of labels, the same every time."""
        return self.decode(sample_codes(self.allowed(length), count, np.random.default_rng(0)))

    # Deduction

    def deduce(self, z: Sequence[Any], context: Any = None) -> Any:
        """Return the first or most probable target that `z` entails, or None."""
        return self.deduce_all([self.decode(self.encode(z))], [context])[0]

    def deduce_all(
        self, sequences: Sequence[list[Any]], contexts: Sequence[Any] | None = None
    ) -> list[Any]:
        """Return `deduce` of many sequences of labels, in bulk."""
        if self.unknown:
            raise KnowledgeError(
                f"{self.name} has unknown facts, {list(self.unknown)}. Use kb.assume(...), "
                "or the kb_ of a fitted estimator."
            )
        contexts = [None] * len(sequences) if contexts is None else contexts
        return [
            max(row, key=row.__getitem__)
            if isinstance(row, Mapping) and row
            else next(iter(row), None)
            for row in self._answers(sequences, contexts)
        ]

    def _answers(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Ask the engine or, if that is slow, the checked trace."""
        if self.query_cost == 1 or self.route not in ("auto", "compile") or len(sequences) < 8:
            return self.solve(sequences, contexts)
        pairs = list(zip(sequences, contexts, strict=True))
        cases = [Case(len(z), None if facts is None else Context(facts)) for z, facts in pairs]
        traced = self._planner.evaluate(cases, list(map(self.encode, sequences)))
        return [
            self.solve([z], [facts])[0] if found is None else found
            for (z, facts), found in zip(pairs, traced, strict=True)
        ]

    # Abduction

    def space(self, y: Any, length: int, context: Any = None) -> AbductionSpace:
        """Return the sequences of `length` labels that entail `y`, or any target if None."""
        observed = self.observe([y], [length], [context])
        return AbductionSpace(observed, self.decode, len(self._label_set.labels))

    def observe(
        self, targets: Sequence[Any], lengths: ArrayLike, contexts: Sequence[Any] | None = None
    ) -> Observations:
        """Build the spaces of many targets at once, sharing all that they can."""
        sizes = np.broadcast_to(np.asarray(lengths), len(targets))
        if sizes.dtype.kind not in "iu" or sizes.min() < 1:
            raise ValueError("A length must be a whole number, at least 1.")
        contexts = [None] * len(targets) if contexts is None else contexts
        goals = [self.normalise(as_target(target)) for target in targets]
        return Observations.of(self._planner, goals, sizes.astype(np.int64), contexts)

    def normalise(self, target: Any) -> Any:
        """Return `target` as `solve` would spell it."""
        return target

    @property
    def plans(self) -> dict[int, Plan]:
        """The route taken for each sequence length so far."""
        return dict(sorted(self._planner.plans.items()))

    def describe(self, length: int | None = None, context: Any = None) -> str:
        """Say which route each length takes and why, and how large the diagram is.

        Given a `length`, first build the spaces of a few random sequences' targets.
        """
        if length is not None:
            kb = self.assume(self.worlds[0]) if self.unknown else self
            sequences = self.sample(length, 8)
            answers = kb.solve(sequences, [context] * len(sequences))
            targets = [target for row in answers for target in list(row)[:1]] or [None]
            self.observe(targets, length, [context] * len(targets))
        store = self._planner.store
        lines = [f"{self.name}: {len(self.labels)} labels, {type(self).__name__}"]
        lines += [f"length {n}: {plan.route} ({plan.reason})" for n, plan in self.plans.items()]
        if not self.plans:
            lines.append("no space built yet: fit, or call describe(length=...)")
        if any(plan.route != "search" for plan in self.plans.values()):
            lines.append(f"diagram: {store.n_nodes:,} nodes, {store.n_edges:,} edges")
        return "\n".join(lines)

    # Unknown facts

    @property
    def worlds(self) -> list[dict[str, Any]]:
        """Every joint value of the unknown facts."""
        rows = itertools.product(*self.unknown.values())
        return [dict(zip(self.unknown, row, strict=True)) for row in rows]

    def assume(self, facts: Mapping[str, Any]) -> Self:
        """Return this knowledge base with the given unknown facts settled."""
        if extra := set(facts) - set(self.unknown):
            raise ValueError(
                f"{sorted(extra)} are not among the unknown facts, {list(self.unknown)}."
            )
        unknown = {name: values for name, values in self.unknown.items() if name not in facts}
        return self.variant(facts={**self.facts, **facts}, unknown=unknown)

    # Copies

    def variant(self, **attributes: Any) -> Self:
        """Return a copy with other attributes, and none of the compiled work."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **attributes)
        other._forget()
        return other

    def _forget(self) -> None:
        self._token = uuid.uuid4().hex
        self._work: Planner | None = None
        self._is_copy = False

    @property
    def _planner(self) -> Planner:
        with _recent_lock:
            if self._work is None:
                self._work = _recent.get(self._token) or Planner(self)
                if self._is_copy:
                    _recent[self._token] = self._work
                    _recent.move_to_end(self._token)
                    while len(_recent) > 4:
                        _recent.popitem(last=False)
            return self._work

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_work": None, "_is_copy": True}

    def __sklearn_clone__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        other = copy.copy(self)
        other._work = self._planner
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name}, {len(self.labels)} labels)"
