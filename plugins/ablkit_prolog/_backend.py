"""Rules as a Prolog file, run by SWI-Prolog."""

import uuid
from collections import OrderedDict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

from ablkit import Answers
from ablkit.exceptions import KnowledgeError, UnsupportedError
from ablkit.logic import LogicKB, Term, declares_nets, from_term, make_list, to_term

from ._database import SwiDatabase
from ._engine import RulesError
from ._session import Session, lock, read_term
from ._wire import as_term, write

_ROWS = 4096
_COMPLETIONS = 32
# What rules that only test get for a call with variables, for each of `Limits.queries`.
_INFERENCES_PER_QUERY = 200
# A worker gets a new copy of the knowledge base with each task, and finds the program here.
_MAX_LOADED = 16
_loaded: OrderedDict[str, SwiDatabase] = OrderedDict()


class PrologKB(LogicKB):
    """A Prolog file, in an engine of its own. See `ablkit.logic.LogicKB` for the parameters."""

    suffixes = (".pl", ".pro", ".prolog")
    takes_symbolic_context = True

    @classmethod
    def accepts(cls, source: Any) -> bool:
        """Leave DeepProbLog's programs, which end in `.pl` too, to the ProbLog backend."""
        return super().accepts(source) and not declares_nets(source)

    @cached_property
    def _load_id(self) -> str:
        """What the copies of this knowledge base share with it, and no other has."""
        return uuid.uuid4().hex

    def load(self) -> SwiDatabase:
        """Load the sources, unless a copy of this knowledge base has done so in this process."""
        with lock:
            if self._load_id not in _loaded:
                open_predicates = self.open_predicates
                session = Session(self.files, self.query, self.atoms, open_predicates, self.limits)
                _loaded[self._load_id] = SwiDatabase(session, open_predicates)
            _loaded.move_to_end(self._load_id)
            while len(_loaded) > _MAX_LOADED:
                _loaded.popitem(last=False)
            return _loaded[self._load_id]

    def parse(self, text: str) -> Term:
        """Read a term with the engine."""
        return read_term(text)

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Find all answers for many sequences in each query."""
        answers: list[Answers] = []
        for start in range(0, len(sequences), _ROWS):
            batch = slice(start, start + _ROWS)
            answers += self._solve_batch(sequences[batch], contexts[batch])
        return answers

    def _solve_batch(
        self, sequences: Sequence[list[Any]], contexts: Sequence[Any]
    ) -> list[Answers]:
        # Labels go by address, since 1, 1.0 and True are one key of a dict.
        spelled = {id(label): write(to_term(label)) for label in self.labels}
        rows, current = [], object()
        for z, context in zip(sequences, contexts, strict=True):
            if context is not current:
                current = context
                rows.append(f"use({write(self.query)}-{write(self._known(context))})")
            labels = [spelled.get(id(label)) or write(to_term(label)) for label in z]
            rows.append(f"[{','.join(labels)}]")
        answers: list[Answers] = []
        try:
            for row in self._ask(f"solve({self.limits.inferences},[{','.join(rows)}],R)"):
                answers.append(tuple([x if type(x) is int else from_term(as_term(x)) for x in row]))
        except (RulesError, UnsupportedError) as error:
            culprit = error.row if isinstance(error, RulesError) else len(answers)
            if culprit is None and len(sequences) > 1:
                raise KnowledgeError(f"{self.name}: {error}.") from None
            culprit = culprit or 0
            raise self.failure(str(error), sequences[culprit], contexts[culprit]) from None
        return answers

    def complete(self, pattern: list[list[Any]], context: Any, target: Any) -> list[list[Any]]:
        """Make one call, with the target bound if nothing else could match it."""
        most = self.limits.inferences
        budget = [_COMPLETIONS, min(most, _INFERENCES_PER_QUERY * self.limits.queries), most]
        exact = not self.matcher.is_soft and self.matcher.tolerance < 1
        wanted = [target] if exact and type(target) in (int, bool, str) else []
        call = make_list([self.query, self._known(context), to_term(pattern), to_term(wanted)])
        try:
            rows = self._ask(f"completions({write(to_term(budget))},{write(call)},R)")
        except RulesError:
            return []
        return [[options[i] for options, i in zip(pattern, row, strict=True)] for row in rows]

    def _ask(self, goal: str) -> Any:
        """Run a goal of the bridge under the assumed facts."""
        facts = make_list(self.fact(name, value) for name, value in self.facts.items())
        return cast(SwiDatabase, self.database).session.ask(f"assume({write(facts)}),{goal}")

    def _known(self, context: Any) -> Term:
        return make_list([to_term(context)] * (self.arity(context) - 2))
