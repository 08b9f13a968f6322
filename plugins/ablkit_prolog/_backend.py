"""Rules as a Prolog file, run by SWI-Prolog."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, cast

from ablkit import Answers
from ablkit.exceptions import UnsupportedError
from ablkit.logic import LogicKB, Term, from_term, make_list, to_term

from ._database import SwiDatabase, load
from ._engine import ask, lock
from ._wire import as_term, write

_ROWS = 4096
_loaded: OrderedDict[Any, SwiDatabase] = OrderedDict()


class PrologKB(LogicKB):
    """A Prolog file, in a module of its own. See `ablkit.logic.LogicKB` for the parameters."""

    suffixes = (".pl", ".pro", ".prolog")

    def load(self) -> SwiDatabase:
        """Load the sources, unless this process has the same ones loaded."""
        with lock:
            database = _loaded.get(self._identity())
            if database is None:
                database = load(self)
                _loaded[self._identity()] = database
            while len(_loaded) > 64:
                _loaded.popitem(last=False)
            return database

    def _identity(self) -> Any:
        return tuple(self.sources.items()), tuple(self.atoms), tuple(self.open_predicates)

    def parse(self, text: str) -> Term:
        """Read a term with the engine."""
        return _parse(text)

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Find all answers for many sequences in each query."""
        module = cast(SwiDatabase, self.database).module
        facts = write(make_list(self.fact(name, value) for name, value in self.facts.items()))
        spell = {label: write(to_term(label)) for label in self.labels}.__getitem__
        answers: list[Answers] = []
        while len(answers) < len(sequences):
            rows, current = [], object()
            for i in range(len(answers), min(len(answers) + _ROWS, len(sequences))):
                if contexts[i] is not current:
                    current = contexts[i]
                    known = make_list([to_term(current)] * (self.arity(current) - 2))
                    rows.append(f"use({write(self.query)}-{write(known)})")
                rows.append(f"[{','.join(map(spell, sequences[i]))}]")
            for row in ask(
                f"solve({module},{facts},{self.limits.inferences},[{','.join(rows)}],R)"
            ):
                try:
                    if type(row) is str:
                        raise UnsupportedError(row.replace(f"{module}:", ""))
                    answers.append(
                        tuple([x if type(x) is int else from_term(as_term(x)) for x in row])
                    )
                except UnsupportedError as error:
                    raise self.failure(
                        str(error), sequences[len(answers)], contexts[len(answers)]
                    ) from None
        return answers


@functools.lru_cache(maxsize=4096)
def _parse(text: str) -> Term:
    return as_term(ask(f"term_string(R,{write(text)})"))
