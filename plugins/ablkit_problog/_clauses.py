"""A program and the libraries that it uses, as clauses for the symbolic interpreter."""

import functools
from collections.abc import Callable
from typing import Any

from ablkit.logic import (
    Clause,
    Functor,
    Struct,
    Term,
    Var,
    arguments,
    functor,
    is_control,
    make_list,
    most_general,
    struct,
    variables,
)

from ._engine import library_text
from ._reading import directive, heads_of, parse
from ._terms import Spellings, from_problog

SAME_AS_IN_PROLOG = frozenset(
    {
        *(("call", arity) for arity in range(1, 9)),
        *((name, 2) for name in ("=", "\\=", "==", "\\==", "is", "length", "succ")),
        *((name, 2) for name in ("<", "=<", ">", ">=", "=:=", "=\\=")),
        *((name, 1) for name in ("\\+", "not", "var", "nonvar", "ground", "$opaque")),
        *((name, 0) for name in ("true", "fail", "false")),
        ("between", 3),
        ("$choice", 4),
        ("$perceived", 3),
    }
)
"""The built-ins for which the interpreter's own models hold."""

# The interpreter's own models of these have the library's solutions, and are faster.
_MODELLED_LISTS = frozenset(
    {
        *((name, 2) for name in ("member", "reverse", "sum_list", "max_list", "min_list")),
        *((name, 3) for name in ("append", "select", "nth0")),
    }
)

# Built-ins that differ from Prolog's, by what they do.
_BUILTINS = r"""
once(Goal) :- call(Goal).
is_list(List) :- nonvar(List), ( List = [] ; List = [_|Tail], ( var(Tail) ; is_list(Tail) ) ).
"""
# What the library of lists does in Python, or slowly.
_LISTS = r"""
memberchk(Item, Items) :- '->'(member(Item, Items), true).
nth1(Place, Items, Item) :- Index is Place - 1, nth0(Index, Items, Item).
"""


def clauses_of(statement: Any, place: str, identifier: Any, learned: str = "") -> list[Clause]:
    """Turn a statement into clauses; a probabilistic one ends each with a random choice.

    That draws from the distribution `learned`, if one is named.
    """
    names: dict[Any, Var] = {}
    parsed, text = heads_of(statement), f"{statement}."
    heads = [from_problog(head, names) for head in parsed]
    body = from_problog(statement.body, names) if hasattr(statement, "body") else "true"
    if all(head.probability is None for head in parsed):
        return [Clause(head, body, place, text) for head in heads]
    chances = learned or make_list(
        1.0 if head.probability is None else from_problog(head.probability, names)
        for head in parsed
    )
    instance = make_list(variables(make_list([*heads, body])))
    choices = [Struct("$choice", (identifier, i, chances, instance)) for i in range(len(heads))]
    return [
        Clause(head, Struct(",", (body, choice)), place, text)
        for head, choice in zip(heads, choices, strict=True)
    ]


def provided(resolve: Callable[[Functor], str | None]) -> tuple[list[Clause], set[Functor]]:
    """Return the clauses of built-ins and libraries, and the library predicates that are models.

    `resolve` gives the name under which the engine finds a predicate: `_lists_member` for the
    `member` of `library(lists)`. A library's predicates go by those names here too, so that
    the program's own namesakes do not reach into it.
    """
    modelled = {key for key in _MODELLED_LISTS if resolve(key) == f"_lists_{key[0]}"}
    clauses = list(_parsed("builtins", _BUILTINS))
    for library in ("builtin", "lists", "apply"):
        own = _library(library)
        inner = {functor(c.head): f"_{library}_{functor(c.head)[0]}" for c in own}
        imported = [key for key, name in inner.items() if resolve(key) == name]
        if not imported:
            continue
        inner = {key: name for key, name in inner.items() if key not in modelled}
        for clause in own:
            if functor(clause.head) in inner:
                clauses.append(Clause(_renamed(clause.head, inner), _renamed(clause.body, inner)))
        for key in imported:
            if key not in modelled:
                head = most_general(key)
                clauses.append(Clause(head, _renamed(head, inner)))
    return clauses, modelled


@functools.cache
def _library(name: str) -> list[Clause]:
    instead = _parsed("replacements", _LISTS) if name == "lists" else []
    replaced = {functor(clause.head) for clause in instead}
    own = _parsed(name, library_text(name))
    return [*instead, *(clause for clause in own if functor(clause.head) not in replaced)]


@functools.cache
def _parsed(name: str, text: str) -> list[Clause]:
    return [
        clause
        for statement, place in parse(name, text, Spellings())
        if directive(statement) is None
        for clause in clauses_of(statement, "", place)
    ]


def _renamed(goal: Term, names: dict[Functor, str]) -> Term:
    key = functor(goal)
    if is_control(goal) or key == ("not", 1):
        return struct(key[0], *(_renamed(part, names) for part in arguments(goal)))
    return struct(names[key], *arguments(goal)) if key in names else goal
