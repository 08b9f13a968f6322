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
_COMPLETIONS = 32
_INFERENCES_PER_QUERY = 200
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
        module, facts = self._scope()
        spell = {label: write(to_term(label)) for label in self.labels}.__getitem__
        answers: list[Answers] = []
        while len(answers) < len(sequences):
            rows, current = [], object()
            for i in range(len(answers), min(len(answers) + _ROWS, len(sequences))):
                if contexts[i] is not current:
                    current = contexts[i]
                    rows.append(f"use({write(self.query)}-{write(self._known(current))})")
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

    def complete(self, pattern: list[list[Any]], context: Any, target: Any) -> list[list[Any]]:
        """Make one call, with the target bound if nothing else could match it."""
        module, facts = self._scope()
        allowance = min(self.limits.inferences, _INFERENCES_PER_QUERY * self.limits.queries)
        exact = not self.matcher.is_soft and self.matcher.tolerance < 1
        wanted = [target] * (exact and type(target) in (int, bool, str))
        call = make_list([self.query, self._known(context), to_term(pattern), to_term(wanted)])
        rows = ask(f"completions({module},{facts},{allowance},{_COMPLETIONS},{write(call)},R)")
        labels = {write(to_term(label)): label for label in self.labels}
        return [[labels[write(as_term(x))] for x in z] for z in rows]

    def _scope(self) -> tuple[str, str]:
        """Return the module, and the assumed facts as text."""
        facts = make_list(self.fact(name, value) for name, value in self.facts.items())
        return cast(SwiDatabase, self.database).module, write(facts)

    def _known(self, context: Any) -> Term:
        return make_list([to_term(context)] * (self.arity(context) - 2))


@functools.lru_cache(maxsize=4096)
def _parse(text: str) -> Term:
    return as_term(ask(f"term_string(R,{write(text)})"))
