"""A function's instructions, with what merging needs to know about them.

The front end reads bytecode, not source, so it follows lambdas, notebook cells and
functions that were sent to a worker.
"""

from __future__ import annotations

import dis
import functools
from dataclasses import dataclass
from types import CodeType

_NO_FALL_THROUGH = (
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE_VARARGS",
    "RERAISE",
)


@dataclass(frozen=True)
class Listing:
    """Instructions by index.

    Attributes
    ----------
    jumps
        Where each jump goes.
    meetings
        The indices at which paths are merged, each with the variables still needed.
    loop_ends
        For the head of each loop, the last instruction that jumps back to it.
    """

    instructions: list[dis.Instruction]
    jumps: dict[int, int]
    meetings: dict[int, frozenset[str]]
    loop_ends: dict[int, int]


@functools.lru_cache(maxsize=1024)
def listing(code: CodeType) -> Listing:
    """Decode a code object."""
    instructions = list(dis.get_instructions(code))
    index = {instruction.offset: i for i, instruction in enumerate(instructions)}
    jumps = {i: index[x.argval] for i, x in enumerate(instructions) if x.opcode in dis.hasjrel}
    live = _liveness(instructions, jumps)
    cells = frozenset((*code.co_cellvars, *code.co_freevars, ".yields"))
    statements = [
        i + 1 for i, x in enumerate(instructions) if x.opname.startswith(("STORE_", "POP_TOP"))
    ]
    meetings = {i: live[i] | cells for i in (*jumps.values(), *statements)}
    return Listing(instructions, jumps, meetings, {to: i for i, to in jumps.items() if to <= i})


def _liveness(instructions: list[dis.Instruction], jumps: dict[int, int]) -> list[frozenset[str]]:
    live: list[frozenset[str]] = [frozenset()] * (len(instructions) + 1)
    changed = True
    while changed:
        changed = False
        for i, instruction in reversed(list(enumerate(instructions))):
            after = frozenset() if instruction.opname in _NO_FALL_THROUGH else live[i + 1]
            if i in jumps:
                after |= live[jumps[i]]
            for action, name in reversed(variable_steps(instruction)):
                after = after | {name} if action == "LOAD" else after - {name}
            if after != live[i]:
                live[i], changed = after, True
    return live


def variable_steps(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """List an instruction's loads and stores of local variables; some do two."""
    if "_FAST" not in instruction.opname or instruction.opname == "LOAD_FAST_AND_CLEAR":
        return []
    actions = [
        word for word in instruction.opname.split("_") if word in ("LOAD", "STORE", "DELETE")
    ]
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return list(zip(actions, names, strict=True))
