"""The clauses that an engine has loaded, and SWI-Prolog's dialect."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError
from ablkit.logic import (
    Clause,
    Database,
    Functor,
    Struct,
    Term,
    Var,
    arguments,
    called,
    functor,
    is_ground,
    names_in,
    not_followed,
    struct,
    to_term,
)

from ._arithmetic import OPERATIONS, after_rounding, may_round
from ._engine import RulesError
from ._session import Session
from ._wire import as_term, write

# Built-ins without side effects, which the engine can solve one instance at a time.
_PURE = frozenset(
    """
    < =< > >= =:= =\\= is =.. =@= arg atom_chars atom_codes atom_concat atom_length atom_number
    atom_string atomic_list_concat between callable char_code char_type clumped code_type
    copy_term divmod downcase_atom functor is_set list_to_set max_list min_list must_be nth0
    nth1 number_chars number_codes number_string numlist permutation plus rational select
    split_string string string_chars string_code string_codes string_concat string_length
    string_to_atom sub_atom sub_string succ sum_list sumlist transpose union upcase_atom
    """.split()  # noqa: SIM905
)
# These are pure but for the age or the name of a variable, so only the output may hold one.
_OUTPUT_AT = {
    **dict.fromkeys(("@<", "@=<", "@>", "@>=", "ord_memberchk", "ord_subset"), None),
    **dict.fromkeys(("keysort", "list_to_assoc", "list_to_ord_set", "msort", "sort"), -1),
    **dict.fromkeys(("get_assoc", "put_assoc", "ord_subtract", "ord_union", "term_to_atom"), -1),
    "compare": 0,
}
_IMPURE_FUNCTIONS = frozenset({"random", "random_float", "cputime", "realtime"})
_UPDATES = frozenset({"assert", "asserta", "assertz", "retract", "retractall", "abolish", "erase"})
# The libraries whose predicates the interpreter models.
_STANDARD_LIBRARIES = frozenset({"aggregate", "apply", "dif", "lists", "pairs", "yall"})
_FLAGS_WITHOUT_MEANING = frozenset({"stack_limit", "table_space", "verbose", "verbose_load"})
_BUILTIN_INFERENCES = 1_000_000
# An atom that doubles with each call soon passes this.
_MAX_GOAL_LENGTH = 100_000
_MAX_REMEMBERED = 65_536


class SwiDatabase(Database):
    """The clauses of one session."""

    def __init__(self, session: Session, open_predicates: list[Functor]) -> None:
        self.session = session
        self._remembered = functools.lru_cache(_MAX_REMEMBERED)(session.ask)
        self.module, predicates, imports, flags = session.ask("program(R)")
        predicates = [row for row in predicates if (row[0], row[1]) not in open_predicates]
        super().__init__(_in_file_order(predicates))
        names = {name for clause in self.clauses for name in names_in(clause.body)}
        for name, arity, kind, modes, _ in predicates:
            clauses = self.predicates.setdefault((name, arity), [])
            if kind == "dynamic" and names.isdisjoint(_UPDATES):
                kind = "plain"
            if kind != "plain":
                place = clauses[0].place if clauses else ""
                clauses[:] = [not_followed((name, arity), f"a predicate that is {kind}", place)]
            elif modes:
                clauses[:] = [self._qualifying(clause, modes) for clause in clauses]
        self._foreign = {
            (name, arity) for name, arity, library in imports if library not in _STANDARD_LIBRARIES
        }
        self.predicates |= _prelude(session, {*self.predicates, *self._foreign, *open_predicates})
        # Under other flags the engine does all but the plainest arithmetic itself.
        self.operations = OPERATIONS if _FLAGS_WITHOUT_MEANING.issuperset(flags) else {}
        if "set_prolog_flag" in names:
            self.obstacle = "a clause calls set_prolog_flag/2"

    def _qualifying(self, clause: Clause, modes: list[Any]) -> Clause:
        """Add the module to a meta-predicate's goal arguments, as the engine does in a call."""
        head, body = list(arguments(clause.head)), clause.body
        for i, mode in enumerate(modes):
            if type(mode) is int or mode in (":", "^", "//"):
                given = Var()
                body = Struct(",", (Struct("$qualified", (self.module, given, head[i])), body))
                head[i] = given
        return Clause(struct(functor(clause.head)[0], *head), body, clause.place, clause.text)

    def follows(self, predicate: Functor) -> bool:
        """Accept all but the namesakes that the program imports from other libraries."""
        return predicate not in self._foreign

    def compare(
        self, function: Callable[[Any, Any], bool], a: sym.Value, b: sym.Value
    ) -> sym.Value:
        """Compare as the engine does: older versions round a number that meets a float."""
        if not may_round(a, b):
            return super().compare(function, a, b)
        if not self.operations:
            raise UnsupportedError("a comparison with a float, after set_prolog_flag/2")
        if not self._remembered("( 1r10 =:= 0.1 -> R = 1 ; R = 0 )"):
            return super().compare(function, a, b)
        return sym.apply(after_rounding(function), (a, b), sym.Kind.BOOL)

    def compute(self, name: str, *args: Any) -> Any:
        """Evaluate with `is/2`."""
        if name in _IMPURE_FUNCTIONS:
            raise ValueError(name)
        return self._remembered(f"R is {write(struct(name, *args))}")

    def delegate(self, goal: Term) -> list[Term] | None:
        """Find all solutions with the engine."""
        text = write(goal)
        if len(text) > _MAX_GOAL_LENGTH or not _is_repeatable(goal):
            return None
        try:
            answers = self.session.ask(f"solutions({text},{_BUILTIN_INFERENCES},R)")
        except RulesError:
            return None
        return list(map(as_term, answers))

    def exception(self, goal: Term) -> Term | None:
        """Ask the engine what it throws."""
        if not _is_repeatable(goal):
            return None
        try:
            return as_term(self._remembered(f"exception({write(goal)},{_BUILTIN_INFERENCES},R)"))
        except RulesError:
            return None

    def is_pure(self, predicate: Functor) -> bool:
        """Accept the built-ins that have no side effect."""
        return predicate[0] in _PURE or predicate[0] in _OUTPUT_AT

    def undefined(self, predicates: Iterable[Functor]) -> list[Functor]:
        """Ask the engine, which also knows what it can autoload."""
        wanted = write(to_term(list(predicates)))
        return [(name, arity) for name, arity in self.session.ask(f"undefined({wanted},R)")]


def _is_repeatable(goal: Term) -> bool:
    """Tell whether a pure built-in's solutions depend on nothing but how the goal reads."""
    name, inputs = functor(goal)[0], list(arguments(goal))
    if name not in _OUTPUT_AT:
        return names_in(goal).isdisjoint(_IMPURE_FUNCTIONS)
    if (output := _OUTPUT_AT[name]) is not None and inputs:
        del inputs[output]
    return all(map(is_ground, inputs))


def _in_file_order(predicates: list[Any]) -> list[Clause]:
    """Sort clauses by line, keeping the order within each predicate."""
    rows = []
    for *_, clauses in predicates:
        lines = [line for _, _, _, line, _ in clauses]
        first = min(lines, default=0)
        for line, row in zip(itertools.accumulate(lines, max), clauses, strict=True):
            head, body, place, _, text = row
            rows.append(((line, first), Clause(head, as_term(body), place, text)))
    return [clause for _, clause in sorted(rows, key=operator.itemgetter(0))]


_prelude_clauses: list[Clause] = []


def _prelude(session: Session, taken: set[Functor]) -> dict[Functor, list[Clause]]:
    """Return the prelude, less what the program redefines and whatever relies on that."""
    if not _prelude_clauses:
        path = write(Path(__file__).with_name("prelude.pl").as_posix())
        rows = session.ask(f"file_clauses({path},R)")
        _prelude_clauses.extend(Clause(head, as_term(body)) for head, body in rows)
    while True:
        clauses = [clause for clause in _prelude_clauses if functor(clause.head) not in taken]
        tainted = {
            functor(c.head) for c in clauses if any(functor(g) in taken for g in called(c.body))
        }
        if not tainted:
            break
        taken |= tainted
    predicates: dict[Functor, list[Clause]] = {}
    for clause in clauses:
        predicates.setdefault(functor(clause.head), []).append(clause)
    return predicates
