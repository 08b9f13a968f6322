"""Rules as a ProbLog file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from ablkit import Answers
from ablkit.logic import LogicKB, Term

if TYPE_CHECKING:
    from ._database import ProbLogDatabase

# The other modules import ProbLog, which is slow, so they are imported when first needed.


class ProbLogKB(LogicKB):
    """A ProbLog file, in which a candidate `z` weighs `P(y | z)`.

    See `ablkit.logic.LogicKB` for the parameters.
    """

    suffixes = (".plp", ".problog")
    query_cost = 100

    def load(self) -> ProbLogDatabase:
        """Parse and prepare the sources."""
        from ._database import ProbLogDatabase

        return ProbLogDatabase(self)

    def parse(self, text: str) -> Term:
        """Read a term with ProbLog's parser."""
        from ._reading import read_term

        return read_term(text)

    def term(self, value: Any) -> Term:
        """Turn data into a term as ProbLog holds it."""
        from ._terms import as_stored

        return as_stored(super().term(value))

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Ground each sequence with ProbLog's engine, and weigh its answers."""
        from ._database import GroundingError

        database = cast("ProbLogDatabase", self.database)
        facts = [self.fact(name, value) for name, value in self.facts.items()]
        answers = []
        for z, context in zip(sequences, contexts, strict=True):
            try:
                answers.append(database.answers(self.goal(z, context), facts, self.limits))
            except GroundingError as error:
                raise self.failure(str(error), z, context) from None
        return answers
