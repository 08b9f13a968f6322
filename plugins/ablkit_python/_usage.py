"""Which names a function's code reads, and which it writes, without running it."""

import dis
import functools
import hashlib
import marshal
import re
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from ._bytecode import common_constant

_MUTATORS = frozenset({
    "add", "append", "appendleft", "clear", "discard", "extend", "insert", "move_to_end", "pop",
    "popitem", "popleft", "remove", "setdefault", "update",
})  # fmt: skip
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM")


class Write(NamedTuple):
    """A variable or an attribute that code changes, such as a counter or a cache."""

    name: str
    is_attribute: bool = False
    in_place: bool = False
    key: str | None = None
    """The one entry that is changed in place, if the code spells it out."""


@dataclass
class Usage:
    """What a function does, with the functions defined inside it, and without line numbers."""

    digest: bytes = b""
    constants: list[Any] = field(default_factory=list)
    global_names: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)
    writes: set[Write] = field(default_factory=set)


@functools.lru_cache(maxsize=1024)
def usage_of(code: CodeType) -> Usage:
    """Read a code object."""
    usage, instructions = Usage(), list(dis.get_instructions(code))
    n_parameters = code.co_argcount + code.co_kwonlyargcount
    steps: list[Any] = [code.co_varnames[:n_parameters], code.co_argcount, code.co_exceptiontable]
    for index, instruction in enumerate(instructions):
        name, value = instruction.opname, instruction.argval
        if instruction.opcode in dis.hasconst:
            value = code.co_consts[instruction.arg or 0]
        elif name == "LOAD_COMMON_CONSTANT":
            value = common_constant(instruction)
        if type(value) is CodeType:
            value = _include(usage, value)
        elif name in _CONSTANT_LOADS and not callable(value):
            usage.constants.append(value)
        elif name in ("LOAD_GLOBAL", "LOAD_NAME"):
            usage.global_names.add(value)
        elif name in _ATTRIBUTE_LOADS:
            usage.attributes.add(value)
        elif name == "IMPORT_NAME":
            usage.imports.add(value)
        steps.append((name, _spelled(value, instruction)))
        if code.co_name not in _CONSTRUCTORS and (write := _write_at(code, instructions, index)):
            usage.writes.add(write)
    usage.digest = hashlib.sha256(marshal.dumps(steps, 2)).digest()
    # Text may name what is looked up by `eval`, `globals()` or `attrgetter`.
    words = re.findall(r"\w+", " ".join(x for x in usage.constants if type(x) is str))
    usage.attributes.update(words)
    if usage.global_names & {"eval", "exec", "globals"}:
        usage.global_names.update(words)
    return usage


def _spelled(value: Any, instruction: dis.Instruction) -> Any:
    """Return an instruction's operand as plain data."""
    if instruction.opname in ("LOAD_COMMON_CONSTANT", "CONVERT_VALUE"):
        return instruction.arg
    return repr(value) if type(value) is slice else value


def _include(usage: Usage, code: CodeType) -> bytes:
    """Add the usage of an inner function to that of the outer one, and return its digest."""
    inner = usage_of(code)
    usage.constants += inner.constants
    usage.global_names |= inner.global_names
    usage.attributes |= inner.attributes
    usage.imports |= inner.imports
    usage.writes |= {w for w in inner.writes if w.is_attribute or w.name not in code.co_varnames}
    return inner.digest


def _write_at(code: CodeType, instructions: list[dis.Instruction], index: int) -> Write | None:
    name, value = instructions[index].opname, instructions[index].argval
    if name == "STORE_GLOBAL" or (name == "STORE_DEREF" and value in code.co_freevars):
        return Write(value)
    calls_mutator = name in _ATTRIBUTE_LOADS and value in _MUTATORS
    if not calls_mutator and name not in ("STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR"):
        return None
    root, parts = _operands(instructions, index)
    if type(root) is not str:
        return None
    if root in code.co_varnames[code.co_argcount + code.co_kwonlyargcount :]:
        return None  # A local variable: the object is taken to be the call's own.
    if name == "STORE_ATTR":
        return Write(value, is_attribute=True)
    path = [root]
    for part in parts:
        if part.opname not in _ATTRIBUTE_LOADS:
            break
        path.append(part.argval)
    rest = parts[len(path) - 1 :]
    keys = [part.argval for part in rest if part.opname == "LOAD_CONST"]
    spelled = len(keys) == 1 and type(keys[0]) is str and rest[0].opname == "LOAD_CONST"
    return Write(path[-1], len(path) > 1, in_place=True, key=keys[0] if spelled else None)


def _operands(instructions: list[dis.Instruction], index: int) -> tuple[Any, list[dis.Instruction]]:
    """Return the name that an instruction's source starts with, and the loads that follow it."""
    start, end = _span(instructions[index])
    inside = [x for x in instructions[:index] if start <= _span(x)[0] and _span(x)[1] <= end]
    loads = [x for x in inside if "LOAD_" in x.opname]
    if loads and _span(loads[0])[0] == start and loads[0].opname not in _ATTRIBUTE_LOADS:
        return _names(loads[0])[0], loads[1:]
    # The instruction before may have loaded that name along with another.
    before = instructions[(instructions.index(loads[0]) if loads else index) - 1]
    return _names(before)[-1], loads


def _names(instruction: dis.Instruction) -> tuple[Any, ...]:
    is_pair = instruction.opname.count("_FAST") == 2
    return instruction.argval if is_pair else (instruction.argval,)


def _span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, end_line, column, end_column = (x or 0 for x in instruction.positions or (0,) * 4)
    return (line, column), (end_line, end_column)
