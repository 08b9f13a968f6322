"""A function's instructions, with what the interpreter needs to know about their flow.

The front end reads bytecode, not source, so it follows lambdas, notebook cells and
functions that were sent to a worker.
"""

import dis
import functools
import opcode
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

YIELDS = ".yields"
"""The hidden variable with the list of what a generator has yielded."""
HANDLING = ".handling"
"""The hidden variable with the exception that is being handled."""

_NO_FALL_THROUGH = (
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
    "RETURN_VALUE",
    "RAISE_VARARGS",
    "RERAISE",
)


class Handler(NamedTuple):
    """Where an exception goes, and how much of the stack it keeps."""

    target: int
    depth: int
    pushes_place: bool


@dataclass(frozen=True)
class Listing:
    """Instructions by index.

    Attributes
    ----------
    jumps
        Where each jump goes.
    handlers
        The handler of each instruction within a `try`.
    meetings
        The indices at which paths are merged, each with the variables still needed.
    turns
        When a path that waits at each index goes on. Handlers come first, to catch up.
    loop_turns
        The turn of a path that comes back to the head of a loop: after the loop's body.
    while_turns
        Those of the loops that may never end.
    """

    instructions: list[dis.Instruction]
    jumps: dict[int, int]
    handlers: dict[int, Handler]
    meetings: dict[int, frozenset[str]]
    turns: list[int]
    loop_turns: dict[int, float]
    while_turns: frozenset[float]

    def turn(self, source: int, target: int) -> float:
        """Return when a path that went from `source` to `target` goes on."""
        leaves_handler = self.turns[source] < 0 <= self.turns[target]
        if leaves_handler or self.turns[target] <= self.turns[source]:
            return self.loop_turns.get(target, self.turns[target])
        return self.turns[target]


@functools.lru_cache(maxsize=1024)
def listing(code: CodeType) -> Listing:
    """Decode a code object."""
    instructions = list(dis.get_instructions(code))
    index = {instruction.offset: i for i, instruction in enumerate(instructions)}
    jumps = {i: index[x.argval] for i, x in enumerate(instructions) if x.opcode in dis.hasjump}
    handlers = _handlers(code, instructions, index)
    successors = [
        [i + 1] * (x.opname not in _NO_FALL_THROUGH) + ([jumps[i]] if i in jumps else [])
        for i, x in enumerate(instructions)
    ]
    live = _liveness(instructions, successors, handlers)
    always = frozenset((*code.co_cellvars, *code.co_freevars, YIELDS, HANDLING))
    statements = [
        i + 1 for i, x in enumerate(instructions) if x.opname.startswith(("STORE_", "POP_TOP"))
    ]
    targets = [*jumps.values(), *(handler.target for handler in handlers.values())]
    meetings = {i: live[i] | always for i in (*targets, *statements)}
    turns = _turns(successors)
    loop_turns = _loop_turns(instructions, jumps, turns)
    whiles = [turn for head, turn in loop_turns.items() if _for_at(instructions, head) is None]
    return Listing(instructions, jumps, handlers, meetings, turns, loop_turns, frozenset(whiles))


def _handlers(
    code: CodeType, instructions: list[dis.Instruction], index: dict[int, int]
) -> dict[int, Handler]:
    """Find the handlers, but for those that only tidy up on an exception's way out."""
    handlers = {
        index[offset]: Handler(index[entry.target], entry.depth, entry.lasti)
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
        if offset in index
    }

    def may_catch(i: int) -> bool:
        if i not in handlers:
            return False
        target = handlers[i].target
        return instructions[target].opname == "PUSH_EXC_INFO" or may_catch(target)

    return {i: handler for i, handler in handlers.items() if may_catch(i)}


def _turns(successors: list[list[int]]) -> list[int]:
    """Give each instruction its index as its turn; below 0 if only an exception leads to them."""
    reached, pending = set(), [0]
    while pending:
        if (i := pending.pop()) not in reached:
            reached.add(i)
            pending += successors[i]
    return [i if i in reached else i - len(successors) for i in range(len(successors))]


def _loop_turns(
    instructions: list[dis.Instruction], jumps: dict[int, int], turns: list[int]
) -> dict[int, float]:
    ends = {head: i for i, head in jumps.items() if turns[head] <= turns[i]}
    for head, end in ends.items():
        if (test := _for_at(instructions, head)) is not None:
            # The body goes on past its last jump back if it ends in a return.
            body = [i for i in range(end, jumps[test]) if (turns[i] < 0) == (turns[head] < 0)]
            ends[head] = max(body, default=end)
    # Of loops that end together, the inner one goes first.
    return {head: turns[end] + 1 / (2 + head) for head, end in ends.items()}


def _for_at(instructions: list[dis.Instruction], head: int) -> int | None:
    """Return the index of the instruction that takes a loop's next item; None for a `while`."""
    while instructions[head].opname == "EXTENDED_ARG":
        head += 1
    return head if instructions[head].opname == "FOR_ITER" else None


def _liveness(
    instructions: list[dis.Instruction], successors: list[list[int]], handlers: dict[int, Handler]
) -> list[frozenset[str]]:
    """List the local variables that may still be read, before each instruction."""
    live: list[frozenset[str]] = [frozenset()] * (len(instructions) + 1)
    changed = True
    while changed:
        changed = False
        for i, instruction in reversed(list(enumerate(instructions))):
            needed = frozenset[str]().union(*(live[j] for j in successors[i]))
            for action, name in reversed(variable_steps(instruction)):
                needed = needed - {name} if action == "STORE" else needed | {name}
            if i in handlers:
                needed |= live[handlers[i].target]
            if needed != live[i]:
                live[i], changed = needed, True
    return live


def common_constant(instruction: dis.Instruction) -> Any:
    """Return what a `LOAD_COMMON_CONSTANT` loads."""
    return opcode._common_constants[instruction.arg]  # type: ignore[attr-defined]


def variable_steps(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """List an instruction's loads and stores of local variables; some do two."""
    if "_FAST" not in instruction.opname:
        return []
    actions = [
        word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")
    ]
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return list(zip(actions, names, strict=True))
