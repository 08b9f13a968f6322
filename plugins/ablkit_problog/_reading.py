"""Parses ProbLog files, and refuses by name what ProbLog would misread."""

from __future__ import annotations

import functools
import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from ablkit.exceptions import KnowledgeError
from ablkit.logic import (
    Clause,
    Struct,
    Term,
    Var,
    arguments,
    functor,
    make_list,
    split_list,
    subterms,
    variables,
)

from ._engine import problog
from ._terms import from_problog, respell

_REFUSED = {
    r"^\s*:-\s*module\b": "a module header",
    r"^\s*:-\s*(dynamic|discontiguous|table|initialization)\b": "the directive {}",
    r"^\s*:-\s*op\b": "an operator declaration",
    r"-->": "a DCG rule (-->)",
    r"->": "if-then-else (->)",
    r"(?<![\w])!": "the cut (!)",
    r"#[=<>\\]": "clpfd",
    r"^\s*evidence\(": "evidence/1,2",
}
_NOT_CODE = re.compile(r"%[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\\n])*'|\"(?:\\.|[^\"\\\n])*\"", re.DOTALL)


def refuse_misread(name: str, text: str) -> None:
    """Raise at the first construct that ProbLog rejects late, or silently gets wrong."""
    code = _NOT_CODE.sub(lambda match: "\n" * match[0].count("\n"), text)
    for number, line in enumerate(code.splitlines(), 1):
        for pattern, what in _REFUSED.items():
            if match := re.search(pattern, line):
                raise KnowledgeError(
                    f"{name}:{number}: the ProbLog backend cannot take "
                    f"{what.format(*match.groups())}. "
                    "Rewrite it, or use backend='prolog'."
                )


@functools.cache
def _factory() -> Any:
    class Factory(problog().program.ExtendedPrologFactory):  # type: ignore[misc]
        def build_function(self, name: str, args: Any, location: Any = None, **extra: Any) -> Any:
            return super().build_function(respell(name), args, location, **extra)

    return Factory


def parse(name: str, text: str) -> list[tuple[Any, str]]:
    """Return each statement with its file and line."""
    try:
        statements = list(problog().program.PrologString(text + "\n", factory=_factory()()))
    except problog().errors.ProbLogError as error:
        line = error.location[1] if isinstance(error.location, tuple) else "?"
        raise KnowledgeError(f"{name}:{line}: syntax error: {error.base_message}.") from None
    lines, line, seen = [], 1, 0
    for statement in statements:
        start = (_heads(statement)[0].location or (0, seen))[1] or seen
        line, seen = line + text.count("\n", seen, start), max(start, seen)
        lines.append((statement, f"{name}:{line}"))
    return lines


def directive(statement: Any) -> Term | None:
    """Return the goal of `:- Goal`."""
    is_directive = _heads(statement)[0].functor == "_directive"
    return from_problog(statement.body, {}) if is_directive else None


def read_all(name: str, read: Callable[[str], str], seen: set[str]) -> Iterator[tuple[Any, str]]:
    """Yield the statements of a file, with those of its neighbours in place."""
    seen.add(name)
    refuse_misread(name, read(name))
    for statement, place in parse(name, read(name)):
        goal = directive(statement)
        files = split_list(goal)[0]
        if goal is not None and functor(goal)[0] in (
            "consult",
            "use_module",
            "include",
            "ensure_loaded",
        ):
            files = list(arguments(goal)[:1])
        if not files or any(type(file) is not str for file in files):
            yield statement, place
            continue
        for file in files:
            path = posixpath.normpath(posixpath.join(posixpath.dirname(name), file))
            path += "" if posixpath.splitext(path)[1] else ".pl"
            try:
                yield from () if path in seen else read_all(path, read, seen)
            except OSError as error:
                raise KnowledgeError(f"{place}: cannot read {path}: {error.strerror}.") from None


def _heads(statement: Any) -> list[Any]:
    logic = problog().logic
    if isinstance(statement, logic.Or):
        return statement.to_list()
    if isinstance(statement, logic.AnnotatedDisjunction):
        return statement.heads
    return [statement.head if isinstance(statement, logic.Clause) else statement]


def clauses_of(statement: Any, place: str, number: int) -> list[Clause]:
    """Turn a statement into clauses; a probabilistic one ends each with a random choice."""
    names: dict[Any, Var] = {}
    parsed, text = _heads(statement), f"{statement}."
    heads = [from_problog(head, names) for head in parsed]
    body = (
        "true" if getattr(statement, "body", None) is None else from_problog(statement.body, names)
    )
    if all(head.probability is None for head in parsed):
        return [Clause(head, body, place, text) for head in heads]
    chances = [
        1.0 if head.probability is None else from_problog(head.probability, names)
        for head in parsed
    ]
    if any(type(t) is Struct and t.name == "t" for t in subterms(make_list(chances))):
        raise KnowledgeError(
            f"{place}: the ProbLog backend cannot take learnable probabilities, t(_)."
        )
    key = make_list(variables(make_list([*heads, body])))
    choices = [Struct("$choice", (number, i, make_list(chances), key)) for i in range(len(heads))]
    return [
        Clause(head, Struct(",", (body, choice)), place, text)
        for head, choice in zip(heads, choices, strict=True)
    ]
