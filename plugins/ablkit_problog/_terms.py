"""Between ProbLog's terms and ours.

ProbLog keeps the quotes in an atom's name, so that `'a'` and `a` differ. Here every name
has one spelling.
"""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any

from ablkit.exceptions import KnowledgeError
from ablkit.logic import CONS, NIL, Struct, Term, Text, Var, struct

from ._engine import problog

_BARE = re.compile(r"[a-z]\w*|_directive|\[\]|[.,;!]", re.ASCII)


def spell(name: str) -> str:
    """Return the one name that ProbLog is given for an atom."""
    return name if _BARE.fullmatch(name) and name != "[]" else f"'{name}'"


def respell(name: str) -> str:
    """Return the one name for an atom as the parser read it."""
    if name.startswith("'"):
        return spell(re.sub(r"\\(.)|'(')", r"\1\2", name[1:-1]))
    return name if _BARE.fullmatch(name) else spell(name)


def from_problog(term: Any, variables: dict[Any, Var]) -> Term:
    """Convert a parsed term or an answer."""
    logic = problog().logic
    if term is None or isinstance(term, int | logic.Var):
        name = getattr(term, "name", term)
        return Var() if name in (None, "_") else variables.setdefault(name, Var())
    if isinstance(term, logic.Constant):
        return Text(term.value[1:-1]) if isinstance(term.value, str) else term.value
    args = [from_problog(arg, variables) for arg in term.args]
    if (term.functor, len(args)) in (("[]", 0), (".", 2)):
        return Struct(CONS, tuple(args)) if args else NIL
    return struct(term.functor[1:-1] if term.functor.startswith("'") else term.functor, *args)


def to_problog(term: Term) -> Any:
    """Convert a term. Every variable becomes anonymous."""
    logic = problog().logic
    if type(term) is Struct:
        return logic.Term(
            "." if term.name == CONS else spell(term.name), *map(to_problog, term.args)
        )
    if type(term) is str or term is NIL:
        return logic.Term("[]" if term is NIL else spell(term))
    if type(term) is Fraction:
        raise KnowledgeError(f"ProbLog has no rational numbers, such as {term}.")
    return (
        None
        if type(term) is Var
        else logic.Constant(f'"{term.value}"' if type(term) is Text else term)
    )
