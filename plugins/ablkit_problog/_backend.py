"""Rules as a ProbLog file."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Answers
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, LimitError, UnsupportedError
from ablkit.knowledge import KnowledgeBase
from ablkit.logic import Functor, LogicKB, Perceive, Struct, Term, declares_nets, functor, variables
from ablkit.solvers import agree

if TYPE_CHECKING:
    from ._database import ProbLogDatabase
    from ._inference import Weighed
    from ._perception import Perception

# The other modules import ProbLog, which is slow, so they are imported when first needed.

# Where the engine is slow, it is still shown so many positions of a sequence, or as many as it can.
_START = 6


class ProbLogKB(LogicKB):
    """A ProbLog file, in which a candidate `z` weighs `P(y | z)`.

    See `ablkit.logic.LogicKB` for the parameters. A DeepProbLog program declares its labels with
    `nn(...)`, and its `query` takes instances, or lists of them, with the target last. It is a
    name, or a call with a variable for each instance, such as "add([A, B], [C], Sum)".
    """

    suffixes = (".plp", ".problog")
    query_cost = 100

    def __init__(self, source: Any, labels: Iterable[Any] | None = None, **options: Any) -> None:
        super().__init__(source, labels, **options)
        self.distributions = self._program.starts
        if self._program.evidence is not None and not self.unknown:
            self._check_evidence()
        if self._perception is None:
            return
        shared = {net: self.nets[net] for net in self._perception.shared}
        declared = shared or self._perception.labels
        if labels is not None and repr(self.options["labels"]) != repr(declared):
            raise ValueError(f"{self.name} declares the labels {declared}. Leave labels out.")
        # Only the loaded program tells whether several nets read one instance.
        options = self.options | {"labels": declared}
        KnowledgeBase.__init__(self, **options)

    @classmethod
    def accepts(cls, source: Any) -> bool:
        """Take a `.pl` file too, if it declares nets."""
        return super().accepts(source) or declares_nets(source)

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

    @property
    def _program(self) -> ProbLogDatabase:
        return cast("ProbLogDatabase", self.database)

    def _check_evidence(self) -> None:
        from ._database import GroundingError

        try:
            self._program.ground([], [], self.distributions, self.limits)
        except GroundingError as error:
            raise KnowledgeError(f"{self.name}: {error}.") from None

    def ground(self, z: list[Any], context: Any) -> sym.Program:
        """Return the answers for one sequence, as conditions on the random choices."""
        return self._weighed(z, context).program

    def _weighed(self, z: list[Any], context: Any) -> Weighed:
        """Ask ProbLog's engine, unless that is slow and the interpreter can stand in.

        The engine lists every value that a running total of random choices may have, so its time
        can grow with the cube of the length.
        """
        from ._engine import TooLongError

        if self._program.probabilistic:
            if len(z) not in self._program.slow_lengths:
                with contextlib.suppress(TooLongError):
                    return self._by_engine(z, context, is_hurried=True)
                self._program.slow_lengths.add(len(z))
            if self._agrees_on_a_start(z, context) and (followed := self._followed(z, context)):
                return followed
        return self._by_engine(z, context)

    def _followed(self, z: list[Any], context: Any) -> Weighed | None:
        """Weigh a sequence with the interpreter; None if it loses track."""
        from ._inference import Weighed

        with (
            sym.deep_recursion(),
            contextlib.suppress(LimitError, UnsupportedError, RecursionError),
        ):
            program = super().ground(z, context)
            if (chances := program.evaluate(())) is not None:
                return Weighed(program, chances)
        return None

    def _agrees_on_a_start(self, z: list[Any], context: Any) -> bool:
        """Tell whether the interpreter gives the engine's answers for a start that has some."""
        from ._engine import TooLongError

        for length in range(min(len(z) - 1, _START), 0, -1):
            if length in self._program.slow_lengths:
                continue
            try:
                expected = self._by_engine(z[:length], context, is_hurried=True).chances
            except TooLongError:
                self._program.slow_lengths.add(length)
            except KnowledgeError:
                continue  # The rules may take only some lengths.
            else:
                if expected:
                    followed = self._followed(z[:length], context)
                    return followed is not None and agree(expected, followed.chances)
        return False

    def _by_engine(self, z: list[Any], context: Any, is_hurried: bool = False) -> Weighed:
        from ._database import GroundingError
        from ._engine import quick_steps

        facts = [self.fact(name, value) for name, value in self.facts.items()]
        goals, perceive = [self.goal(z, context)], self.perceiver(z)
        steps = quick_steps(len(z)) if is_hurried else math.inf
        try:
            return self._program.ground(
                goals, facts, self.distributions, self.limits, perceive, steps
            )
        except GroundingError as error:
            raise self.failure(str(error), z, context) from None

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Ground each sequence, and weigh its answers."""
        answers: list[Answers] = []
        for z, context in zip(sequences, contexts, strict=True):
            found = self._weighed(z, context).chances
            is_certain = not self._program.probabilistic and set(found.values()) <= {1}
            answers.append(tuple(found) if is_certain else found)
        return answers

    # DeepProbLog

    def declared_labels(self) -> list[Any]:
        """Return the labels of all nets, each once."""
        from ._networks import labels_of, networks_in
        from ._reading import Reader

        reader = Reader(self.files)
        with sym.deep_recursion():
            labels = labels_of(networks_in(reader.statements(), reader.spellings))
        return labels or super().declared_labels()

    @cached_property
    def _perception(self) -> Perception | None:
        from ._perception import Perception
        from ._wiring import Wirings

        if not (networks := self._program.networks):
            return None
        values = {name: values[0] for name, values in self.unknown.items()} | self.facts
        facts = [self.fact(name, value) for name, value in values.items()]
        answers = partial(self._program.has_answers, facts)
        wirings = Wirings(self._call, [arity for _, arity in self.queries], networks, answers)
        widths = [len(variables(self._call))] if type(self._call) is Struct else []
        counts = [n - ends for n in widths or [key[1] for key in self.queries] for ends in (1, 0)]
        return Perception(f"{self.query} in {self.name}", networks, wirings, counts)

    @property
    def _call(self) -> Term:
        return self.parse(self.query) if "(" in self.query else self.query

    @property
    def queries(self) -> list[Functor]:
        """The predicates that the query may call. With nets, they may have any arity."""
        if not self._program.networks:
            return super().queries
        name, arity = functor(self._call)
        found = [key for key in self._program.predicates if key[0] == name and key[1] > 0]
        if found := sorted(key for key in found if arity in (0, key[1])):
            return found
        raise KnowledgeError(
            f"{self.name} does not define {self.query}.{self.hint(name)} Name the predicate that "
            "takes the instances with query=."
        )

    @property
    def nets(self) -> dict[str, list[Any]]:
        """The labels of each net that the program declares, in the order of its outputs."""
        return {} if self._perception is None else dict(self._perception.nets)

    def readers(self, length: int) -> list[str]:
        """Return the name of the net that perceives each position."""
        return [] if self._perception is None else self._perception.readers(length)

    def domains(self, length: int) -> list[Array]:
        """Give each position the labels of its net."""
        if len(self.nets) < 2 or self.attributes:
            return super().domains(length)
        columns = {net: np.sort(self.encode(labels)) for net, labels in self.nets.items()}
        return [columns[net] for net in self.readers(length)]

    def allowed(self, length: int) -> Array:
        """Return a (length, labels) Boolean array of what each position may be."""
        allowed = np.zeros((length, len(self.labels)), bool)
        for position, domain in enumerate(self.domains(length)):
            allowed[position, domain] = True
        return allowed

    def goal(self, labels: Sequence[Any], context: Any) -> Struct:
        """Return the query for one sequence. With nets, it holds instances in place of labels."""
        if self._perception is None:
            return super().goal(labels, context)
        return self._perception.goal(len(labels), None if context is None else self.term(context))

    def perceiver(self, labels: Sequence[Any]) -> Perceive | None:
        """Return how the nets read these labels."""
        return None if self._perception is None else self._perception.perceiver(labels)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k != "_perception"}
