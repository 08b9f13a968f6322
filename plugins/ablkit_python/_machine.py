"""Runs Python functions on symbolic labels: the scheduler, and calls."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from . import _stand_ins
from ._bytecode import listing
from ._instructions import Frame, execute
from ._library import call_native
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

_MAX_CALL_DEPTH = 1200


class Machine:
    """One trace. Where it loses track, it notes the condition in `opaque` and goes on."""

    def __init__(self, pool: sym.Pool) -> None:
        self.pool = pool
        self.opaque: list[tuple[sym.Value, sym.Reason]] = []
        self.reads: list[tuple[Ref, Any]] | None = None
        self._frames: list[Frame] = []
        self._memo: dict[Any, Any] = {}

    def lose(self, condition: sym.Value, why: str) -> None:
        """Leave the sequences that meet `condition` to the real function."""
        if condition is not False:
            users = (
                x for x in reversed(self._frames) if x.function.globals is not vars(_stand_ins)
            )
            if (frame := next(users, None)) is not None:
                line = frame.instruction.positions.lineno if frame.instruction.positions else "?"
                why = f"{Path(frame.function.code.co_filename).name}:{line}: {why}"
            self.opaque.append((condition, sym.Reason(why, raises=why.endswith("is raised"))))

    def call(
        self, state: State, callee: Value, args: list[Value], keywords: dict[str, Value]
    ) -> list[State]:
        """Call anything. Each state returned has the result on top of its stack."""
        function, args, keywords = _resolve(callee, args, keywords)
        if type(function) is not Function:
            state.stack.append(call_native(Operations(self, state), function, args, keywords))
            return [state]
        variables = _bind(state, function, args, keywords)
        if function.code.co_flags & inspect.CO_GENERATOR:
            state.stack.append(state.new(Generator(function, variables)))
            return [state]
        ends = self._shared(state, function, variables) or self.run(state, function, variables)
        return [
            State(end.guard, end.heap, state.variables.copy(), [*state.stack, *end.stack], state.pc)
            for end in ends
        ]

    def _shared(
        self, state: State, function: Function, variables: dict[str, Value]
    ) -> list[State] | None:
        """Reuse the result of a pure call that many paths or contexts make alike.

        That is a helper of one label, or a recursive call on the rest of a list.
        """
        values = tuple(variables.values())
        if any(frame.function.code is function.code for frame in self._frames):
            # Without its guard, recursion on a symbolic number might never reach its base case.
            if sym.Expr in map(type, values):
                return None
        elif not sym.on_one_variable(values) or not all(
            map(_is_frozen, values[: function.code.co_argcount])
        ):
            return None
        key = (Machine, function.code, id(function.globals), _key(state, values))
        memo = self._memo if Ref in map(type, values) else self.pool.memo
        if key not in memo or any(
            state.heap.get(ref) is not content for ref, content in memo[key][1]
        ):
            memo[key] = None, (), values
            trial = Machine(self.pool)
            trial._frames, trial._memo, trial.reads = self._frames, self._memo, []
            ends = trial.run(State(True, state.heap, {}, []), function, variables.copy())
            pure = len(ends) == 1 and all(ends[0].heap[ref] is x for ref, x in state.heap.items())
            if pure and not trial.opaque and _is_frozen(ends[0].stack[0]):
                arguments = values[: function.code.co_argcount]
                reads = {
                    ref: x for ref, x in trial.reads if ref in state.heap and ref not in arguments
                }
                memo[key] = ends[0].stack, tuple(reads.items()), values
        result, sources, _ = memo[key]
        if result is not None and self.reads is not None:
            self.reads += [*sources, *((v, state.heap[v]) for v in values if type(v) is Ref)]
        return None if result is None else [State(state.guard, state.heap, {}, result)]

    def run(self, caller: State, function: Function, variables: dict[str, Value]) -> list[State]:
        """Run a function's body. Each state returned holds only the result on its stack."""
        if len(self._frames) > _MAX_CALL_DEPTH:
            raise UnsupportedError("recursion that does not seem to end")
        code = listing(function.code)
        frame = Frame(self, function, code, code.instructions[0])
        waiting: dict[float, list[State]] = {
            0: [State(caller.guard, caller.heap.copy(), variables, [])]
        }
        self._frames.append(frame)
        try:
            while waiting:
                states = waiting.pop(min(waiting))
                if len(states) > 1 and states[0].pc in code.meetings:
                    live = code.meetings[states[0].pc]
                    for state in states:
                        state.variables = {k: v for k, v in state.variables.items() if k in live}
                    self.pool.spend(
                        sum(2 + len(state.heap) // 8 for state in states) * len(states) // 2
                    )
                    states = merge_all(states)
                if len(states) == 1 and not waiting and not frame.returned:
                    states[0].guard = caller.guard
                for state in states:
                    self._advance(frame, state, waiting)
        finally:
            self._frames.pop()
        ends = merge_all(frame.returned)
        if len(ends) == 1:
            ends[0].guard = caller.guard
        return ends

    def _advance(self, frame: Frame, state: State, waiting: dict[float, list[State]]) -> None:
        """Run one state until it forks or reaches a place where others may join it."""
        code = frame.listing
        while True:
            pc, stack = state.pc, state.stack.copy()
            frame.instruction = code.instructions[pc]
            state.pc += 1
            self.pool.spend(3)
            try:
                successors = execute(frame, state)
            except SplitError as split:
                state.pc, state.stack = pc, stack
                for successor in self._split(state, split.value):
                    self._advance(frame, successor, waiting)
                return
            except UnsupportedError as error:
                self.lose(state.guard, str(error))
                return
            if successors is None:
                if state.pc not in code.meetings:
                    continue
                successors = [state]
            for successor in successors:
                # A path that loops back waits for the others to finish the iteration.
                turn = code.loop_ends[successor.pc] + 0.5 if successor.pc <= pc else successor.pc
                waiting.setdefault(turn, []).append(successor)
            return

    def _split(self, state: State, value: sym.Expr) -> list[State]:
        def fixed(entry: Value, constant: Any) -> Value:
            if type(entry) is tuple:
                return tuple([fixed(part, constant) for part in entry])
            return constant if entry is value else entry

        if sym.values_of(value) is None or not any(
            leaf is value for leaf in leaves(tuple(state.stack))
        ):
            self.lose(state.guard, "a value that must be known here depends on too many labels")
            return []
        forks = []
        for condition, constant in sym.cases_of(value):
            if (guard := sym.and_(state.guard, condition)) is not False:
                forks.append(state.fork(guard))
                forks[-1].stack = [fixed(entry, constant) for entry in state.stack]
        return forks


def _key(state: State, value: Value) -> Any:
    """Identify a value, and a traced list by what it holds."""
    if type(value) is tuple:
        return tuple([_key(state, part) for part in value])
    content = state.heap[value] if type(value) is Ref else None
    if type(content) is Seq and content.kind is list and content.ordered:
        return list, _key(state, content.items)
    return value if type(value) in (sym.Expr, Ref) else sym.identity(value)


def _is_frozen(value: Value) -> bool:
    return type(value) is sym.Expr or is_plain(value)


def _resolve(
    callee: Value, args: list[Value], keywords: dict[str, Value]
) -> tuple[Value, list[Value], dict[str, Value]]:
    """Unwrap methods, partials, caches and callable objects down to a function."""
    while True:
        if isinstance(callee, functools.partial):
            callee, args, keywords = callee.func, [*callee.args, *args], callee.keywords | keywords
        elif isinstance(callee, functools._lru_cache_wrapper):
            callee = callee.__wrapped__
        elif (stand_in := _stand_ins.find(callee)) is not None:
            callee = stand_in
        elif _is_library(callee):
            return callee, args, keywords
        elif type(callee) is types.MethodType:
            callee, args = callee.__func__, [callee.__self__, *args]
        elif type(callee) is types.FunctionType:
            defaults = callee.__defaults__ or (), callee.__kwdefaults__ or {}
            return (
                Function(callee.__code__, callee.__globals__, *defaults, callee.__closure__ or ()),
                args,
                keywords,
            )
        elif type(getattr(type(callee), "__call__", None)) is types.FunctionType:  # noqa: B004
            callee, args = type(callee).__call__, [callee, *args]
        else:
            return callee, args, keywords


def _is_library(callee: Callable[..., Any]) -> bool:
    module = getattr(callee, "__module__", None) or ""
    return isinstance(callee, type) or module.partition(".")[0] in (
        "numpy",
        "fractions",
        "random",
        "re",
        "statistics",
    )


def _bind(
    state: State, function: Function, args: list[Value], keywords: dict[str, Value]
) -> dict[str, Value]:
    code = function.code
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    positional, extra = names[: code.co_argcount], list(code.co_varnames[len(names) :])
    variables = (
        dict(zip(positional[::-1], function.defaults[::-1], strict=False))
        | function.keyword_defaults
    )
    variables.update(zip(positional, args, strict=False))
    others = {name: (True, value) for name, value in keywords.items() if name not in names}
    variables.update({name: value for name, value in keywords.items() if name in names})
    fits = len(variables) == len(names)
    if code.co_flags & inspect.CO_VARARGS:
        variables[extra.pop(0)] = tuple(args[len(positional) :])
    else:
        fits &= len(args) <= len(positional)
    if code.co_flags & inspect.CO_VARKEYWORDS:
        variables[extra.pop(0)] = state.new(Map(dict, others))
    else:
        fits &= not others
    if not fits:
        raise UnsupportedError(f"a call of {code.co_name} with the wrong arguments")
    return variables | dict(zip(code.co_freevars, function.closure, strict=True))
