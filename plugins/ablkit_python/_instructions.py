"""What each bytecode instruction does, for Python 3.14 and 3.15.

An instruction that is not listed makes its path opaque. So does any instruction of a newer Python,
which may have changed its meaning.
"""

import builtins
import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._arrays import get_item, invert, operate, set_item, signed
from ._attributes import get_attribute
from ._bytecode import HANDLING, YIELDS, common_constant, variable_steps
from ._containers import add, delete_item, extend, make_dict, pairs_of
from ._library import exception_of
from ._operations import Operations
from ._operators import OPERATORS
from ._state import (
    NULL,
    Array,
    Cell,
    Cursor,
    Function,
    Joined,
    Raised,
    Ref,
    State,
    Value,
    present,
)
from ._strings import printed
from ._trace import RaisesError, Trace
from ._types import IMMUTABLE

_IS_KNOWN = sys.version_info < (3, 16)
_LOOP_SLOTS = 2 if sys.version_info >= (3, 15) else 1
"""What a loop keeps on the stack: an iterator, and from 3.15 an index that we leave empty."""
_DEFAULTS, _KEYWORD_DEFAULTS, _CLOSURE = 1, 2, 8


class _Step(Operations):
    """One instruction on one state."""

    def __init__(self, trace: Trace, state: State) -> None:
        super().__init__(trace, state)
        self.frame, self.stack = trace.frames[-1], state.stack
        instruction = self.frame.instruction
        self.name, self.value = instruction.opname, instruction.argval
        self.arg = instruction.arg or 0

    @property
    def destination(self) -> int:
        return self.frame.listing.jumps[self.frame.pc]


_Handler = Callable[[_Step], Any]
_HANDLERS: dict[str, _Handler] = {}


def execute(trace: Trace, state: State) -> list[State] | None:
    """Run the innermost frame's current instruction. Returns None if `state` simply goes on."""
    if not _IS_KNOWN:
        raise UnsupportedError("the bytecode of this version of Python")
    step = _Step(trace, state)
    if step.name not in _HANDLERS:
        has_effect = step.name in ("STORE_GLOBAL", "STORE_ATTR")
        raise UnsupportedError("a side effect" if has_effect else f"the instruction {step.name}")
    return _HANDLERS[step.name](step)


def _on(names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def _pushes(names: str, count: int | None, result: Callable[..., Value]) -> None:
    """Register instructions that replace `count` values (None: their argument) by one."""
    _on(names)(
        lambda step: step.stack.append(
            result(step, *step.state.pop(step.arg if count is None else count))
        )
    )


# The stack and variables

_on("NOP RESUME EXTENDED_ARG COPY_FREE_VARS NOT_TAKEN")(lambda step: None)
_pushes("LOAD_CONST LOAD_SMALL_INT", 0, lambda step: step.value)
_pushes("PUSH_NULL", 0, lambda step: NULL)
_pushes("RETURN_GENERATOR", 0, lambda step: None)
_pushes("COPY", 0, lambda step: step.stack[-step.arg])
_pushes("LOAD_FAST_AND_CLEAR", 0, lambda step: step.state.variables.pop(step.value, NULL))


@_on("LOAD_COMMON_CONSTANT")
def _common_constant(step: _Step) -> None:
    # A built-in such as `all` is loaded to ask whether its call may be inlined as a loop.
    # None says no, and the call that follows is modelled as a whole.
    value = common_constant(step.frame.instruction)
    is_exception = isinstance(value, type) and issubclass(value, Exception)
    step.stack.append(None if callable(value) and not is_exception else value)


@_on("POP_TOP POP_ITER END_FOR")
def _pop(step: _Step) -> None:
    step.state.pop(_LOOP_SLOTS if step.name == "POP_ITER" else 1)


@_on("SWAP")
def _swap(step: _Step) -> None:
    step.stack[-1], step.stack[-step.arg] = step.stack[-step.arg], step.stack[-1]


@_on(
    "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW STORE_FAST DELETE_FAST LOAD_FAST_LOAD_FAST "
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST"
)
def _variable(step: _Step) -> None:
    for action, name in variable_steps(step.frame.instruction):
        if action == "LOAD":
            step.stack.append(_defined(step.state.variables.get(name, NULL)))
        elif action == "DELETE":
            _defined(step.state.variables.pop(name, NULL))
        elif (value := step.stack.pop()) is NULL:
            step.state.variables.pop(name, None)
        else:
            step.state.variables[name] = value


def _defined(value: Value) -> Value:
    if value is NULL:
        raise UnsupportedError(NULL.what)
    return value


@_on("LOAD_GLOBAL")
def _load_global(step: _Step) -> None:
    value = step.frame.function.globals.get(step.value, getattr(builtins, step.value, NULL))
    step.stack += [_defined(value), NULL][: 1 + step.arg % 2]


@_on("MAKE_CELL")
def _make_cell(step: _Step) -> None:
    step.state.variables[step.value] = step.state.new(
        Cell(step.state.variables.get(step.value, NULL))
    )


@_on("LOAD_DEREF")
def _load_cell(step: _Step) -> None:
    cell = step.state.variables[step.value]
    step.stack.append(_defined(step.read(cell).value if type(cell) is Ref else cell.cell_contents))


@_on("STORE_DEREF")
def _store_cell(step: _Step) -> None:
    step.write(step.state.variables[step.value], Cell(step.stack.pop()))


@_on("IMPORT_NAME")
def _import(step: _Step) -> None:
    level, names = step.state.pop(2)
    if level or step.value not in sys.modules:
        raise UnsupportedError(f"the import of {step.value}")
    step.stack.append(sys.modules[step.value if names else step.value.partition(".")[0]])


_pushes("IMPORT_FROM", 0, lambda step: get_attribute(step, step.stack[-1], step.value))


@_on("LOAD_ATTR")
def _load_attribute(step: _Step) -> None:
    step.stack += [get_attribute(step, step.stack.pop(), step.value), NULL][: 1 + step.arg % 2]


# Operators

_pushes("UNARY_NOT", 1, lambda step, x: sym.not_(step.truth(x)))
_pushes("TO_BOOL", 1, lambda step, x: step.truth(x))
_pushes("UNARY_NEGATIVE", 1, lambda step, x: signed(step, operator.neg, x))
_pushes("INTRINSIC_UNARY_POSITIVE", 1, lambda step, x: signed(step, operator.pos, x))
_pushes("UNARY_INVERT", 1, invert)
_pushes("IS_OP", 2, lambda step, a, b: sym.ite(step.identical(a, b), not step.arg, bool(step.arg)))
_pushes(
    "CONTAINS_OP", 2, lambda step, a, b: sym.ite(step.contains(b, a), not step.arg, bool(step.arg))
)


@_on("COMPARE_OP")
def _compare(step: _Step) -> None:
    result = operate(step, OPERATORS[step.value], *step.state.pop(2))
    to_boolean = step.frame.instruction.argrepr.startswith("bool(")
    step.stack.append(step.truth(result) if to_boolean else result)


@_on("BINARY_OP")
def _binary(step: _Step) -> None:
    symbol = step.frame.instruction.argrepr
    function, (a, b) = OPERATORS[symbol.rstrip("=")], step.state.pop(2)
    if not symbol.endswith("=") or _is_immutable(step, a):
        step.stack.append(operate(step, function, a, b))
        return
    if type(a) is Array:
        set_item(step, a, ..., operate(step, function, a, b))
    elif type(a) is not Ref:
        raise UnsupportedError("a side effect")
    elif step.kind(a) is list and function is operator.add and type(b) not in (Array, np.ndarray):
        extend(step, a, b)
    elif step.kind(result := operate(step, function, a, b)) is step.kind(a) and type(result) is Ref:
        step.write(a, step.read(result))
    else:
        raise UnsupportedError("this change to a container")
    step.stack.append(a)


def _is_immutable(step: _Step, value: Value) -> bool:
    if sym.kind_of(value) < sym.Kind.OTHER or type(value) is Joined:
        return True
    if type(value) is Ref:
        return step.kind(value) in (tuple, frozenset)
    kinds = set(map(type, sym.values_of(value) or [value]))
    return kinds <= IMMUTABLE | {tuple, frozenset}


# Containers

_pushes("BUILD_TUPLE", None, lambda step, *values: values)
_pushes("BUILD_LIST", None, lambda step, *values: step.build(list, present(values)))
_pushes("BUILD_SET", None, lambda step, *values: step.build(set, present(values)))
_pushes("BUILD_SLICE", None, lambda step, *ends: slice(*map(step.constant, ends)))
_pushes("BUILD_STRING", None, lambda step, *pieces: step.join(pieces))
_pushes("INTRINSIC_LIST_TO_TUPLE", 1, lambda step, x: step.build(tuple, step.in_order(x).items))
_pushes(
    "BINARY_SLICE",
    3,
    lambda step, x, a, b: get_item(step, x, slice(step.constant(a), step.constant(b))),
)
_pushes("FORMAT_SIMPLE", 1, lambda step, x: printed(step, format, x))
_pushes("FORMAT_WITH_SPEC", 2, lambda step, x, spec: printed(step, format, x, spec))
_pushes("CONVERT_VALUE", 1, lambda step, x: printed(step, step.value, x))
_on("STORE_SUBSCR")(
    lambda step: set_item(step, step.stack.pop(-2), step.stack.pop(), step.stack.pop())
)
_on("DELETE_SUBSCR")(lambda step: delete_item(step, *step.state.pop(2)))


@_on("STORE_SLICE")
def _store_slice(step: _Step) -> None:
    value, container, *ends = step.state.pop(4)
    set_item(step, container, slice(*map(step.constant, ends)), value)


@_on("CALL_INTRINSIC_1")
def _intrinsic(step: _Step) -> None:
    if (name := step.frame.instruction.argrepr) not in _HANDLERS:
        raise UnsupportedError(f"the instruction {name}")
    _HANDLERS[name](step)


@_on("BUILD_MAP")
def _build_map(step: _Step) -> None:
    flat = step.state.pop(2 * step.arg)
    step.stack.append(make_dict(step, zip(flat[::2], flat[1::2], strict=True)))


@_on("LIST_APPEND SET_ADD LIST_EXTEND SET_UPDATE")
def _grow(step: _Step) -> None:
    value = step.stack.pop()
    (add if step.name in ("LIST_APPEND", "SET_ADD") else extend)(step, step.stack[-step.arg], value)


@_on("DICT_UPDATE DICT_MERGE")
def _update(step: _Step) -> None:
    source = step.stack.pop()
    step.unless(not step.is_mapping(source))
    for key, value in pairs_of(step, source):
        step.unless(step.name == "DICT_MERGE" and step.contains(step.stack[-step.arg], key))
        set_item(step, step.stack[-step.arg], key, value)


@_on("MAP_ADD")
def _map_add(step: _Step) -> None:
    key, value = step.state.pop(2)
    set_item(step, step.stack[-step.arg], key, value)


@_on("UNPACK_SEQUENCE")
def _unpack(step: _Step) -> None:
    step.stack += step.unpack(step.stack.pop(), step.arg)[::-1]


@_on("UNPACK_EX")
def _unpack_starred(step: _Step) -> None:
    values = step.listed(step.stack.pop())
    start, stop = step.arg & 0xFF, len(values) - (step.arg >> 8)
    if stop < start:
        raise RaisesError
    step.stack += [*values[:start], step.build(list, present(values[start:stop])), *values[stop:]][
        ::-1
    ]


# Control flow


@_on("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT")
def _jump(step: _Step) -> None:
    step.state.pc = step.destination


@_on("POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE")
def _branch(step: _Step) -> list[State]:
    value = step.stack.pop()
    test = step.identical(value, None) if "NONE" in step.name else step.truth(value)
    if "FALSE" in step.name or "NOT_NONE" in step.name:
        test = sym.not_(test)
    destination = step.destination
    jumps, stays = _fork(step.state, test)
    for state in jumps:
        state.pc = destination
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
def _match_sequence(step: _Step) -> None:
    subject = step.stack[-1]
    is_sequence = step.kind(subject) in (list, tuple)
    is_scalar = subject is None or sym.kind_of(subject) < sym.Kind.OTHER or step.is_text(subject)
    if not (is_sequence or is_scalar):
        raise UnsupportedError("a sequence pattern on this kind of value")
    step.stack.append(is_sequence)


_pushes("GET_LEN", 0, lambda step: sym.count(step.iterate(step.stack[-1]).items))


def _cursor(step: _Step, value: Value) -> Cursor:
    return value if type(value) is Cursor else Cursor(step.iterate(value, one_by_one=True))


@_on("GET_ITER")
def _start_loop(step: _Step) -> None:
    step.stack[-1:] = [_cursor(step, step.stack[-1]), None][:_LOOP_SLOTS]


@_on("FOR_ITER")
def _next(step: _Step) -> list[State] | None:
    cursor = _cursor(step, step.stack[-_LOOP_SLOTS])
    seq, index = cursor.seq, cursor.index
    step.check_sources(seq)
    if not seq.ordered:
        if step.frame.function.code.co_name != "<genexpr>":
            raise UnsupportedError("a loop over a set or dict whose order depends on the labels")
        yields = step.state.variables[YIELDS]
        step.write(yields, replace(step.read(yields), ordered=False))
    if index == len(seq.items):
        step.expire(seq.items if seq.fleeting else ())
        step.stack[-_LOOP_SLOTS:] = [None] * (_LOOP_SLOTS + 1)
        step.state.pc = step.destination
        return None
    guard, value = seq.items[index]
    step.stack[-_LOOP_SLOTS] = Cursor(seq, index + 1)
    enters, skips = _fork(step.state, guard)
    for state in enters:
        Operations(step.trace, state).expire(seq.items[:index] if seq.fleeting else ())
        state.stack.append(value)
    for state in skips:
        state.pc -= 1
        while step.frame.listing.instructions[state.pc - 1].opname == "EXTENDED_ARG":
            state.pc -= 1
    return enters + skips


@_on("YIELD_VALUE")
def _yield(step: _Step) -> None:
    if step.frame.in_try:
        raise UnsupportedError("a `yield` within a `try`")
    add(step, step.state.variables[YIELDS], step.stack[-1])
    step.hand_out(step.stack[-1])
    step.stack[-1] = None


@_on("RETURN_VALUE")
def _return(step: _Step) -> list[State]:
    value = sym.narrow(step.stack.pop(), step.state.guard)
    step.frame.returned.append(State(step.state.guard, step.state.heap, {}, [value]))
    return []


# Exceptions


@_on("RAISE_VARARGS RERAISE")
def _raise(step: _Step) -> list[State]:
    if step.name == "RERAISE":
        exception = step.stack.pop()
    else:
        exception, *_cause = step.state.pop(step.arg) or [step.state.variables.get(HANDLING)]
    if isinstance(exception, type) and issubclass(exception, BaseException):
        exception = exception_of(exception)
    if type(exception) is not Raised:
        raise RaisesError
    step.stack.append(exception)
    step.frame.raising.append(step.state)
    return []


@_on("PUSH_EXC_INFO")
def _start_handling(step: _Step) -> None:
    step.stack.insert(-1, step.state.variables.get(HANDLING))
    step.state.variables[HANDLING] = step.stack[-1]


@_on("POP_EXCEPT")
def _end_handling(step: _Step) -> None:
    step.state.variables[HANDLING] = step.stack.pop()
    if step.state.variables[HANDLING] is None:
        del step.state.variables[HANDLING]


@_on("CHECK_EXC_MATCH")
def _match_exception(step: _Step) -> None:
    classes = step.constant(step.stack.pop())
    classes = classes if type(classes) is tuple else (classes,)
    step.unless(not all(issubclass(cls, BaseException) for cls in classes))
    step.stack.append(any(cls in step.stack[-1].kind.__mro__ for cls in classes))


# Functions


@_on("CALL CALL_KW")
def _call(step: _Step) -> list[State]:
    names = step.stack.pop() if step.name == "CALL_KW" else ()
    callee, *args = [value for value in step.state.pop(step.arg + 2) if value is not NULL]
    if type(callee) is Function and callee.code.co_name == "<genexpr>":
        args = [_cursor(step, *args)]  # Its source is taken hold of now, and not at its first item.
    split = len(args) - len(names)
    return step.trace.call(
        step.state, callee, args[:split], dict(zip(names, args[split:], strict=True))
    )


@_on("CALL_FUNCTION_EX")
def _call_starred(step: _Step) -> list[State]:
    mapping = step.stack.pop()
    keywords = {} if mapping is NULL else dict(pairs_of(step, mapping))
    args = step.listed(step.stack.pop())
    (callee,) = (value for value in step.state.pop(2) if value is not NULL)
    return step.trace.call(step.state, callee, args, keywords)


_pushes("MAKE_FUNCTION", 1, lambda step, code: Function(code, step.frame.function.globals))
_pushes(
    "SET_FUNCTION_ATTRIBUTE", 2, lambda step, value, f: _with_attribute(step, f, step.arg, value)
)


def _with_attribute(step: _Step, function: Function, flag: int, value: Value) -> Function:
    if flag == _KEYWORD_DEFAULTS:
        return replace(function, keyword_defaults=dict(pairs_of(step, value)))
    if flag == _DEFAULTS:
        return replace(function, defaults=value)
    return replace(function, closure=value) if flag == _CLOSURE else function
