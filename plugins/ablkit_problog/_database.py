"""A program prepared by ProbLog's engine, and ProbLog's dialect."""

import contextlib
import math
import operator
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ablkit import Limits
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, LimitError
from ablkit.knowledge import Distribution
from ablkit.logic import (
    RING,
    Clause,
    Database,
    Functor,
    LogicKB,
    Perceive,
    Struct,
    Term,
    arguments,
    functor,
    is_ground,
    most_general,
    names_in,
    not_followed,
    on_integers,
)

from ._clauses import SAME_AS_IN_PROLOG, clauses_of, provided
from ._engine import Engine, Formula, GuardedEngine, TooLongError, UnsafeError, running
from ._evidence import observed
from ._inference import EVIDENCE, Weighed, weighed
from ._learnable import distributions_in, mark
from ._networks import is_neural, networks_in
from ._package import problog
from ._reading import Reader, directive, parse
from ._terms import CONNECTIVES, as_stored, exact, from_problog
from ._wiring import HOLDS, MisreadError

# Deterministic built-ins, which the engine can solve one instance at a time.
_PURE = frozenset(
    """
    =.. arg atom atom_number atomic between callable compound float functor integer max_list
    min_list number plus simple succ sum_list
    """.split()  # noqa: SIM905
)
# These are pure but for the numbers of variables, so only the output may hold one.
_OUTPUT_AT = {**dict.fromkeys(("@<", "@=<", "@>", "@>=")), "compare": 0, "sort": 1}
_RANDOM = frozenset({"$choice", "select_uniform", "select_weighted", "sample_uniform1"})
_EVIDENCE = ("evidence", 1), ("evidence", 2)
# What changes the program as it runs.
_UPDATES = frozenset({"assertz", "retract", "retractall", "consult", "use_module", "nocache"})
# The share of `Limits.work` for the exact inference of one sequence, and for a quick one.
_INFERENCE_SHARE, _HURRIED_SHARE = 4, 200


class GroundingError(KnowledgeError):
    """ProbLog raised, or was stopped."""


class ProbLogDatabase(Database):
    """The program's clauses, with those of the libraries that it uses."""

    calls_control = False
    operations = {  # noqa: RUF012
        **RING,
        ("/", 2): partial(sym.binary, operator.truediv),
        ("//", 2): partial(sym.binary, operator.floordiv),
        ("rem", 2): on_integers(partial(sym.binary, operator.mod)),
        ("**", 2): on_integers(partial(sym.binary, operator.pow)),
        ("^", 2): on_integers(partial(sym.binary, operator.pow)),
        ("float", 1): lambda x: sym.binary(operator.mul, x, 1.0),
    }

    def __init__(self, kb: LogicKB) -> None:
        self._files, self._limits = kb.files, kb.limits
        self._program: Any = None
        self.slow_lengths: set[int] = set()
        self._engine = self._new_engine()
        reader = Reader(kb.files)
        self._spellings = reader.spellings
        with sym.deep_recursion():
            written = reader.statements()
            self.networks = networks_in(written, self._spellings)
            statements = [pair for pair in written if not is_neural(pair[0])]
            if self.networks:
                statements += [(rule, "") for rule, _ in parse("", HOLDS, self._spellings)]
            learned = distributions_in(statements)
            names = {number: each.outcomes[0] for number, each in learned.items()}
            self.starts = {names[number]: each for number, each in learned.items()}
            own = [
                clause
                for number, (statement, place) in enumerate(statements)
                if directive(statement) is None
                for clause in clauses_of(statement, place, number, names.get(number, ""))
            ]
        for number, name in names.items():
            mark(statements[number][0], name)
        own[:0] = [clause for network in self.networks for clause in network.clauses]
        defined = {functor(clause.head) for clause in own}
        if clash := defined.intersection(kb.open_predicates):
            raise KnowledgeError(
                f"{kb.name} must not define {min(clash)[0]}: it is an unknown fact."
            )
        labels = [
            Clause(Struct(atom, (as_stored(atom),)))
            for atom in (() if self.networks else kb.atoms)
            if (atom, 1) not in defined and f"{atom}/1" not in self._engine.get_builtins()
        ]
        facts = [self._spellings.to_problog(clause.head) for clause in labels]
        neural = [statement for network in self.networks for statement in network.statements]
        try:
            self._prepare([*neural, *(pair[0] for pair in statements), *facts], reader.modules)
            own += self._gather_evidence(defined)
        except GroundingError as error:
            raise KnowledgeError(f"{kb.name}: {error}.") from None
        library, self._modelled = provided(self._engine_name)
        super().__init__([*own, *labels, *library])
        self._find_obstacles(own, [directive(statement) for statement, _ in statements])

    def _new_engine(self) -> Engine:
        return Engine() if self._files.trusted else GuardedEngine()

    @contextlib.contextmanager
    def _running(
        self,
        program: Any,
        limits: Limits,
        perceive: Perceive | None = None,
        steps: float = math.inf,
    ) -> Iterator[None]:
        """Run the engine, and turn whatever stops it into a `KnowledgeError`."""
        try:
            with running(program, limits, perceive, steps):
                yield
        except BaseException as error:
            # An engine that was stopped keeps its stack, and cannot be used again.
            stopped, self._engine = self._engine, self._new_engine()
            self._engine.unknown = stopped.unknown
            stopped.shrink_stack()
            if isinstance(error, UnsafeError):
                raise self._files.refusal(f"{self._files.main}: {error}") from None
            if isinstance(error, MisreadError | TooLongError) or not isinstance(error, Exception):
                raise
            message = getattr(error, "base_message", None) or str(error) or type(error).__name__
            raise GroundingError(message.rstrip(".")) from None

    def _prepare(self, statements: list[Any], modules: list[str]) -> None:
        """Compile the statements, load the Python modules, and run the directives."""
        with self._running(None, self._limits), tempfile.TemporaryDirectory() as folder:
            self._program = problog.clausedb.ClauseDB(builtins=self._engine.get_builtins())
            for statement in statements:
                self._program.add_statement(statement)
            for name in modules:
                copy = Path(folder, Path(name).name)
                copy.write_text(self._files.read(name), encoding="utf-8")
                self._program.use_module(problog.logic.Term(str(copy)), None)
        with self._running(self._program, self._limits):
            self._engine.prepare(self._program)

    def _gather_evidence(self, defined: set[Functor]) -> list[Clause]:
        """Define a predicate that holds where all the evidence does, and return its clause."""
        if defined.isdisjoint(_EVIDENCE):
            return []
        with self._running(self._program, self._limits):
            literals = observed(self._engine, self._program, defined.intersection(_EVIDENCE))
            head = self._spellings.to_problog(EVIDENCE)
            rule = problog.logic.Clause(head, problog.logic.And.from_list(literals))
            self._program.add_statement(rule)
            self.evidence = EVIDENCE
            return clauses_of(rule, "", EVIDENCE)

    def _definition(self, predicate: Functor) -> Any:
        """Return the engine's node for a predicate, which is empty if nothing defines it."""
        index = self._program.find(self._spellings.to_problog(most_general(predicate)))
        return () if index is None else self._program.get_node(index)

    def _engine_name(self, predicate: Functor) -> str | None:
        return getattr(self._definition(predicate), "functor", None)

    def _find_obstacles(self, own: list[Clause], directives: list[Term]) -> None:
        """Keep the interpreter from what its clauses do not say in full."""
        names = {name for clause in own for name in names_in(clause.body)}
        self.probabilistic = not names.isdisjoint(_RANDOM)
        names |= {name for goal in directives for name in names_in(goal)} - {"use_module"}
        self._changes_itself = not names.isdisjoint(_UPDATES)
        if updates := names & _UPDATES:
            self.obstacle = f"the program changes itself, by {min(updates)}"
        for name, arity in self._spellings.ambiguous:
            self.obstacle = f"{name}/{arity} is written in two ways, which ProbLog may tell apart"
        for key in {functor(clause.head) for clause in own}:
            if len(getattr(self._definition(key), "children", ())) != len(self.predicates[key]):
                self.predicates[key] = [not_followed(key, "a predicate that a module adds to")]

    def _formula(self, goals: Sequence[Term], facts: Sequence[Term]) -> Any:
        program, formula = self._program.extend() if facts else self._program, Formula()
        for fact in facts:
            program.add_fact(self._spellings.to_problog(fact))
        for goal in goals:
            self._engine.ground(program, self._spellings.to_problog(goal), formula, label="query")
        return formula

    def has_answers(
        self, facts: Sequence[Term], goal: Struct, perceive: Perceive, steps: float
    ) -> bool:
        """Tell whether a goal has any proof, or raise `GroundingError`."""
        with self._running(self._program, self._limits, perceive, steps):
            return any(key is not None for _, key in self._formula([goal], facts).queries())

    def ground(
        self,
        goals: Sequence[Term],
        facts: Sequence[Term],
        distributions: Mapping[str, Distribution],
        limits: Limits,
        perceive: Perceive | None = None,
        steps: float = math.inf,
    ) -> Weighed:
        """Return the answers of the goals given the evidence, or raise `GroundingError`.

        With a bound on the `steps`, inference is cut short too, by `TooLongError`.
        """
        evidence = [] if self.evidence is None else [self.evidence]
        with self._running(self._program, limits, perceive, steps):
            formula = self._formula([*goals, *evidence], facts)
            is_hurried = steps < math.inf
            work = limits.work // (_HURRIED_SHARE if is_hurried else _INFERENCE_SHARE)
            if (found := weighed(formula, distributions, work)) is not None:
                return found
            if is_hurried:
                raise TooLongError
            raise LimitError("exact inference over this many random choices passes Limits.work")

    def follows(self, predicate: Functor) -> bool:
        """Accept the few models that hold in both dialects."""
        return predicate in SAME_AS_IN_PROLOG or predicate in self._modelled

    def finish(self, value: sym.Value) -> sym.Value:
        """Round floats to 15 places, as ProbLog's constants do."""
        return as_stored(value)

    def compute(self, name: str, *args: Any) -> Any:
        """Evaluate with ProbLog's own functions."""
        value = problog.logic.compute_function(name, list(map(exact, args)))
        if type(value) not in (int, float):
            raise TypeError(value)
        return value

    def delegate(self, goal: Term) -> list[Term] | None:
        """Find all solutions with the engine."""
        name, inputs = functor(goal)[0], list(arguments(goal))
        if _OUTPUT_AT.get(name) is not None:
            del inputs[_OUTPUT_AT[name]]  # type: ignore[arg-type]
        if name in _OUTPUT_AT and not all(map(is_ground, inputs)):
            return None
        if not names_in(goal).isdisjoint(CONNECTIVES):
            return None
        query = self._spellings.to_problog(goal)
        try:
            with self._running(self._program, self._limits):
                rows = self._engine.query(self._program, query, silent_fail=False)
        except GroundingError:
            return None
        answers = [query.with_args(*row) for row in rows]
        terms = [from_problog(answer, {}) for answer in answers]
        # A name that the engine spells in its own way may not match the program's.
        respelled = (self._spellings.to_problog(term) for term in terms)
        return terms if all(map(_same_names, answers, respelled)) else None

    def is_pure(self, predicate: Functor) -> bool:
        """Accept the deterministic built-ins."""
        if predicate[0] not in _PURE and predicate[0] not in _OUTPUT_AT:
            return False
        return predicate in self._modelled or self._is_builtin(predicate)

    def _is_builtin(self, predicate: Functor) -> bool:
        return f"{predicate[0]}/{predicate[1]}" in self._engine.get_builtins()

    def undefined(self, predicates: Iterable[Functor]) -> list[Functor]:
        """Look each predicate up among the built-ins and the prepared clauses."""
        if self._changes_itself or self._engine.unknown == self._engine.UNKNOWN_FAIL:
            return []
        return [key for key in predicates if not (self._is_builtin(key) or self._definition(key))]


def _same_names(a: Any, b: Any) -> bool:
    if problog.logic.is_variable(a):
        return True
    return a.functor == b.functor and all(map(_same_names, a.args, b.args))
