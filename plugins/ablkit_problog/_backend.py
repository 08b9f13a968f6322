"""Rules as a ProbLog file."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

from ablkit import Answers
from ablkit.exceptions import KnowledgeError, UnsupportedError
from ablkit.logic import LogicKB, Term

from ._database import ProbLogDatabase
from ._reading import parse
from ._terms import from_problog


class ProbLogKB(LogicKB):
    """A ProbLog file, in which a candidate `z` weighs `P(y | z)`.

    See `ablkit.logic.LogicKB` for the parameters.
    """

    suffixes = (".plp", ".problog")
    query_cost = 100

    def load(self) -> ProbLogDatabase:
        """Parse and prepare the sources."""
        return ProbLogDatabase(self)

    def parse(self, text: str) -> Term:
        """Read a term with ProbLog's parser."""
        return _parse(text)

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Ground each sequence with ProbLog's engine, and weigh its answers."""
        goals = [self.goal(z, context) for z, context in zip(sequences, contexts, strict=True)]
        facts = [self.fact(name, value) for name, value in self.facts.items()]
        try:
            answers = cast(ProbLogDatabase, self.database).answers(goals, facts)
        except UnsupportedError as error:
            raise KnowledgeError(f"{self.name}: {error}.") from None
        if answers and isinstance(answers[-1], str):
            raise self.failure(answers[-1], sequences[len(answers) - 1], contexts[len(answers) - 1])
        return list(answers)


@functools.lru_cache(maxsize=4096)
def _parse(text: str) -> Term:
    return from_problog(parse(text, f"{text}.")[0][0], {})
