"""A program loaded into a module of its own, and SWI-Prolog's dialect."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import posixpath
import tempfile
from collections.abc import Callable, Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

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
    functor,
    on_integers,
    struct,
    to_term,
)

from ._engine import ask
from ._wire import as_term, write

_PURE = frozenset(
    """
    @< @=< @> @>= =.. =@= arg atom_chars atom_codes atom_concat atom_length atom_number
    atom_string atomic_list_concat between callable char_code char_type clumped code_type
    compare copy_term divmod downcase_atom functor get_assoc is_set keysort list_to_assoc
    list_to_ord_set list_to_set max_list min_list msort must_be nth0 nth1 number_chars
    number_codes number_string numlist ord_memberchk ord_subset ord_subtract ord_union
    permutation plus put_assoc rational select sort split_string string string_chars string_code
    string_codes string_concat string_length string_to_atom sub_atom sub_string succ sum_list
    sumlist term_to_atom transpose union upcase_atom
    """.split()  # noqa: SIM905
)
_IMPURE_FUNCTIONS = ("random", "random_float", "cputime", "realtime")
_LIMIT = 1_000_000
_numbers = itertools.count()


def _divide(a: Any, b: Any) -> Any:
    if float in (type(a), type(b)) or (a.denominator == b.denominator == 1 and a % b):
        return float(a) / float(b)
    quotient = Fraction(a, b)
    return quotient.numerator if quotient.denominator == 1 else quotient


def _numeric(function: Callable[..., Any]) -> Callable[..., tuple[sym.Value, sym.Value]]:
    """Model a function that raises only on a second argument of zero."""

    def operation(*args: sym.Value) -> tuple[sym.Value, sym.Value]:
        if sym.combinations(args) is not None:
            return sym.lift(function, *args)
        return sym.apply(sym.total(function), args, sym.Kind.NUMBER), len(args) == 2 and sym.equal(
            args[1], 0
        )

    return operation


def _truncating(a: sym.Value, b: sym.Value) -> tuple[sym.Value, sym.Value]:
    down, fails = sym.binary(operator.floordiv, a, b)
    if fails is True:
        return down, fails
    signs = [sym.binary(operator.ge, x, 0)[0] for x in (a, b)]
    up = sym.scaled(sym.binary(operator.floordiv, sym.scaled(a, -1), b)[0], -1)
    return sym.ite(sym.equal(*signs), down, up), fails


def _remainder(a: sym.Value, b: sym.Value) -> tuple[sym.Value, sym.Value]:
    size, positive = sym.absolute(b)[0], sym.binary(operator.ge, a, 0)[0]
    rest, fails = sym.binary(operator.mod, a, size)
    if fails is True:
        return rest, fails
    return sym.ite(
        positive, rest, sym.scaled(sym.binary(operator.mod, sym.scaled(a, -1), size)[0], -1)
    ), fails


def _power(a: sym.Value, b: sym.Value) -> tuple[sym.Value, sym.Value] | None:
    return (
        sym.binary(operator.pow, a, b)
        if 0 <= sym.bounds(b)[0] <= sym.bounds(b)[1] <= 4096
        else None
    )


def _round(x: Any) -> int:
    return int(math.copysign(1, x)) * math.floor(abs(Fraction(x)) + Fraction(1, 2))


class SwiDatabase(Database):
    """The clauses of one module."""

    operations = {  # noqa: RUF012
        ("/", 2): _numeric(_divide),
        ("//", 2): on_integers(_truncating),
        ("rem", 2): on_integers(_remainder),
        ("rdiv", 2): on_integers(sym.fraction),
        ("**", 2): on_integers(_power),
        ("^", 2): on_integers(_power),
        ("float", 1): _numeric(float),
        ("truncate", 1): _numeric(math.trunc),
        ("floor", 1): _numeric(math.floor),
        ("ceiling", 1): _numeric(math.ceil),
        ("round", 1): _numeric(_round),
        ("integer", 1): _numeric(_round),
    }

    def __init__(self, module: str, open_predicates: list[Functor]) -> None:
        self.module = module
        own, opaque = _read(module)
        super().__init__(clause for clause in own if functor(clause.head) not in open_predicates)
        for key, clauses in opaque.items():
            stop = Clause(
                struct(key[0], *(Var() for _ in range(key[1]))),
                Struct("$opaque", ("tabling or =>",)),
                clauses[0].place if clauses else "",
            )
            self.predicates[key] = [stop] * bool(clauses)
        self.predicates |= _prelude(set(self.predicates))

    @functools.lru_cache(maxsize=65536, typed=True)  # noqa: B019
    def compute(self, name: str, *args: Any) -> Any:
        """Evaluate with `is/2`."""
        if name in _IMPURE_FUNCTIONS:
            raise ValueError(name)
        return ask(f"R is {write(struct(name, *args))}")

    def delegate(self, goal: Term) -> list[Term] | None:
        """Find all solutions with the engine."""
        try:
            return [
                as_term(answer)
                for answer in ask(f"solutions({self.module},{write(goal)},{_LIMIT},R)")
            ]
        except KnowledgeError:
            return None

    def is_pure(self, predicate: Functor) -> bool:
        """Accept the built-ins that have no side effect."""
        return predicate[0] in _PURE

    def undefined(self, predicates: Iterable[Functor]) -> list[Functor]:
        """Ask the engine, which also tries its autoloader."""
        return [
            tuple(key)
            for key in ask(f"undefined({self.module},{write(to_term(list(predicates)))},R)")
        ]


def _read(module: str) -> tuple[list[Clause], dict[Functor, list[Clause]]]:
    """Return a module's clauses in file order, and the predicates not to be interpreted."""
    rows, opaque = [], {}
    for name, arity, kind, clauses in ask(f"predicates({module},R)"):
        parsed = [
            (line, Clause(head, as_term(body), place, text))
            for head, body, place, line, text in clauses
        ]
        first = min((line for line, _ in parsed), default=0)
        lines = itertools.accumulate((line for line, _ in parsed), max)
        rows += [((line, first), clause) for line, (_, clause) in zip(lines, parsed, strict=True)]
        if kind == "opaque" or not clauses:
            opaque[name, arity] = [clause for _, clause in parsed]
    return [clause for _, clause in sorted(rows, key=operator.itemgetter(0))], opaque


@functools.cache
def _prelude_clauses() -> list[Clause]:
    return _read("ablkit_prelude")[0]


def _prelude(taken: set[Functor]) -> dict[Functor, list[Clause]]:
    """Return the prelude, less what the program redefines and whatever relies on that."""
    while True:
        clauses = [clause for clause in _prelude_clauses() if functor(clause.head) not in taken]
        tainted = {
            functor(c.head) for c in clauses if any(functor(g) in taken for g in called(c.body))
        }
        if not tainted:
            break
        taken |= tainted
    predicates: dict[Functor, list[Clause]] = {}
    for clause in clauses:
        predicates.setdefault(functor(clause.head), []).append(clause)
    return predicates


def load(kb: LogicKB) -> SwiDatabase:
    """Load a knowledge base's sources, reading neighbouring files as they are asked for."""
    links: dict[tuple[str, str], str] = {}
    while True:
        module = f"ablkit_kb_{next(_numbers)}"
        problems = _consult(kb, module, links)
        missing = [
            (place, tuple(request)) for kind, place, request in problems if kind == "missing"
        ]
        if not missing:
            break
        for place, (parent, wanted) in missing:
            name = posixpath.normpath(posixpath.join(posixpath.dirname(parent), wanted))
            links[parent, wanted] = name if posixpath.splitext(name)[1] else name + ".pl"
            try:
                kb.read(links[parent, wanted])
            except OSError as error:
                raise KnowledgeError(
                    f"{place}: cannot read {links[parent, wanted]}: {error.strerror}."
                ) from None
    if problems:
        raise KnowledgeError(
            "\n".join(
                f"{place}: {text.replace(module + ':', '')}" for _, place, text in problems[:10]
            )
        )
    ask(
        f"complete({module},{write(to_term(list(kb.atoms)))},{write(to_term(kb.open_predicates))}),R=[]"
    )
    return SwiDatabase(module, kb.open_predicates)


def _consult(kb: LogicKB, module: str, links: dict[tuple[str, str], str]) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{i}.pl").resolve() for i, name in enumerate(kb.sources)}
        for name, path in paths.items():
            path.write_text(kb.sources[name], encoding="utf-8")
        copies = [
            (key, paths[name].as_posix())
            for key, name in (*zip(paths, paths, strict=True), *links.items())
        ]
        limit = 10 * kb.limits.inferences
        try:
            return ask(f"load({module},{write(kb.name)},{write(to_term(copies))},{limit},R)")
        except KnowledgeError as error:
            raise KnowledgeError(f"{kb.name}: {error}") from None
