"""What each bytecode instruction does, for Python 3.11 to 3.14.

An instruction that is not listed makes its path opaque, so a newer Python costs speed
and never correctness. Exception handlers are never entered: a path that raises is opaque.
"""

from __future__ import annotations

import builtins
import dis
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._arrays import get_item, invert, operate, set_item
from ._bytecode import Listing, variable_steps
from ._containers import delete_item, extend, make_dict
from ._library import get_attribute
from ._operations import Operations
from ._state import NULL, Array, Cell, Cursor, Function, Ref, State, Value, present

if TYPE_CHECKING:
    from ._machine import Machine

_VERSION = sys.version_info[:2]
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "&": operator.and_,
    "|": operator.or_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne,
    ">": operator.gt, ">=": operator.ge, "@": operator.matmul, "[]": operator.getitem,
}  # fmt: skip


@dataclass
class Frame:
    """One call, over all its paths."""

    machine: Machine
    function: Function
    listing: Listing
    instruction: dis.Instruction
    returned: list[State] = field(default_factory=list)


class _Step(Operations):
    """One instruction on one state."""

    def __init__(self, frame: Frame, state: State) -> None:
        self.machine, self.state, self.frame, self.stack = frame.machine, state, frame, state.stack
        self.name, self.value = frame.instruction.opname, frame.instruction.argval
        self.arg = frame.instruction.arg or 0

    @property
    def destination(self) -> int:
        return self.frame.listing.jumps[self.state.pc - 1]


_Handler = Callable[[_Step], Any]
_HANDLERS: dict[str, _Handler] = {}


def execute(frame: Frame, state: State) -> list[State] | None:
    """Run the frame's current instruction. Returns None if `state` simply goes on."""
    handler = _HANDLERS.get(frame.instruction.opname)
    if handler is None:
        effect = frame.instruction.opname in ("STORE_GLOBAL", "STORE_ATTR")
        raise UnsupportedError(
            "a side effect" if effect else f"the instruction {frame.instruction.opname}"
        )
    return handler(_Step(frame, state))


def _on(names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def _pushes(names: str, count: int | None, result: Callable[..., Value]) -> None:
    """Register instructions that replace `count` values (None: their argument) by one."""
    _on(names)(lambda s: s.stack.append(result(s, *s.state.pop(s.arg if count is None else count))))


# The stack and variables

_on("NOP RESUME PRECALL EXTENDED_ARG COPY_FREE_VARS NOT_TAKEN")(lambda s: None)
_pushes("LOAD_CONST LOAD_SMALL_INT", 0, lambda s: s.value)
_pushes("PUSH_NULL", 0, lambda s: NULL)
_pushes("RETURN_GENERATOR", 0, lambda s: None)
_pushes("COPY", 0, lambda s: s.stack[-s.arg])
_pushes("LOAD_CLOSURE", 0, lambda s: s.state.variables[s.value])
_pushes("LOAD_FAST_AND_CLEAR", 0, lambda s: s.state.variables.pop(s.value, NULL))
_pushes("LOAD_ASSERTION_ERROR", 0, lambda s: AssertionError)
_pushes("LOAD_COMMON_CONSTANT", 0, lambda s: dis._common_constants[s.arg])  # type: ignore[attr-defined]


@_on("POP_TOP POP_ITER END_FOR")
def _pop(s: _Step) -> None:
    s.state.pop(2 if s.name == "END_FOR" and _VERSION == (3, 12) else 1)


@_on("SWAP")
def _swap(s: _Step) -> None:
    s.stack[-1], s.stack[-s.arg] = s.stack[-s.arg], s.stack[-1]


@_on(
    "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW STORE_FAST DELETE_FAST LOAD_FAST_LOAD_FAST "
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST"
)
def _variable(s: _Step) -> None:
    for action, name in variable_steps(s.frame.instruction):
        if action == "LOAD":
            s.stack.append(_defined(s.state.variables.get(name, NULL)))
        elif action == "DELETE" or (value := s.stack.pop()) is NULL:
            s.state.variables.pop(name, None)
        else:
            s.state.variables[name] = value


def _defined(value: Value) -> Value:
    if value is NULL:
        raise UnsupportedError(NULL.what)
    return value


@_on("LOAD_GLOBAL")
def _load_global(s: _Step) -> None:
    value = s.frame.function.globals.get(s.value, getattr(builtins, s.value, NULL))
    pushed = [_defined(value), NULL][: 1 + s.arg % 2]
    s.stack += pushed if _VERSION >= (3, 13) else pushed[::-1]


@_on("MAKE_CELL")
def _make_cell(s: _Step) -> None:
    s.state.variables[s.value] = s.state.new(Cell(s.state.variables.get(s.value, NULL)))


@_on("LOAD_DEREF")
def _load_cell(s: _Step) -> None:
    cell = s.state.variables[s.value]
    s.stack.append(_defined(s.read(cell).value if type(cell) is Ref else cell.cell_contents))


@_on("STORE_DEREF")
def _store_cell(s: _Step) -> None:
    s.write(s.state.variables[s.value], Cell(s.stack.pop()))


@_on("IMPORT_NAME")
def _import(s: _Step) -> None:
    level, names = s.state.pop(2)
    s.stack.append(
        s.lifted(lambda: __import__(s.value, s.frame.function.globals, None, names, level))
    )


_pushes("IMPORT_FROM", 0, lambda s: get_attribute(s, s.stack[-1], s.value))


@_on("LOAD_ATTR LOAD_METHOD")
def _load_attribute(s: _Step) -> None:
    for_call = s.name == "LOAD_METHOD" or (_VERSION >= (3, 12) and s.arg % 2)
    s.stack += [get_attribute(s, s.stack.pop(), s.value), NULL][: 1 + for_call]


# Operators

_pushes("UNARY_NOT", 1, lambda s, x: sym.not_(s.truth(x)))
_pushes("TO_BOOL", 1, lambda s, x: s.truth(x))
_pushes("UNARY_NEGATIVE", 1, lambda s, x: operate(s, operator.mul, x, -1))
_pushes("UNARY_POSITIVE", 1, lambda s, x: operate(s, operator.mul, x, 1))
_pushes("UNARY_INVERT", 1, invert)
_pushes("COMPARE_OP", 2, lambda s, a, b: operate(s, _OPERATORS[s.value], a, b))
_pushes("IS_OP", 2, lambda s, a, b: sym.ite(s.identical(a, b), not s.arg, bool(s.arg)))
_pushes("CONTAINS_OP", 2, lambda s, a, b: sym.ite(s.contains(b, a), not s.arg, bool(s.arg)))


@_on("BINARY_OP")
def _binary(s: _Step) -> None:
    symbol = s.frame.instruction.argrepr
    a, b = s.state.pop(2)
    if symbol.endswith("=") and (isinstance(a, set) or hasattr(a, "__setitem__")):
        raise UnsupportedError("a side effect")
    result = operate(s, _OPERATORS[symbol.rstrip("=")], a, b)
    if symbol.endswith("=") and type(a) is Array:
        set_item(s, a, ..., result)
        result = a
    elif symbol.endswith("=") and type(a) is Ref and s.read(a).kind is not tuple:
        if type(result) is not Ref:
            raise UnsupportedError("this change to a container")
        s.write(a, s.read(result))
        result = a
    s.stack.append(result)


# Containers

_pushes("BUILD_TUPLE", None, lambda s, *values: values)
_pushes("BUILD_LIST", None, lambda s, *values: s.build(list, present(values)))
_pushes("BUILD_SET", None, lambda s, *values: s.build(set, present(values)))
_pushes("BUILD_SLICE", None, lambda s, *ends: slice(*map(s.constant, ends)))
_pushes("BUILD_STRING", None, lambda s, *pieces: s.join(pieces))
_pushes("LIST_TO_TUPLE", 1, lambda s, x: s.build(tuple, s.iterate(x).items))
_pushes("BINARY_SUBSCR", 2, get_item)
_pushes("BINARY_SLICE", 3, lambda s, x, a, b: get_item(s, x, slice(s.constant(a), s.constant(b))))
_pushes("FORMAT_SIMPLE", 1, lambda s, x: s.lifted(format, x))
_pushes("FORMAT_WITH_SPEC", 2, lambda s, x, spec: s.lifted(format, x, spec))
_on("STORE_SUBSCR")(lambda s: set_item(s, s.stack.pop(-2), s.stack.pop(), s.stack.pop()))
_on("DELETE_SUBSCR")(lambda s: delete_item(s, *s.state.pop(2)))


@_on("STORE_SLICE")
def _store_slice(s: _Step) -> None:
    value, container, *ends = s.state.pop(4)
    set_item(s, container, slice(*map(s.constant, ends)), value)


@_on("FORMAT_VALUE")
def _format(s: _Step) -> None:
    spec = s.stack.pop() if s.arg & 4 else ""
    convert = s.value[0] or (lambda x: x)
    s.stack.append(s.lifted(lambda x, spec: format(convert(x), spec), s.stack.pop(), spec))


@_on("CALL_INTRINSIC_1")
def _intrinsic(s: _Step) -> None:
    _HANDLERS.get({5: "UNARY_POSITIVE", 6: "LIST_TO_TUPLE"}.get(s.arg, ""), _raise)(s)


@_on("BUILD_MAP")
def _build_map(s: _Step) -> None:
    flat = s.state.pop(2 * s.arg)
    s.stack.append(make_dict(s, zip(flat[::2], flat[1::2], strict=True)))


@_on("BUILD_CONST_KEY_MAP")
def _build_constant_map(s: _Step) -> None:
    *values, keys = s.state.pop(s.arg + 1)
    s.stack.append(make_dict(s, zip(keys, values, strict=True)))


@_on("LIST_APPEND SET_ADD LIST_EXTEND SET_UPDATE")
def _grow(s: _Step) -> None:
    value = s.stack.pop()
    items = present([value]) if s.name in ("LIST_APPEND", "SET_ADD") else s.in_order(value).items
    extend(s, s.stack[-s.arg], items)


@_on("MAP_ADD")
def _map_add(s: _Step) -> None:
    key, value = s.state.pop(2)
    set_item(s, s.stack[-s.arg], key, value)


@_on("UNPACK_SEQUENCE")
def _unpack(s: _Step) -> None:
    s.stack += s.unpack(s.stack.pop(), s.arg)[::-1]


@_on("UNPACK_EX")
def _unpack_starred(s: _Step) -> None:
    values = s.listed(s.stack.pop())
    start, stop = s.arg & 0xFF, len(values) - (s.arg >> 8)
    if stop < start:
        raise UnsupportedError("too few values to unpack")
    s.stack += [*values[:start], s.build(list, present(values[start:stop])), *values[stop:]][::-1]


# Control flow


@_on("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT")
def _jump(s: _Step) -> None:
    s.state.pc = s.destination


@_on(" ".join(name for name in dis.opmap if "JUMP" in name and "_IF_" in name))
def _branch(s: _Step) -> list[State]:
    value = s.stack.pop()
    test = s.identical(value, None) if "NONE" in s.name else s.truth(value)
    if "FALSE" in s.name or "NOT_NONE" in s.name:
        test = sym.not_(test)
    destination = s.destination
    jumps, stays = _fork(s.state, test)
    for state in jumps:
        state.pc = destination
        state.stack += [value] * s.name.endswith("OR_POP")
    return jumps + stays


def _fork(state: State, test: sym.Value) -> tuple[list[State], list[State]]:
    """Return the state where `test` holds and the state where it fails, if they can be."""
    if type(test) is not sym.Expr:
        return ([state], []) if test else ([], [state])
    yes, no = sym.and_(state.guard, test), sym.and_(state.guard, sym.not_(test))
    if yes is False or no is False:
        return _fork(state, no is False)
    return [state.fork(yes)], [state.fork(no)]


@_on("MATCH_SEQUENCE")
def _match_sequence(s: _Step) -> None:
    if s.kind(s.stack[-1]) not in (list, tuple):
        raise UnsupportedError("a sequence pattern on anything but a list or tuple")
    s.stack.append(True)


_pushes("GET_LEN", 0, lambda s: sym.count(s.iterate(s.stack[-1]).items))
_pushes("GET_ITER", 1, lambda s, x: x if type(x) is Cursor else Cursor(s.iterate(x)))


@_on("FOR_ITER")
def _next(s: _Step) -> list[State] | None:
    seq, index = s.stack[-1].seq, s.stack[-1].index
    s.check_sources(seq)
    if not seq.ordered:
        if s.frame.function.code.co_name != "<genexpr>":
            raise UnsupportedError("a loop over a set or dict whose order depends on the labels")
        yields = s.state.variables[".yields"]
        s.write(yields, replace(s.read(yields), ordered=False))
    if index == len(seq.items):
        s.stack[-1:] = [] if _VERSION == (3, 11) else [None, None]
        s.state.pc = s.destination
        return None
    guard, value = seq.items[index]
    s.stack[-1] = Cursor(seq, index + 1)
    enters, skips = _fork(s.state, guard)
    for state in enters:
        state.stack.append(value)
    for state in skips:
        state.pc -= 1
        while s.frame.listing.instructions[state.pc - 1].opname == "EXTENDED_ARG":
            state.pc -= 1
    return enters + skips


@_on("YIELD_VALUE")
def _yield(s: _Step) -> None:
    extend(s, s.state.variables[".yields"], present([s.stack[-1]]))
    s.stack[-1] = None


@_on("RETURN_VALUE RETURN_CONST")
def _return(s: _Step) -> list[State]:
    value = s.value if s.name == "RETURN_CONST" else sym.narrow(s.stack.pop(), s.state.guard)
    s.frame.returned.append(State(s.state.guard, s.state.heap, {}, [value]))
    return []


@_on("RAISE_VARARGS")
def _raise(s: _Step) -> None:
    raise UnsupportedError("an exception is raised")


# Functions


@_on("KW_NAMES")
def _keyword_names(s: _Step) -> None:
    s.stack.append(_Names(s.frame.function.code.co_consts[s.arg]))


@dataclass(frozen=True)
class _Names:
    names: tuple[str, ...]


@_on("CALL CALL_KW")
def _call(s: _Step) -> list[State]:
    names = (
        s.stack.pop()
        if s.name == "CALL_KW"
        else s.stack.pop().names
        if type(s.stack[-1]) is _Names
        else ()
    )
    callee, *args = [value for value in s.state.pop(s.arg + 2) if value is not NULL]
    split = len(args) - len(names)
    return s.machine.call(
        s.state, callee, args[:split], dict(zip(names, args[split:], strict=True))
    )


@_on("CALL_FUNCTION_EX")
def _call_starred(s: _Step) -> list[State]:
    if (_VERSION >= (3, 14) or s.arg & 1) and s.stack.pop() is not NULL:
        raise UnsupportedError("a call with **keywords")
    args = s.listed(s.stack.pop())
    (callee,) = (value for value in s.state.pop(2) if value is not NULL)
    return s.machine.call(s.state, callee, args, {})


@_on("MAKE_FUNCTION")
def _make_function(s: _Step) -> None:
    function = Function(s.stack.pop(), s.frame.function.globals)
    for flag in (8, 4, 2, 1):
        if s.arg & flag:
            function = _with_attribute(s, function, flag, s.stack.pop())
    s.stack.append(function)


_pushes("SET_FUNCTION_ATTRIBUTE", 2, lambda s, value, f: _with_attribute(s, f, s.arg, value))


def _with_attribute(s: _Step, function: Function, flag: int, value: Value) -> Function:
    if flag == 2:
        return replace(
            function, keyword_defaults={k: x for k, (_, x) in s.read(value).entries.items()}
        )
    if flag in (1, 8):
        return replace(function, defaults=value) if flag == 1 else replace(function, closure=value)
    return function
