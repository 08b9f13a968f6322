"""What all the paths of one trace share: the calls under way, and what was lost."""

import contextlib
import dis
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _equivalents
from ._bytecode import Listing
from ._state import Function, Ref, State, Value

RAISED = "an exception is raised"


class RaisesError(UnsupportedError):
    """The rules raise on this path, and the trace does not follow the exception."""

    def __init__(self) -> None:
        super().__init__(RAISED)


class CaughtError(Exception):
    """The rules raise on this path, which goes on among its frame's `raising` states."""


@dataclass
class Frame:
    """One call, over all its paths.

    `raising` holds the states that have just raised, each with the exception on top of its
    stack. `has_raised` says that some path left the call that way. `earlier` holds states that
    returned before, each group with a condition that all later guards leave unsaid. `rounds`
    counts the iterations of each running loop.
    """

    function: Function
    listing: Listing
    caller: State
    pc: int = 0
    returned: list[State] = field(default_factory=list)
    raising: list[State] = field(default_factory=list)
    has_raised: bool = False
    rounds: dict[float, int] = field(default_factory=dict)
    earlier: list[tuple[list[State], sym.Value]] = field(default_factory=list)

    @property
    def unsaid(self) -> list[sym.Value]:
        """What holds on the paths at hand beside their guards."""
        return [condition for _, condition in self.earlier]

    @property
    def instruction(self) -> dis.Instruction:
        """The instruction at hand."""
        return self.listing.instructions[self.pc]

    @property
    def is_equivalent(self) -> bool:
        """Whether the code is ours, traced in place of a library's."""
        return self.function.globals is vars(_equivalents)

    @property
    def in_try(self) -> bool:
        """Whether the instruction at hand has a handler."""
        return self.pc in self.listing.handlers


class Trace(ABC):
    """One run of the rules on symbolic labels. Where it loses track, it notes so and goes on."""

    def __init__(self, pool: sym.Pool) -> None:
        self.pool = pool
        self.lost: list[tuple[sym.Value, sym.Reason]] = []
        self.frames: list[Frame] = []
        self.reads: dict[Ref, Any] | None = None
        """What the code that runs ahead of its time has read."""
        self.yielded: set[Ref] = set()
        """The objects that the running generators have handed out."""
        self.compares_addresses = False
        self._first_catcher = 0

    @abstractmethod
    def call(
        self, state: State, callee: Value, args: list[Value], keywords: dict[str, Value]
    ) -> list[State]:
        """Call anything. Each state returned has the result on top of its stack."""

    @abstractmethod
    def run(self, caller: State, function: Function, variables: dict[str, Value]) -> list[State]:
        """Run a function's body. Each state returned holds only the result on its stack."""

    def lose(self, condition: sym.Value, error: Exception) -> None:
        """Leave the sequences that meet `condition` to the real function."""
        if condition is not False:
            known = isinstance(error, UnsupportedError)
            what = str(error) if known else f"the tracer failed with {error!r}"
            condition = sym.and_(condition, *(x for frame in self.frames for x in frame.unsaid))
            self.lost.append(
                (condition, sym.Reason(what, self._place(), type(error) is RaisesError))
            )

    def _place(self) -> str:
        for frame in reversed(self.frames):
            if not frame.is_equivalent:
                line = frame.instruction.positions and frame.instruction.positions.lineno
                return f"{Path(frame.function.code.co_filename).name}:{line or '?'}"
        return ""

    def may_catch(self, callers_only: bool = False) -> bool:
        """Tell whether an exception that is raised now would reach a handler."""
        for frame in reversed(self.frames[self._first_catcher :]):
            if frame.is_equivalent:
                return False  # The real function may raise something else, or nothing.
            if frame.in_try and not (callers_only and frame is self.frames[-1]):
                return True
        return False

    @contextlib.contextmanager
    def ahead_of_time(self) -> Iterator[None]:
        """Run code that Python would run later, or never. No present handler sees it raise."""
        outer, self._first_catcher = self._first_catcher, len(self.frames)
        try:
            yield
        finally:
            self._first_catcher = outer

    @contextlib.contextmanager
    def recording(self) -> Iterator[dict[Ref, Any]]:
        """Collect the objects that are read, each as it first was."""
        outer, reads = self.reads, dict[Ref, Any]()
        self.reads = reads
        try:
            yield reads
        finally:
            self.reads = outer
            if outer is not None:
                outer |= reads | outer
