"""The interface between rules and everything else."""

import functools
import itertools
import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, UnsupportedError
from ablkit.extension import registry

from ._distributions import Distribution
from ._domains import Domains, random_codes
from ._limits import Limits
from ._rules import Rule
from ._targets import Answers, Matcher, plain


class Lineage:
    """What a knowledge base shares with its copies, so that work done for one serves all.

    A worker gets a fresh copy with every task. The last few lineages that a process has
    unpickled stay alive in it, and so does their work.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = name or uuid.uuid4().hex

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._name,)


@functools.lru_cache(maxsize=4)
def _received(name: str) -> Lineage:
    return Lineage(name)


@functools.singledispatch
def planner_of(kb: Any) -> Any:
    """Return what answers the spaces of `kb`. The solvers, a layer above, register it."""
    raise TypeError(f"{kb!r} is not a knowledge base. Make one with load_kb.")


class KnowledgeBase(ABC):
    """Rules that map a sequence of labels to the targets that it entails.

    Build one with `load_kb`. A backend subclasses this and writes `solve`.

    Parameters
    ----------
    labels
        The concept labels. A list of lists gives each position its own. A dict gives each
        instance named attributes, and the rules then get a list of dicts.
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
        "auto", or the name of a solver to insist on: "tabulate", "compile", "factor", "infer",
        "search" or a plugin's.
    limits
        How much work each route may do.
    n_jobs
        The processes, as joblib counts them, over which a search or a table spreads its calls.
    """

    suffixes: ClassVar[tuple[str, ...]] = ()
    """File endings for which `load_kb` picks this backend."""

    query_cost: ClassVar[int] = 1
    """What `solve` costs per sequence, in units of a few microseconds."""

    takes_symbolic_context: ClassVar[bool] = False
    """Whether `trace` follows symbolic values in a context, so that one trace can serve many."""

    solvers: ClassVar[Mapping[str, type]] = {}
    """The backend's own subclasses of `Solver`, by name. They are tried before all others."""

    name: str = "The knowledge base"
    """What messages call the rules."""

    distributions: Mapping[str, Distribution] = {}
    """What the named random choices of the rules draw from. A backend declares them."""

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
        n_jobs: int | None = None,
    ) -> None:
        routes = ["auto", *self.solvers, *registry().entries["solver"]]
        if route not in routes:
            raise ValueError(f"route must be one of {routes}, not {route!r}.")
        if not tolerance >= 0:
            raise ValueError(f"tolerance must be at least 0, not {tolerance!r}.")
        if cost and noise is not None:
            raise ValueError("Give noise or cost, not both.")
        self._domains = Domains(labels)
        self.matcher = Matcher(tolerance, noise, cost)
        self.route = route
        self.limits = limits or Limits()
        self.n_jobs = n_jobs
        self.unknown = {name: list(values) for name, values in (unknown or {}).items()}
        self.facts: dict[str, Any] = {}
        for name, values in self.unknown.items():
            if not values:
                raise ValueError(f"The unknown fact {name!r} has no possible values.")
        self.lineage = Lineage()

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

    def ground(self, z: list[Any], context: Any) -> sym.Program:
        """Return the answers for one sequence, as conditions on the random choices.

        The route "tabulate" asks for it in place of `solve`, if there are `distributions`.
        """
        pool = sym.Pool(0, len(self.labels))
        pool.budget = self.limits.early_work
        return self.trace(pool, z, context)

    @property
    def rules(self) -> Sequence[Rule]:
        """The clauses, for curricula. Empty if the backend has no such structure."""
        return ()

    @property
    def query_head(self) -> Sequence[str]:
        """The heads of the `rules` that derive the target."""
        return ()

    @property
    def place(self) -> str:
        """The file and line at which the rules begin, if the backend can tell."""
        return next((rule.place for rule in self.rules if rule.head in self.query_head), "")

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
        jobs = {} if self.n_jobs is None else {"n_jobs": self.n_jobs}
        own = {"labels": self._domains.given, "unknown": self.unknown, "route": self.route}
        return own | vars(self.matcher) | {"limits": self.limits} | jobs

    # Labels

    @property
    def labels(self) -> list[Any]:
        """Every concept label, in the order of all probability columns."""
        return list(self._domains.labels)

    @property
    def attributes(self) -> dict[str, list[Any]] | None:
        """The labels of each named attribute, if instances have those."""
        return self._domains.attributes

    @property
    def width(self) -> int:
        """The positions that an instance takes: one for each attribute, or else one."""
        return self._domains.width

    def domains(self, length: int) -> list[Array]:
        """Return for each position the indices of the labels that it may take."""
        return self._domains.at(length)

    def allowed(self, length: int) -> Array:
        """Return a (length, labels) Boolean array of what each position may be."""
        return self._domains.allowed(length)

    def encode(self, labels: Iterable[Any], positions: Iterable[int] | None = None) -> list[int]:
        """Return the index of each label.

        Where labels compare equal, as 1 and True do, their `positions` tell which is meant.
        A dict of attributes gives an index for each.
        """
        places = itertools.repeat(None) if positions is None else positions
        return list(map(self._domains.column, map(plain, self._domains.flattened(labels)), places))

    def decode(self, codes: ArrayLike) -> list[Any]:
        """Return the labels at an array of indices, as nested lists."""
        return self._domains.decode(codes)

    def sequences(self, codes: ArrayLike) -> list[list[Any]]:
        """Return rows of label indices as the rules take them."""
        rows = self.decode(codes)
        return rows if self.attributes is None else list(map(self.grouped, rows))

    def grouped(self, labels: list[Any]) -> list[Any]:
        """Return each position's label as the rules take them: with attributes, in dicts."""
        return self._domains.grouped(labels)

    def sample(self, length: int, count: int) -> list[list[Any]]:
        """Return random sequences of `length` instances, the same every time."""
        domains = self.domains(length * self.width)
        return self.sequences(random_codes(domains, count, np.random.default_rng(0)))

    # Deduction

    def deduce(self, z: Sequence[Any], context: Any = None) -> Any:
        """Return the first or most probable target that `z` entails, or None."""
        return self.deduce_all(self.sequences([self.encode(z, itertools.count())]), [context])[0]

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
        return list(map(_likeliest, planner_of(self).answers(self, sequences, contexts)))

    def normalise(self, target: Any) -> Any:
        """Return `target` as `solve` would spell it."""
        return target

    # Abduction, which is the solvers' work

    def space(self, y: Any, length: int, context: Any = None) -> Any:
        """Return the `AbductionSpace` of `length` instances under `y`, or any target if None."""
        return self.observe([y], [length * self.width], [context]).space(0)

    def observe(
        self,
        targets: Sequence[Any],
        lengths: ArrayLike,
        contexts: Sequence[Any] | None = None,
        perceive: Callable[[Array], Array] | None = None,
    ) -> Any:
        """Return `Observations`: the spaces of many targets, built at once to share what they can.

        `lengths` count positions, of which an instance takes `width`.
        `perceive(examples)` gives a model's stacked log probabilities. With it, the model's
        likeliest sequences are put to the engine before a target is called impossible.
        """
        return planner_of(self).observe(self, targets, lengths, contexts, perceive)

    @property
    def plans(self) -> dict[int, Any]:
        """The `Plan` of each sequence length so far: its route, and the reason."""
        return dict(sorted(planner_of(self).plans.items()))

    def describe(self, length: int | None = None, context: Any = None) -> str:
        """Say which route each length takes and why, how large the diagram is, and what is learned.

        Given a `length`, first build the spaces of a few random sequences' targets.
        """
        if length is not None:
            kb = self.assume(self.worlds[0]) if self.unknown else self
            sequences = self.sample(length, 8)
            answers = kb.solve(sequences, [context] * len(sequences))
            targets = [target for row in answers for target in list(row)[:1]] or [None]
            self.observe(targets, length * self.width, [context] * len(targets))
        return "\n".join([planner_of(self).describe(), *self._learned_lines()])

    def _learned_lines(self) -> Iterator[str]:
        for name, value in self.params.items():
            yield f"{name} = {value:.4g}" if type(value) is float else f"{name} = {value!r}"
        for name, value in self.facts.items():
            belief = self.distributions.get(name)
            is_mode = belief is not None and plain(belief.outcomes[belief.mode]) == plain(value)
            chance = f" (probability {max(belief.probabilities):.2f})" if belief and is_mode else ""
            yield f"{name} = {value!r}{chance}"

    # Learned probabilities

    @property
    def params(self) -> dict[str, Any]:
        """The learned numbers by name: here, the probability of each named outcome."""
        return {
            outcome: chance
            for name, each in self.distributions.items()
            if name not in self.facts and name not in self.unknown
            for outcome, chance in zip(each.outcomes, each.probabilities, strict=True)
            if outcome is not None
        }

    @property
    def open_distributions(self) -> dict[str, Distribution]:
        """Those that weigh the spaces: the backend's, and those of facts that are drawn."""
        own = self.distributions
        facts = self.unknown if self.draws_facts else {}
        drawn = {name: own.get(name) or Distribution.uniform(facts[name]) for name in facts}
        return drawn | {n: own[n] for n in own if n not in self.facts and n not in self.unknown}

    def reweighed(self, weights: Mapping[str, Iterable[float]]) -> Self:
        """Return a copy with the named distributions in proportion to weights.

        It shares all compiled work.
        """
        known = self.open_distributions
        if extra := weights.keys() - known.keys():
            raise ValueError(f"{sorted(extra)} are not among the distributions, {list(known)}.")
        new = {name: known[name].proportional_to(own) for name, own in weights.items()}
        other = self.variant(distributions={**self.distributions, **new})
        other.lineage = self.lineage
        return other

    # Unknown facts

    @property
    def draws_facts(self) -> bool:
        """Whether the unknown facts have too many joint values to list.

        Each then has a distribution, from which every example draws values of its own.
        """
        return math.prod(map(len, self.unknown.values())) > self.limits.worlds

    def drawn_facts(self, pool: sym.Pool) -> dict[str, sym.Value]:
        """Return for `trace` the symbolic value of each unknown fact, if they are drawn."""
        if Distribution not in pool.memo:
            pool.memo[Distribution] = {
                name: sym.fact(pool, name, self.unknown[name], belief.probabilities)
                for name, belief in self.open_distributions.items()
                if name in self.unknown
            }
        return pool.memo[Distribution]

    @property
    def worlds(self) -> list[dict[str, Any]]:
        """Every joint value of the unknown facts or, if they are drawn, only the likeliest."""
        if self.draws_facts:
            beliefs = self.open_distributions
            return [{name: values[beliefs[name].mode] for name, values in self.unknown.items()}]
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
        vars(other).update(vars(self), lineage=Lineage(), **attributes)
        return other

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __sklearn_clone__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        other = self.variant()
        other.lineage = self.lineage
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name}, {len(self.labels)} labels)"


def _likeliest(answers: Answers) -> Any:
    if isinstance(answers, Mapping):
        return max(answers, key=answers.__getitem__, default=None)
    return next(iter(answers), None)
