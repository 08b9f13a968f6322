"""Rules as a ProbLog file."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Answers
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError
from ablkit.knowledge import KnowledgeBase
from ablkit.logic import Functor, LogicKB, Perceive, Struct, Term, declares_nets, functor, variables

if TYPE_CHECKING:
    from ._database import ProbLogDatabase
    from ._perception import Perception

# The other modules import ProbLog, which is slow, so they are imported when first needed.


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
        KnowledgeBase.__init__(self, **self.options | {"labels": declared})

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
        """Ground one sequence with ProbLog's engine."""
        from ._database import GroundingError

        facts = [self.fact(name, value) for name, value in self.facts.items()]
        goals, perceive = [self.goal(z, context)], self.perceiver(z)
        try:
            return self._program.ground(goals, facts, self.distributions, self.limits, perceive)
        except GroundingError as error:
            raise self.failure(str(error), z, context) from None

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Ground each sequence, and weigh its answers."""
        answers: list[Answers] = []
        for z, context in zip(sequences, contexts, strict=True):
            with sym.deep_recursion():
                found = self.ground(z, context).evaluate(()) or {}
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
