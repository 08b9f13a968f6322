"""What the backends for logic programs share."""

import contextlib
import difflib
import hashlib
import math
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, LimitError, UnsupportedError
from ablkit.knowledge import KnowledgeBase, Rule, plain

from ._builtins import MODELS
from ._database import Clause, Database, Functor
from ._interpreter import Interpreter, Outcome, Perceive
from ._sources import Sources
from ._terms import (
    NIL,
    Struct,
    Term,
    Var,
    arguments,
    from_term,
    functor,
    make_list,
    split_list,
    to_term,
)
from ._view import called, indicator, view

# The share of `Limits.work` for following one sequence, to find a proof or the place of an error.
_FOLLOWING_SHARE = 40
_INTERNAL = {("$opaque", 1), ("$choice", 4), ("$perceived", 3), ("$qualified", 3)}


class LogicKB(KnowledgeBase):
    """A rule file that defines `Query(Labels, Target)` or `Query(Labels, Context, Target)`.

    Parameters
    ----------
    source
        The file's path, or a dict from file names to their text, the main file first.
        The text is kept, so the files are not needed again.
    labels, **options
        As for `KnowledgeBase`. An unknown fact is named by all but its last argument:
        `unknown={"op(0, 1)": [0, 1]}` is one of `op(0, 1, 0)` and `op(0, 1, 1)`.
    query
        The name of the predicate.
    """

    _trusted = True

    def __init__(
        self,
        source: str | os.PathLike[str] | Mapping[str, str],
        labels: Iterable[Any] | None = None,
        *,
        query: str = "logic_forward",
        **options: Any,
    ) -> None:
        self.query = query
        if isinstance(source, Mapping):
            self.files = Sources(next(iter(source)), dict(source), trusted=self._trusted)
        else:
            self.files = Sources(Path(source).name, {}, Path(source).parent)
        self.name = self.files.main
        self.read(self.name)
        super().__init__(self.declared_labels() if labels is None else labels, **options)
        self._check()
        self.files.folder = None

    @classmethod
    def restore(cls, options: dict[str, Any], trusts: Callable[[str], bool]) -> Self:
        """Rebuild saved rules. Unless their main file is trusted, they run in a sandbox."""
        if not isinstance(options["source"], Mapping):
            raise KnowledgeError("The file is damaged: it does not hold the text of its rules.")
        kb = cls.__new__(cls)
        kb._trusted = trusts(next(iter(options["source"])))
        cls.__init__(kb, **options)
        return kb

    @abstractmethod
    def load(self) -> Database:
        """Load the sources into the engine, or raise `KnowledgeError`. Runs once a process."""

    @abstractmethod
    def parse(self, text: str) -> Term:
        """Read the name of an unknown fact."""

    def declared_labels(self) -> list[Any]:
        """Return the labels that the sources declare, when none are given."""
        raise TypeError(f"{self.name} declares no nets, so it needs labels=, the concept labels.")

    def perceiver(self, labels: Sequence[sym.Value]) -> Perceive | None:
        """Return how declared nets read these labels, if the query does not take them itself."""
        return None

    @cached_property
    def database(self) -> Database:
        """The loaded program."""
        return self.load()

    def read(self, name: str) -> str:
        """Return the text of a file, named relative to the main file, and keep it."""
        return self.files.read(name)

    @property
    def sources(self) -> dict[str, str]:
        """The text of each file, the main one first."""
        return self.files.texts

    def digest(self) -> str:
        """Return a hash of the sources, the query and the assumed facts."""
        facts = sorted((name, repr(to_term(value))) for name, value in self.facts.items())
        return hashlib.sha256(ascii([self._sources_digest, self.query, facts]).encode()).hexdigest()

    @cached_property
    def _sources_digest(self) -> str:
        main, *neighbours = self.sources.items()
        return hashlib.sha256(ascii([main[1], sorted(neighbours)]).encode()).hexdigest()

    def constants(self) -> list[Any]:
        """Return the numbers, atoms, strings and ground lists in the user's clauses."""
        found = {}
        for clause in self._view:
            for goal in (clause.head, *called(clause.body)):
                if functor(goal) not in _INTERNAL:
                    for value in _constants(arguments(goal)):
                        found[sym.identity(value)] = value
        return list(found.values())

    @property
    def atoms(self) -> list[str]:
        """The labels that are atoms."""
        return list(dict.fromkeys(label for label in self.labels if type(label) is str))

    def term(self, value: Any) -> Term:
        """Turn a label, a context or a fact's value into a term."""
        return to_term(value)

    def fact(self, name: str, value: Any) -> Struct:
        """Return the unknown fact `name` with `value` as its last argument."""
        term = self.parse(name)
        return Struct(functor(term)[0], (*arguments(term), self.term(value)))

    @property
    def open_predicates(self) -> list[Functor]:
        """The predicates that unknown facts belong to."""
        return sorted({functor(self.fact(name, 0)) for name in (*self.unknown, *self.facts)})

    def arity(self, context: Any) -> int:
        """Return the arity of the query that takes this context."""
        arity = 2 if context is None else 3
        if (self.query, arity) not in self.database.predicates:
            advice = (
                "Pass Examples(X, context=...)"
                if context is None
                else "Leave the context out, or add the argument"
            )
            raise KnowledgeError(
                f"{self.name} defines {self.query}/{5 - arity}, not {self.query}/{arity}. {advice}."
            )
        return arity

    def goal(self, labels: Sequence[Any], context: Any) -> Struct:
        """Return the query for one sequence, with the target unbound."""
        known = [self.term(context)] * (self.arity(context) - 2)
        return Struct(self.query, (make_list(map(self.term, labels)), *known, Var()))

    def normalise(self, target: Any) -> Any:
        """Spell a target as the rules do: "true" and True are one atom."""
        if type(target) is tuple:
            return tuple(map(self.normalise, target))
        return from_term(target) if type(target) is str else target

    def trace(self, pool: sym.Pool, labels: list[sym.Value], context: Any) -> sym.Program:
        """Interpret the clauses on symbolic labels."""
        if self.database.obstacle:
            raise UnsupportedError(self.database.obstacle)
        interpreter = pool.memo.get((LogicKB, self))
        if interpreter is None or self.database.probabilistic:
            interpreter = pool.memo[LogicKB, self] = self._interpreter(pool)
        interpreter.perceive = self.perceiver(labels)
        solutions, lost = interpreter.query(self.goal(labels, context))
        answers, lost = [], list(lost)
        for guard, term, _ in solutions:
            try:
                answers.append((guard, from_term(term.args[0])))
            except UnsupportedError as error:
                lost.append((guard, sym.Reason(str(error))))
        return sym.Program.of(answers, lost, self._given(interpreter))

    def _given(self, interpreter: Interpreter) -> sym.Value:
        """Return the random choices under which the evidence holds."""
        if self.database.evidence is None:
            return True
        solutions, lost = interpreter.query(self.database.evidence)
        for _, why in lost:
            raise UnsupportedError(f"the evidence is not followed: {why}")
        return sym.any_([solution.guard for solution in solutions])

    def _interpreter(self, pool: sym.Pool) -> Interpreter:
        facts: dict[Functor, list[Clause] | None] = {}
        drawn = self.drawn_facts(pool)
        for name, value in (self.facts | drawn).items():
            key = functor(self.fact(name, 0))
            facts[key] = [*(facts.get(key) or ()), *self._clauses_of(name, value)]
        facts |= {functor(self.fact(name, 0)): None for name in self.unknown if not drawn}
        return Interpreter(self.database, MODELS, pool, facts, self.distributions)

    def _clauses_of(self, name: str, value: sym.Value) -> list[Clause]:
        """Return a fact's clause or, if it is drawn from among lists, one for each list."""
        options = sym.values_of(value) if type(value) is sym.Expr else None
        if not any(
            type(self.term(option)) is Struct or option in ((), []) for option in options or ()
        ):
            return [Clause(self.fact(name, value))]
        return [
            Clause(self.fact(name, option), Struct("=", (to_term(holds), "true")))
            for holds, option in sym.cases_of(value)
        ]

    @cached_property
    def _view(self) -> dict[Clause, Rule]:
        return view(self.database, self.queries, frozenset(self.atoms))

    @property
    def queries(self) -> list[Functor]:
        """The predicates that the query may call."""
        return [
            key for key in ((self.query, 2), (self.query, 3)) if key in self.database.predicates
        ]

    @property
    def rules(self) -> list[Rule]:
        """The clauses, in order."""
        return list(self._view.values())

    @property
    def query_head(self) -> list[str]:
        """The query's predicates."""
        return [indicator(key) for key in self.queries]

    def proof(self, z: Sequence[Any], target: Any, context: Any = None) -> list[Rule]:
        """Return the clauses of one proof; none if it runs through code that cannot be followed."""
        for guard, term, used in self._follow(z, context).solutions:
            with contextlib.suppress(UnsupportedError):
                answers = sym.Program(((guard, from_term(term.args[0])),)).evaluate(()) or {}
                if self.matcher.total(answers, self.normalise(plain(target))) > -math.inf:
                    return [self._view[clause] for clause in used if clause in self._view]
        return []

    def failure(self, message: str, z: Sequence[Any], context: Any) -> KnowledgeError:
        """Return the engine's error, with the clause at which the interpreter stops too."""
        places = (why.place for _, why in self._follow(z, context).lost if why.raises)
        place = next(places, "") or self.name
        known = "" if context is None else f" and the context {context!r}"
        return KnowledgeError(f"{place}: {message}, for the labels {z}{known}.")

    def _follow(self, z: Sequence[Any], context: Any) -> Outcome:
        """Interpret the query on constant labels."""
        if self.database.obstacle:
            return Outcome([], [])
        pool = sym.Pool(0, len(self.labels))
        pool.budget = self.limits.work // _FOLLOWING_SHARE
        interpreter = self._interpreter(pool)
        interpreter.keeps_proofs, interpreter.perceive = True, self.perceiver(z)
        with sym.deep_recursion(), contextlib.suppress(LimitError, RecursionError):
            return interpreter.query(self.goal(z, context))
        return Outcome([], [])

    def _check(self) -> None:
        """Refuse a missing query, and reachable calls of predicates that nothing defines."""
        predicates = self.database.predicates
        if not self.queries:
            raise KnowledgeError(
                f"{self.name} defines neither {self.query}(Labels, Target) nor "
                f"{self.query}(Labels, Context, Target).{self.hint(self.query)} Name the "
                "predicate with query=."
            )
        callers: dict[Functor, Clause] = {}
        pending = list(self.queries)
        while pending:
            for clause in predicates.get(pending.pop(), ()):
                for key in map(functor, called(clause.body) if clause.place else ()):
                    if key not in callers:
                        callers[key] = clause
                        pending.append(key)
        unknown = callers.keys() - predicates.keys() - {*self.open_predicates, *_INTERNAL}
        for key in self.database.undefined(sorted(unknown)):
            raise KnowledgeError(
                f"{callers[key].place}: {indicator(key)} is not defined.{self.hint(key[0])}"
            )
        _ = self._view

    def hint(self, name: str) -> str:
        """Return a sentence that suggests predicates with a name like this one, if any."""
        own = [
            key
            for key, clauses in self.database.predicates.items()
            if clauses and (clauses[0].place or key[0] in self.atoms)
        ]
        close = difflib.get_close_matches(name, sorted({key[0] for key in own}), n=2)
        names = [indicator(key) for key in own if key[0] in close]
        return f" Did you mean {' or '.join(names)}?" if names else ""

    def dump(self) -> dict[str, Any]:
        """Return the text of every file, and the query."""
        return {"source": self.sources, "query": self.query}

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in ("database", "_view")}


def _constants(terms: Iterable[Term]) -> Iterator[Any]:
    for term in terms:
        if type(term) is not Struct:
            if type(term) is not Var:
                yield from_term(term)
            continue
        items, tail = split_list(term)
        if term.ground and tail is NIL:
            yield from_term(term)
        if items:
            yield from _constants(items if tail is NIL else [*items, tail])
        else:
            yield from _constants(term.args)
