"""What a program's `evidence/1` and `evidence/2` observe."""

from collections.abc import Iterable
from typing import Any

from ablkit.exceptions import KnowledgeError
from ablkit.logic import Functor

from ._engine import Formula
from ._package import problog


def observed(engine: Any, program: Any, predicates: Iterable[Functor]) -> list[Any]:
    """Return ground goals that must all hold. An atom with variables stands for its instances."""
    logic, goals = problog.logic, [problog.logic.Term("true")]
    for name, arity in sorted(predicates):
        for atom, *value in engine.query(program, logic.Term(name, *[None] * arity)):
            if logic.is_variable(atom):
                raise KnowledgeError("evidence is given on an unbound variable")
            truth = {"true": True, "false": False}.get(str(value[0])) if value else True
            if atom.is_negated() or atom.signature in ("\\+/1", "not/1"):
                atom, truth = atom.args[0], None if truth is None else not truth
            if truth is not None:  # As in ProbLog, any other value says nothing.
                instances = _instances(engine, program, atom)
                goals += instances if truth else [logic.Not("\\+", one) for one in instances]
    return goals


def _instances(engine: Any, program: Any, atom: Any) -> list[Any]:
    if atom.is_ground():
        return [atom]
    return [name for name, _ in engine.ground(program, atom, Formula(), label="query").queries()]
