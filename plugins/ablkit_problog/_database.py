"""A program prepared by ProbLog's engine, and ProbLog's dialect."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from ablkit import Answers
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError
from ablkit.logic import (
    Clause,
    Database,
    Functor,
    LogicKB,
    Struct,
    Term,
    Var,
    called,
    from_term,
    functor,
    on_integers,
    struct,
)

from ._engine import library_text, problog, running
from ._inference import probabilities
from ._reading import clauses_of, directive, parse, read_all
from ._terms import from_problog, to_problog

# The interpreter's own versions of these have the same solutions, and are faster.
_MODELLED = {
    ("member", 2),
    ("append", 3),
    ("reverse", 2),
    ("select", 3),
    ("nth0", 3),
    ("nth1", 3),
    ("sum_list", 2),
    ("max_list", 2),
    ("min_list", 2),
    ("memberchk", 2),
}
_PURE = {
    "@<",
    "@=<",
    "@>",
    "@>=",
    "=..",
    "arg",
    "atom_number",
    "between",
    "compare",
    "functor",
    "plus",
    "sort",
    "succ",
    "sum_list",
    "max_list",
    "min_list",
}


def _rounded(value: Any) -> Any:
    return round(value, 15) if type(value) is float else value


class ProbLogDatabase(Database):
    """The program's clauses, with those of the libraries that it uses."""

    operations = {  # noqa: RUF012
        ("/", 2): partial(sym.binary, operator.truediv),
        ("//", 2): partial(sym.binary, operator.floordiv),
        ("rem", 2): on_integers(partial(sym.binary, operator.mod)),
        ("**", 2): on_integers(partial(sym.binary, operator.pow)),
        ("^", 2): on_integers(partial(sym.binary, operator.pow)),
    }

    def __init__(self, kb: LogicKB) -> None:
        self._work = kb.limits.work // 4
        with running() as package:
            statements = list(read_all(kb.name, kb.read, set()))
            own = [
                c
                for i, (s, place) in enumerate(statements)
                if directive(s) is None
                for c in clauses_of(s, place, i)
            ]
            defined = {functor(clause.head) for clause in own}
            if clash := defined.intersection(kb.open_predicates):
                raise KnowledgeError(
                    f"{kb.name} must not define {min(clash)[0]}: it is an unknown fact."
                )
            program = package.program.SimpleProgram()
            for statement, _ in statements:
                program.add_statement(statement)
            self._engine = package.engine.DefaultEngine()
            implicit = [
                Clause(Struct(a, (a,)))
                for a in kb.atoms
                if (a, 1) not in defined and f"{a}/1" not in self._engine.get_builtins()
            ]
            for clause in implicit:
                program.add_fact(to_problog(clause.head))
            try:
                self._program = self._engine.prepare(program)
            except package.errors.ProbLogError as error:
                raise KnowledgeError(f"{kb.name}: {error.base_message}.") from None
            super().__init__([*own, *implicit, *_libraries(statements, defined)])
        goals = {functor(goal)[0] for clause in own for goal in called(clause.body)}
        self.probabilistic = bool(goals & {"$choice", "select_uniform", "select_weighted"})

    def answers(self, goals: Sequence[Struct], facts: Sequence[Term]) -> list[Answers | str]:
        """Ground and evaluate each goal. An error takes the place of its answers."""
        with running() as package:
            program = self._program.extend() if facts else self._program
            for fact in facts:
                program.add_fact(to_problog(fact))
            results: list[Answers | str] = []
            for goal in goals:
                try:
                    results.append(self._answer(program, goal))
                except (package.errors.ProbLogError, RecursionError, TypeError) as error:
                    self._engine = package.engine.DefaultEngine()
                    return [*results, getattr(error, "base_message", str(error))]
            return results

    def _answer(self, program: Any, goal: Struct) -> Answers:
        formula = self._engine.ground(program, to_problog(goal), label="query")
        found: dict[Any, float] = {}
        for name, chance in probabilities(formula, self._work).items():
            if chance > 0:
                target = from_term(from_problog(name.args[-1], {}))
                found[target] = min(1.0, found.get(target, 0.0) + chance)
        return found if self.probabilistic else tuple(found)

    def finish(self, value: sym.Value) -> sym.Value:
        """Round floats to 15 places, as ProbLog's constants do."""
        if sym.kind_of(value) is not sym.Kind.NUMBER:
            return value
        listed = sym.values_of(value) is not None
        return (
            sym.lift(_rounded, value)[0]
            if listed
            else sym.apply(_rounded, (value,), sym.Kind.NUMBER)
        )

    def compute(self, name: str, *args: Any) -> Any:
        """Evaluate with ProbLog's own functions."""
        logic = problog().logic
        return logic.compute_function(name, [logic.Constant(arg) for arg in args])

    def delegate(self, goal: Term) -> list[Term] | None:
        """Find all solutions with the engine."""
        with running() as package:
            try:
                rows = package.engine.DefaultEngine().query(self._program, to_problog(goal))
            except package.errors.ProbLogError:
                return None
        return [struct(goal.name, *(from_problog(arg, {}) for arg in row)) for row in rows]

    def is_pure(self, predicate: Functor) -> bool:
        """Accept the deterministic built-ins."""
        return predicate[0] in _PURE

    def undefined(self, predicates: Iterable[Functor]) -> list[Functor]:
        """Look each predicate up among the built-ins and the prepared clauses."""
        missing = []
        for name, arity in predicates:
            head = to_problog(struct(name, *(Var() for _ in range(arity))))
            node = self._program.find(head)
            known = head.signature in self._engine.get_builtins() or (
                node is not None and self._program.get_node(node)
            )
            if not known:
                missing.append((name, arity))
        return missing


def _libraries(statements: list[tuple[Any, str]], defined: set[Functor]) -> list[Clause]:
    goals = [directive(statement) for statement, _ in statements]
    clauses = []
    for name in ("lists", "apply"):
        if Struct("use_module", (Struct("library", (name,)),)) in goals:
            for number, (statement, _) in enumerate(parse(name, library_text(name)), 1):
                clauses += (
                    clauses_of(statement, "", -number) if directive(statement) is None else []
                )
    kept = [clause for clause in clauses if functor(clause.head) not in defined | _MODELLED]
    if clauses and ("memberchk", 2) not in defined:
        item, items = Var(), Var()
        kept.append(
            Clause(
                Struct("memberchk", (item, items)),
                Struct("once", (Struct("member", (item, items)),)),
            )
        )
    return kept
