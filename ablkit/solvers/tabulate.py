"""The route "tabulate": ask the engine about every sequence."""

from collections.abc import Sequence

from ablkit.spaces import Diagram

from ._goal import Goal
from ._solver import Solver
from ._table import Tables

_SMALL = 5_000
"""So few queries take less time than tracing the rules."""


class Tabulate(Solver):
    """Exact for any rules that have few sequences."""

    participle = "tabulated"
    learns = True

    def rank(self, goals: Sequence[Goal]) -> float:
        """Go before the compiler if the table is small, or if noise makes the diagram dense."""
        tables, limit = self.engine.shared(Tables), self.kb.limits.table
        cost = tables.cost({goal.case: tables.everything for goal in goals})
        # The compiler takes at least a step for each goal and label.
        cheaper = cost <= max(_SMALL, len(goals) * len(self.kb.labels))
        small = cost <= limit and (cheaper or self.kb.matcher.is_soft) and not self.kb.draws_facts
        self.remark = (
            f"there are only {self.engine.n_sequences:,} sequences" if small and cost else ""
        )
        return 10 if small else 30

    def solve(self, goals: Sequence[Goal]) -> list[Diagram]:
        """Select each goal's rows from the table of its case."""
        tables = self.engine.shared(Tables)
        roots = tables.roots(goals, {goal.case: tables.everything for goal in goals})
        return [Diagram(self.engine.store, root) for root in roots.tolist()]
