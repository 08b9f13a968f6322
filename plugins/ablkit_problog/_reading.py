"""Parses ProbLog files, and refuses by name what ProbLog would misread."""

import functools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ablkit.exceptions import KnowledgeError
from ablkit.logic import (
    Numeral,
    Sources,
    Struct,
    Term,
    Text,
    arguments,
    functor,
    names_in,
    split_list,
)

from ._engine import is_safe_library
from ._package import problog
from ._tables import facts_of, statement_of
from ._terms import Spellings, exact, from_problog

_REFUSED = {
    r"^\s*:-\s*module\b": "a module header",
    r"^\s*:-\s*(dynamic|discontiguous|table|initialization)\b": "the directive {}",
    r"^\s*:-\s*op\b": "an operator declaration",
    r"-->": "a DCG rule (-->)",
    r"->": "if-then-else (->)",
    r"(?<![\w])!": "the cut (!)",
    r"#[=<>\\]": "clpfd",
}
_LOADING = frozenset({"consult", "use_module", "include", "ensure_loaded"})
_NOT_CODE = re.compile(r"%[^\n]*|/\*.*?\*/|'(?:\\.|[^'\\\n])*'|\"(?:\\.|[^\"\\\n])*\"", re.DOTALL)


def _refuse_misread(name: str, text: str) -> None:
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


class _Factory(problog.program.ExtendedPrologFactory):
    """Builds ProbLog's own terms, and notes how names are spelled."""

    def __init__(self, spellings: Spellings) -> None:
        super().__init__()
        self._spellings = spellings
        self._unrounded: dict[Any, float] = {}

    def build_function(self, name: str, args: Any, location: Any = None, **extra: Any) -> Any:
        name = self._spellings.record(name, len(args))
        return super().build_function(name, args, location, **extra)

    def build_constant(self, value: Any, location: Any = None) -> Any:
        constant = super().build_constant(value, location)
        self._unrounded[constant.location] = value
        return constant

    def build_probabilistic(self, operand1: Any, operand2: Any, **extra: Any) -> Any:
        return super().build_probabilistic(self._as_written(operand1), operand2, **extra)

    def _as_written(self, term: Any) -> Any:
        """Undo the rounding to 15 places, which would make a tiny probability impossible."""
        if term.is_constant():
            return exact(self._unrounded.get(term.location, term.value))
        return term.with_args(*map(self._as_written, term.args))


def parse(name: str, text: str, spellings: Spellings) -> list[tuple[Any, str]]:
    """Return each statement with its file and line."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"problog\.parser")
            statements = problog.parser.PrologParser(_Factory(spellings)).parseString(text + "\n")
    except Exception as error:  # Some malformed statements crash the parser.
        location = getattr(error, "location", None)
        place = f"{name}:{location[1]}" if isinstance(location, tuple) else name
        message = str(getattr(error, "base_message", error))
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
        raise KnowledgeError(f"{place}: syntax error: {message}.") from None
    placed, line, seen = [], 1, 0
    for statement in statements:
        start = max(seen, _offset(statement))
        line += text.count("\n", seen, start)
        seen = start
        placed.append((statement, f"{name}:{line}"))
    return placed


@functools.lru_cache(maxsize=4096)
def read_term(text: str) -> Term:
    """Read one term."""
    return from_problog(parse(text, f"{text}.", Spellings())[0][0], {})


def _offset(statement: Any) -> int:
    """Return where in the text a statement lies, or 0 for one that the parser made up."""
    locations = heads_of(statement)[0].location, statement.location
    return next((where[1] for where in locations if where and where[1]), 0)


def heads_of(statement: Any) -> list[Any]:
    """Return the heads of a fact, a clause or an annotated disjunction."""
    logic = problog.logic
    if isinstance(statement, logic.Or):
        return statement.to_list()
    if isinstance(statement, logic.AnnotatedDisjunction):
        return statement.heads
    return [statement.head if isinstance(statement, logic.Clause) else statement]


def directive(statement: Any) -> Term | None:
    """Return the goal of `:- Goal`."""
    is_directive = heads_of(statement)[0].functor == "_directive"
    return from_problog(statement.body, {}) if is_directive else None


class Reader:
    """Reads a program, with its neighbouring files and tables in place.

    Attributes
    ----------
    spellings
        How it writes each name.
    modules
        The Python files that it uses.
    """

    def __init__(self, files: Sources) -> None:
        self._files = files
        self._seen: set[str] = set()
        self._rows: list[tuple[Struct, str]] = []
        self.spellings = Spellings()
        self.modules: list[str] = []

    def statements(self) -> list[tuple[Any, str]]:
        """Return every statement, with its place."""
        written = list(self._file(self._files.main))
        return written + [(statement_of(row, self.spellings), place) for row, place in self._rows]

    def _file(self, name: str) -> Iterator[tuple[Any, str]]:
        """Yield the statements of a file, each with its place."""
        if name in self._seen:
            return
        self._seen.add(name)
        text = re.sub(r"\A#!", "%!", self._files.read(name))
        _refuse_misread(name, text)
        for statement, place in parse(name, text, self.spellings):
            goal = directive(statement)
            if goal is None or functor(goal) != (",", 2):
                yield from self._expanded(statement, name, place)
                continue
            for part in statement.body.to_list():
                single = problog.logic.Clause(statement.head, part)
                yield from self._expanded(single, name, place)

    def _expanded(self, statement: Any, parent: str, place: str) -> Iterator[tuple[Any, str]]:
        """Yield a statement, or what it loads."""
        goal = directive(statement)
        if goal == Struct("use_module", (Struct("library", ("db",)),)):
            return  # Only csv_load/2 is taken from it, and is read here.
        if functor(goal) == ("csv_load", 2) and all(map(_is_name, arguments(goal))):
            file, predicate = map(_text, arguments(goal))
            self._rows += [(row, place) for row in self._table(file, predicate, parent, place)]
            return
        wanted = arguments(goal)[:1] if functor(goal)[0] in _LOADING else split_list(goal)[0]
        if not wanted or not all(map(_is_name, wanted)):
            self._check(statement, place)
            yield statement, place
            return
        for file in wanted:
            name = self._files.find(_text(file), parent, place, (".pl", "", ".py"))
            if not name.endswith(".py"):
                yield from self._file(name)
            elif self._files.trusted:
                self.modules.append(name)
            else:
                raise self._files.refusal(f"{place}: the rules run the Python module {name}")

    def _table(self, file: str, predicate: str, parent: str, place: str) -> Iterator[Struct]:
        files = self._files
        if files.folder is None and not files.holds(file, parent):
            # As in ProbLog, a program that is given as text has its tables in the current folder.
            if not files.trusted:
                raise files.refusal(f"{place}: csv_load/2 reads {file}, which was not saved")
            files = Sources(files.main, files.texts, Path.cwd())
        name = files.find(file, parent, place, ("",))
        return facts_of(name, files.read(name), predicate)

    def _check(self, statement: Any, place: str) -> None:
        """Refuse what would be ignored, or would read files that are not kept."""
        names = names_in(from_problog(statement.body, {})) if hasattr(statement, "body") else set()
        if "sqlite_load" in names:
            what = "sqlite_load/1. Export the tables, and use csv_load/2"
        elif "csv_load" in names:
            what = "csv_load/2 but as a directive, with the names written out"
        else:
            what = ""
        if what:
            raise KnowledgeError(f"{place}: the ProbLog backend cannot take {what}.")
        if not self._files.trusted and (loaders := names & {"consult", "use_module"}):
            body = statement.body
            if not (body.functor in loaders and body.args and is_safe_library(body.args[0])):
                raise self._files.refusal(f"{place}: the rules load a file, in {body}")


def _is_name(term: Term) -> bool:
    return type(term) in (str, Text, Numeral)


def _text(term: Term) -> str:
    return term if type(term) is str else term.value
