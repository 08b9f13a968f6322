"""Runs Python functions on symbolic labels: the order in which paths run, and calls."""

import functools
import inspect
import types
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError, UnsupportedError

from . import _equivalents
from ._bytecode import listing
from ._instructions import execute
from ._library import call_native, is_library
from ._operations import Operations
from ._state import (
    Function,
    Generator,
    Map,
    Ref,
    Seq,
    SplitError,
    State,
    Value,
    is_plain,
    leaves,
    merge_all,
)
from ._trace import CaughtError, Frame, RaisesError, Trace

_MAX_CALL_DEPTH = 1200
"""A little more than Python's own default limit."""
_WORK_PER_INSTRUCTION = 3
_ROUNDS, _ROUNDS_PER_POSITION = 2000, 20
"""A `while` loop that goes round more often than these allow is left to the real function."""

_Waiting = dict[float, list[State]]


class Interpreter(Trace):
    """Runs all paths together, and merges those that meet."""

    def __init__(self, pool: sym.Pool) -> None:
        super().__init__(pool)
        self._results: dict[Any, Any] = {}

    def call(
        self, state: State, callee: Value, args: list[Value], keywords: dict[str, Value]
    ) -> list[State]:
        """Call anything. Each state returned has the result on top of its stack."""
        function, args, keywords = _resolve(callee, args, keywords)
        if type(function) is not Function:
            state.stack.append(call_native(Operations(self, state), function, args, keywords))
            return [state]
        if function.code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            raise UnsupportedError("an async function")
        variables = _bind(state, function, args, keywords)
        if function.code.co_flags & inspect.CO_GENERATOR:
            state.stack.append(state.new(Generator(function, variables)))
            return [state]
        ends = self._reuse(state, function, variables) or self.run(state, function, variables)
        return [state.resumed(end) for end in ends]

    def _reuse(
        self, state: State, function: Function, variables: dict[str, Value]
    ) -> list[State] | None:
        """Return the result of a pure call that many paths or contexts make alike.

        That is a helper of one label, or a recursive call on the rest of a list. Its arguments
        count by their values, so each must be immutable or a list of immutable values.
        """
        cells = [variables[name] for name in function.code.co_freevars]
        arguments = {k: x for k, x in variables.items() if k not in function.code.co_freevars}
        if any(frame.function.code is function.code for frame in self.frames):
            # Without its guard, recursion on a symbolic number might never reach its base case.
            if sym.Expr in map(type, arguments.values()):
                return None
        elif not sym.on_one_variable(arguments.values()):
            return None
        keys = [_key(state, argument) for argument in arguments.values()]
        if None in keys:
            return None
        ops = Operations(self, state)
        key = (function.code, id(function.globals), *keys, *map(id, cells), ops.numpy_limit)
        on_heap = Ref in map(type, variables.values())
        results = self._results if on_heap else self.pool.memo.setdefault(Interpreter, {})
        if key not in results or any(
            state.heap.get(r) is not x for r, x in results[key][1].items()
        ):
            results[key] = None, {}, cells
            results[key] = *self._run_apart(state, function, variables), cells
        result, reads, _ = results[key]
        if result is None:
            return None
        for ref in (*reads, *(x for x in arguments.values() if type(x) is Ref)):
            ops.read(ref)
        return [State(state.guard, state.heap, {}, result)]

    def _run_apart(
        self, state: State, function: Function, variables: dict[str, Value]
    ) -> tuple[list[Value] | None, dict[Ref, Any]]:
        """Run a call for all labels. If it is pure, return its result and the objects it read."""
        apart = Interpreter(self.pool)
        apart.frames, apart._results = self.frames, self._results
        start = State(True, state.heap.copy(), {}, [])
        copies = {
            name: start.new(state.heap[value])
            for name, value in variables.items()
            if type(value) is Ref and name not in function.code.co_freevars
        }
        with apart.ahead_of_time(), apart.recording() as reads:
            ends = apart.run(start, function, variables | copies)
        if len(ends) != 1 or apart.lost or apart.compares_addresses:
            return None, {}
        changed = any(ends[0].heap[ref] is not content for ref, content in start.heap.items())
        if changed or not _is_immutable(ends[0].stack[0]):
            return None, {}
        return ends[0].stack, {ref: x for ref, x in reads.items() if ref in state.heap}

    def run(self, caller: State, function: Function, variables: dict[str, Value]) -> list[State]:
        """Run a function's body. Each state returned holds only the result on its stack."""
        if len(self.frames) > _MAX_CALL_DEPTH:
            raise LimitError("the rules recurse without an end in sight")
        frame = Frame(function, listing(function.code), caller)
        waiting: _Waiting = {0: [State(caller.guard, caller.heap.copy(), variables, [])]}
        self.frames.append(frame)
        try:
            while waiting:
                turn = min(waiting)
                states = self._unless_endless(frame, turn, self._merged(frame, waiting.pop(turn)))
                if len(states) == 1 and not waiting:
                    _shorten_guard(frame, states[0])
                for state in states:
                    self._advance(frame, state, waiting)
        finally:
            self.frames.pop()
        ends = merge_all(frame.returned)
        for returned, unsaid in reversed(frame.earlier):
            for end in ends:
                end.guard = sym.and_(end.guard, unsaid)
            ends = merge_all([*returned, *(end for end in ends if end.guard is not False)])
        if len(ends) == 1 and not frame.has_raised:
            ends[0].guard = caller.guard
        return ends

    def _merged(self, frame: Frame, states: list[State]) -> list[State]:
        live = frame.listing.meetings.get(states[0].pc)
        if len(states) == 1 or live is None:
            return states
        for state in states:
            state.variables = {name: x for name, x in state.variables.items() if name in live}
        self.pool.spend(sum(2 + len(state.heap) // 8 for state in states) * len(states) // 2)
        return merge_all(states)

    def _unless_endless(self, frame: Frame, turn: float, states: list[State]) -> list[State]:
        if type(turn) is not float:  # Only paths that come back to a loop's head have such turns.
            return states
        outer = {other: count for other, count in frame.rounds.items() if other > turn}
        rounds = frame.rounds.get(turn, 0) + 1
        frame.rounds = outer | {turn: rounds}
        limit = _ROUNDS + _ROUNDS_PER_POSITION * self.pool.length
        if turn not in frame.listing.while_turns or rounds <= limit:
            return states
        for state in states:
            self.lose(state.guard, UnsupportedError("a loop with no end in sight"))
        return []

    def _advance(self, frame: Frame, state: State, waiting: _Waiting) -> None:
        """Run one state until it forks or reaches a place where others may join it."""
        code, successors = frame.listing, None
        while successors is None:
            pc, stack, guard = state.pc, state.stack.copy(), state.guard
            frame.pc, state.pc = pc, pc + 1
            self.pool.spend(_WORK_PER_INSTRUCTION)
            forks = []
            try:
                successors = execute(self, state)
            except SplitError as split:
                state.pc, state.stack = pc, stack
                successors, forks = [], self._split(state, split.value)
            except CaughtError:
                successors = []
            except LimitError:
                raise
            except Exception as error:  # Whatever went wrong, the real function can answer.
                successors = []
                self.lose(state.guard, error)
            if frame.in_try and Operations(self, state).uses_numpy:
                self.lose(guard, UnsupportedError("a `try` with numbers that may be NumPy's"))
                successors, forks, frame.raising = [], [], []
            while frame.raising:
                self._unwind(frame, frame.raising.pop(), waiting)
            for fork in forks:
                self._advance(frame, fork, waiting)
            if successors is None and state.pc in code.meetings:
                successors = [state]
        for successor in successors:
            waiting.setdefault(code.turn(pc, successor.pc), []).append(successor)

    def _unwind(self, frame: Frame, state: State, waiting: _Waiting) -> None:
        """Take the exception on top of a state's stack to its handler, here or in a caller."""
        exception = state.stack[-1]
        if (handler := frame.listing.handlers.get(frame.pc)) is not None:
            state.stack[handler.depth :] = [*[None] * handler.pushes_place, exception]
            state.pc = handler.target
            waiting.setdefault(frame.listing.turns[state.pc], []).append(state)
        elif self.may_catch(callers_only=True):
            frame.has_raised, state.stack = True, [exception]
            state.guard = sym.and_(state.guard, *frame.unsaid)
            self.frames[-2].raising.append(frame.caller.resumed(state))
        else:
            self.lose(state.guard, RaisesError())

    def _split(self, state: State, value: sym.Expr) -> list[State]:
        """Fork a state for each constant that a value on its stack may be."""

        def fixed(entry: Value, constant: Any) -> Value:
            if type(entry) is tuple:
                return tuple([fixed(part, constant) for part in entry])
            return constant if entry is value else entry

        on_stack = any(leaf is value for leaf in leaves(tuple(state.stack)))
        if not on_stack or sym.values_of(value) is None:
            why = "a value that must be known here depends on too many labels"
            self.lose(state.guard, UnsupportedError(why))
            return []
        forks = []
        for condition, constant in sym.cases_of(value):
            if (guard := sym.and_(state.guard, condition)) is not False:
                forks.append(state.fork(guard))
                forks[-1].stack = [fixed(entry, constant) for entry in state.stack]
        return forks


def _shorten_guard(frame: Frame, state: State) -> None:
    """Shorten the guard of a call's only running state, or each early return would lengthen it."""
    if not (frame.returned or frame.earlier or frame.has_raised):
        state.guard = frame.caller.guard  # Every other path was lost.
    elif frame.returned:
        given = set(sym.conjuncts(frame.caller.guard))
        parts = sym.conjuncts(state.guard)
        unsaid = {part for part in parts if sym.is_disjunction(part) and part not in given}
        if unsaid:
            state.guard = sym.all_(part for part in parts if part not in unsaid)
            frame.earlier.append((frame.returned, sym.all_(unsaid)))
            frame.returned = []


def _key(state: State, value: Value) -> Any:
    """Identify an immutable value, or a traced list of such; None for anything else."""
    content = state.heap[value] if type(value) is Ref else None
    if type(content) is Seq and content.kind is list and content.ordered:
        return (list, sym.identity(content.items)) if _is_immutable(content.items) else None
    return sym.identity(value) if _is_immutable(value) else None


def _is_immutable(value: Value) -> bool:
    return all(type(leaf) is sym.Expr or is_plain(leaf) for leaf in leaves(value))


def _resolve(
    callee: Value, args: list[Value], keywords: dict[str, Value]
) -> tuple[Value, list[Value], dict[str, Value]]:
    """Unwrap methods, partials, caches and callable objects down to a function."""
    while True:
        if type(callee) is functools.partial:
            callee, args, keywords = callee.func, [*callee.args, *args], callee.keywords | keywords
        elif type(callee) in (functools._lru_cache_wrapper, staticmethod):
            callee = callee.__wrapped__
        elif (equivalent := _equivalents.find(callee)) is not None:
            callee = equivalent
        elif is_library(callee):
            return callee, args, keywords
        elif type(callee) is types.MethodType:
            callee, args = callee.__func__, [callee.__self__, *args]
        elif type(callee) is types.FunctionType:
            defaults = callee.__defaults__ or (), callee.__kwdefaults__ or {}
            closure = callee.__closure__ or ()
            return Function(callee.__code__, callee.__globals__, *defaults, closure), args, keywords
        elif type(method := _call_method_of(type(callee))) is types.FunctionType:
            callee, args = method, [callee, *args]
        else:
            return callee, args, keywords


def _call_method_of(kind: type) -> Any:
    return next((vars(base)["__call__"] for base in kind.__mro__ if "__call__" in vars(base)), None)


def _bind(
    state: State, function: Function, args: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    """Return a call's first variables, in the order of the function's parameters."""
    code = function.code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    positional, starred = names[: code.co_argcount], iter(code.co_varnames[len(names) :])
    given = dict(zip(positional, args, strict=False))
    named = {k: x for k, x in keywords.items() if k in names[code.co_posonlyargcount :]}
    defaults = dict(zip(reversed(positional), reversed(function.defaults), strict=False))
    values = defaults | function.keyword_defaults | given | named
    extra_args = tuple(args[len(positional) :])
    extra_keywords = {name: (True, x) for name, x in keywords.items() if name not in named}
    if (
        len(values) < len(names)
        or given.keys() & named
        or (extra_args and not code.co_flags & inspect.CO_VARARGS)
        or (extra_keywords and not code.co_flags & inspect.CO_VARKEYWORDS)
    ):
        raise UnsupportedError(f"a call of {code.co_name} with the wrong arguments")
    variables = {name: values[name] for name in names}
    if code.co_flags & inspect.CO_VARARGS:
        variables[next(starred)] = extra_args
    if code.co_flags & inspect.CO_VARKEYWORDS:
        variables[next(starred)] = state.new(Map(dict, extra_keywords))
    return variables | dict(zip(code.co_freevars, function.closure, strict=True))
