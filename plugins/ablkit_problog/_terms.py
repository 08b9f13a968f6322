"""Between ProbLog's terms and ours."""

import functools
import re
from fractions import Fraction
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError
from ablkit.logic import CONS, NIL, Functor, Numeral, Struct, Term, Text, Var, struct

from ._package import problog

_BARE = re.compile(r"[a-z]\w*", re.ASCII)
# ProbLog unifies by spelling, with the quotes left out: '1' with 1, and '[]' with [].
_NUMERAL = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?|\[\]")
CONNECTIVES = frozenset({",", ";", "\\+"})
"""ProbLog builds terms of special classes for these operators, and plain ones for their names."""
_numeral = functools.cache(Numeral)


class Spellings:
    """How a program writes each name.

    ProbLog keeps quotes in a name, and `'a'` and `a` are one atom to some of its steps and two
    to others. So a label is given to it as the file spells it, and an atom that the file spells
    in both ways is given in the first. Operators and other functors stay as they are written.
    """

    def __init__(self) -> None:
        self._first: dict[Functor, str] = {}
        self.ambiguous: list[Functor] = []

    def record(self, written: str, arity: int) -> str:
        """Note a name in the program, and return the spelling to use for it."""
        if written == "[]":
            return written
        key = name_of(written), arity
        first = self._first.setdefault(key, written)
        if arity == 0:
            return first
        if first != written or key[0] in CONNECTIVES:
            self.ambiguous.append(key)
        return written

    def spell(self, name: str, arity: int) -> str:
        """Return the name that ProbLog is given for one of ours."""
        if (name, arity) in self._first:
            return self._first[name, arity]
        return name if _BARE.fullmatch(name) else quoted(name)

    def to_problog(self, term: Term, names: dict[Var, str] | None = None) -> Any:
        """Convert a term. Its variables get the `names`, or new ones."""
        return self._converted(term, names or {})

    def _converted(self, term: Term, names: dict[Var, str]) -> Any:
        logic = problog.logic
        if type(term) is Struct:
            name = "." if term.name == CONS else self.spell(term.name, len(term.args))
            return logic.Term(name, *[self._converted(arg, names) for arg in term.args])
        if term is NIL:
            return logic.Term("[]")
        if type(term) in (str, Numeral):
            return logic.Term(self.spell(term if type(term) is str else term.value, 0))
        if type(term) is Var:
            return logic.Var(names.setdefault(term, f"V{len(names)}"))
        if type(term) is Fraction:
            raise KnowledgeError(f"ProbLog has no rational numbers, such as {term}.")
        return logic.Constant(f'"{term.value}"' if type(term) is Text else term)


def quoted(name: str) -> str:
    """Return a name in quotes."""
    return "'" + name.replace("'", "\\'") + "'"


def name_of(written: str) -> str:
    """Return a name without its quotes. To ProbLog, a backslash escapes nothing but a quote."""
    return written[1:-1].replace("\\'", "'") if written.startswith("'") else written


def from_problog(term: Any, variables: dict[Any, Var]) -> Term:
    """Convert a parsed term or an answer."""
    logic = problog.logic
    if term is None or isinstance(term, int | logic.Var):
        name = getattr(term, "name", term)
        return Var() if name in (None, "_") else variables.setdefault(name, Var())
    if isinstance(term, list):
        return functools.reduce(_or, [from_problog(head, variables) for head in term])
    if term.is_constant():
        value = term.functor
        return Text(value.removeprefix('"').removesuffix('"')) if type(value) is str else value
    args = [from_problog(arg, variables) for arg in term.args]
    if (term.functor, len(args)) in (("[]", 0), (".", 2)):
        return Struct(CONS, tuple(args)) if args else NIL
    name = name_of(str(term.functor))
    return struct(name, *args) if args else as_stored(name)


def _or(left: Term, right: Term) -> Term:
    return Struct(";", (left, right))


def as_stored(term: Term) -> Term:
    """Return a term, which may be symbolic, as ProbLog holds it: floats have 15 places."""
    if type(term) is Struct:
        return Struct(term.name, tuple(map(as_stored, term.args)))
    if type(term) is str:
        return _numeral(term) if _NUMERAL.fullmatch(term) else term
    if type(term) is float:
        return problog.logic.Constant(term).value
    if type(term) is not sym.Expr or term.kind is sym.Kind.INT:
        return term
    if sym.values_of(term) is None:
        return sym.apply(as_stored, (term,), term.kind)
    return sym.lift(as_stored, term)[0]


def exact(value: Any) -> Any:
    """Return a constant that is not rounded."""
    constant = problog.logic.Constant(value)
    constant.functor = value
    return constant
