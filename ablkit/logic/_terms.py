"""Terms of a logic program.

An atom is a `str`, a number is itself, and a symbolic atom or number is an `Expr`.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, UnsupportedError
from ablkit.knowledge import plain

Term = Any
Bindings = dict["Var", Term]


class RaisedError(UnsupportedError):
    """The engine would raise an error here, or never return."""

    def __init__(self, what: str = "an error is raised") -> None:
        super().__init__(what)


class Var:
    """A logic variable. Its binding lives in a `Bindings` dict."""

    __slots__ = ()


@dataclass(frozen=True)
class Text:
    """A string, as opposed to an atom."""

    value: str


@dataclass(frozen=True)
class Numeral:
    """An atom that is spelled like a number, for an engine that may take it for one."""

    value: str


class _Nil:
    def __repr__(self) -> str:
        return "[]"


NIL: Term = _Nil()
"""The empty list."""

CONS = "[|]"


class Struct:
    """A compound term. Terms with the same `shape` differ only in atoms and numbers."""

    __slots__ = ("_hash", "args", "ground", "name", "shape", "size", "support")

    def __init__(self, name: str, args: tuple[Term, ...]) -> None:
        self.name, self.args = name, args
        ground, support, shape, size = True, 0, hash(name), 1
        for arg in args:
            kind = type(arg)
            if kind is Struct:
                size += arg.size
                ground &= arg.ground
                support |= arg.support
                shape = hash((shape, arg.shape))
            elif kind is Var or arg is NIL:
                ground &= arg is NIL
                shape = hash((shape, arg))
            else:
                support |= arg.support if kind is sym.Expr else 0
                shape = hash((shape, 0))
        self.ground, self.support, self.shape, self.size = ground, support, shape, size
        self._hash = hash((name, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Struct
            and self._hash == other._hash
            and self.name == other.name
            and self.args == other.args
            and all(map(_same_kind, self.args, other.args))
        )

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.args))})"


def _same_kind(a: Term, b: Term) -> bool:
    """Tell apart what Python takes to be equal: `1` and `1.0`, and the two zeros."""
    return type(a) is type(b) and (type(a) is not float or a.hex() == b.hex())


def struct(name: str, *args: Term) -> Term:
    """Return a compound term, or an atom if there are no arguments."""
    return Struct(name, args) if args else name


def functor(goal: Term) -> tuple[str, int]:
    """Return the name and arity of a callable term."""
    return (goal.name, len(goal.args)) if type(goal) is Struct else (goal, 0)


def arguments(goal: Term) -> tuple[Term, ...]:
    """Return the arguments of a term; an atom has none."""
    return goal.args if type(goal) is Struct else ()


def make_list(items: Iterable[Term], tail: Term = NIL) -> Term:
    """Build a list."""
    for item in reversed(list(items)):
        tail = Struct(CONS, (item, tail))
    return tail


def split_list(term: Term) -> tuple[list[Term], Term]:
    """Return the items of a list and its tail, which is `NIL` if the list is proper."""
    items = []
    while type(term) is Struct and term.name == CONS and len(term.args) == 2:
        items.append(term.args[0])
        term = term.args[1]
    return items, term


def subterms(term: Term, enter: Callable[[Struct], Any] = lambda _: True) -> Iterator[Term]:
    """Yield a term and, left to right, what lies in the compounds that `enter` accepts."""
    stack = [term]
    while stack:
        term = stack.pop()
        yield term
        if type(term) is Struct and enter(term):
            stack += term.args[::-1]


def names_in(term: Term) -> set[str]:
    """Return the atoms in a term, and the names of its compounds."""
    return {functor(part)[0] for part in subterms(term) if type(part) in (str, Struct)}


def variables(term: Term) -> list[Var]:
    """List the distinct variables of a term."""
    return list(dict.fromkeys(t for t in subterms(term, lambda s: not s.ground) if type(t) is Var))


def walk(term: Term, env: Bindings) -> Term:
    """Follow bindings until the term is not a bound variable."""
    while type(term) is Var and term in env:
        term = env[term]
    return term


def resolve(term: Term, env: Bindings, rename: Callable[[Var], Var] | None = None) -> Term:
    """Replace every bound variable, and pass the unbound ones through `rename`."""
    while type(term) is Var:
        if term not in env:
            return term if rename is None else rename(term)
        term = env[term]
    if type(term) is not Struct or term.ground:
        return term
    return Struct(term.name, tuple([resolve(arg, env, rename) for arg in term.args]))


class Renaming(dict):
    """Gives variables new names, the same each time. `make` takes how many there are."""

    def __init__(self, make: Callable[[int], Var] = lambda _: Var()) -> None:
        self._make = make

    def __missing__(self, variable: Var) -> Var:
        self[variable] = self._make(len(self))
        return self[variable]


def fresh_copy(term: Term, env: Bindings) -> Term:
    """Apply the bindings, and put new variables in the place of those that are left."""
    return resolve(term, env, Renaming().__getitem__)


def is_ground(term: Term) -> bool:
    """Tell whether a resolved term has no variables."""
    return term.ground if type(term) is Struct else type(term) is not Var


@functools.lru_cache(maxsize=4096)
def joined(*characters: str) -> Text:
    """Return the string of some characters."""
    return Text("".join(characters))


def characters_of(term: Term) -> Sequence[Term] | None:
    """Return the characters of a string, which may be symbolic; None for any other term."""
    return term.value if type(term) is Text else sym.applied(term, joined)


def replace_symbols(term: Term, constants: Mapping[sym.Expr, Term]) -> Term:
    """Put constants in the place of symbolic leaves."""
    if type(term) is Struct and term.support:
        return Struct(term.name, tuple([replace_symbols(arg, constants) for arg in term.args]))
    return constants[term] if type(term) is sym.Expr else term


def identical(a: Any, b: Any) -> bool:
    """Tell whether two atomic constants unify: `1` and `1.0` do not."""
    if type(a) is float and type(b) is float:
        return a.hex() == b.hex()
    if Numeral in (type(a), type(b)) and type(a) is not type(b):
        atom, other = (a, b) if type(a) is Numeral else (b, a)
        if atom.value == str(other):
            raise UnsupportedError(f"the atom '{atom.value}' is compared with {other}")
    return type(a) is not float and type(b) is not float and a == b


def _refuse_numerals(atom: sym.Expr, other: sym.Expr) -> None:
    """Lose track now where `identical` would, since their comparison is only made later."""
    values = sym.values_of(atom) if atom.kind is sym.Kind.OTHER else None
    numerals = {value.value for value in values or () if type(value) is Numeral}
    if not numerals:
        return
    others = sym.values_of(other)
    if others is None or not numerals.isdisjoint(map(str, others)):
        raise UnsupportedError("an atom that is spelled like a number is compared with one")


def _bind(variable: Var, term: Term, env: Bindings) -> None:
    pending = [term]
    while pending:
        part = walk(pending.pop(), env)
        if part is variable:
            raise UnsupportedError("a term that holds itself")
        if type(part) is Struct and not part.ground:
            pending += part.args
    env[variable] = term


def unify(a: Term, b: Term, env: Bindings, tests: list[sym.Value], bind: bool = True) -> bool:
    """Extend `env`, and add to `tests` what symbolic leaves must satisfy.

    With `bind` off, this is `==`.
    """
    while True:
        a, b = walk(a, env), walk(b, env)
        if a is b:
            return True
        if type(a) is Var or type(b) is Var:
            if bind:
                variable, value = (a, b) if type(a) is Var else (b, a)
                _bind(variable, value, env)
            return bind
        if type(a) is not Struct or type(b) is not Struct:
            break
        if a.name != b.name or len(a.args) != len(b.args):
            return False
        for x, y in zip(a.args[:-1], b.args, strict=False):
            if not unify(x, y, env, tests, bind):
                return False
        a, b = a.args[-1], b.args[-1]
    if type(a) is not sym.Expr and type(b) is not sym.Expr:
        return identical(a, b)
    if type(a) is Struct or type(b) is Struct or a is NIL or b is NIL:
        return False
    left, right = characters_of(a), characters_of(b)
    if left is not None and right is not None:
        return unify(make_list(left), make_list(right), env, tests)
    if type(a) is sym.Expr and type(b) is sym.Expr:
        _refuse_numerals(a, b)
        _refuse_numerals(b, a)
    tests.append(sym.equal(a, b, identical))
    return tests[-1] is not False


def reduced(value: Any) -> Any:
    """Turn a whole fraction into an integer."""
    return value.numerator if type(value) is Fraction and value.denominator == 1 else value


def to_term(value: Any) -> Term:
    """Turn Python data into a term. Text always becomes an atom, never syntax."""
    if type(value) is sym.Expr:
        options = sym.values_of(value) or ()
        sizes = {len(x) if type(x) is tuple else None for x in options}
        if sizes == {None}:
            term, fails = sym.lift(to_term, value)
            if fails is not False:
                raise UnsupportedError("a label that is no term")
            return term
        if len(sizes) != 1:
            raise UnsupportedError("labels that are lists of different lengths")
        parts = [sym.lift(tuple.__getitem__, value, i)[0] for i in range(len(options[0]))]
        return make_list(map(to_term, parts))
    if isinstance(value, Mapping):
        return make_list(Struct("-", (to_term(key), to_term(item))) for key, item in value.items())
    if isinstance(value, list | tuple):
        return make_list(map(to_term, value))
    if isinstance(value, bool) or value is None:
        return str(value).lower()
    if type(value) in (int, float, str, Fraction):
        return reduced(value)
    if hasattr(value, "tolist"):
        return to_term(plain(value))
    raise KnowledgeError(
        f"{value!r} cannot be passed to a logic program: use numbers, strings, Booleans, lists or "
        "dicts."
    )


def from_term(term: Term) -> Any:
    """Turn an answer into a target. A list is a tuple, and `f(a, b)` is `("f", "a", "b")`."""
    if type(term) is Struct or term is NIL:
        items, tail = split_list(term)
        if tail is NIL:
            return tuple(map(from_term, items))
        return (term.name, *map(from_term, term.args))
    if type(term) is Var:
        raise UnsupportedError("the target is left unbound")
    if type(term) is sym.Expr:
        return sym.lift(from_term, term)[0] if term.kind is sym.Kind.OTHER else term
    if type(term) in (Text, Numeral):
        term = term.value
    return {"true": True, "false": False}.get(term, term) if type(term) is str else term
