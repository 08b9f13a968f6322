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

from ._bytecode import listing
from ._instructions import Frame, execute
from ._library import call_native
from ._operations import Operations
from ._state import (
    Function,
    Generator,
    Map,
    Ref,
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
        self.opaque: list[tuple[sym.Value, str]] = []
        self.reads: list[tuple[Ref, Any]] | None = None
        self._frames: list[Frame] = []

    def lose(self, condition: sym.Value, why: str) -> None:
        """Leave the sequences that meet `condition` to the real function."""
        if condition is not False:
            if self._frames:
                frame = self._frames[-1]
                line = frame.instruction.positions.lineno if frame.instruction.positions else "?"
                why = f"{Path(frame.function.code.co_filename).name}:{line}: {why}"
            self.opaque.append((condition, why))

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
        ends = self._shared(state, callee, function, variables) or self.run(
            state, function, variables
        )
        return [
            State(end.guard, end.heap, state.variables.copy(), [*state.stack, *end.stack], state.pc)
            for end in ends
        ]

    def _shared(
        self, state: State, callee: Value, function: Function, variables: dict[str, Value]
    ) -> list[State] | None:
        """Reuse a helper's result on one label, which many contexts ask for alike."""
        values = tuple(variables.values())
        if type(callee) is not types.FunctionType or not sym.on_one_variable(values):
            return None
        if not all(map(_is_frozen, values)):
            return None
        key = (
            Machine,
            callee,
            tuple([v if type(v) is sym.Expr else sym.identity(v) for v in values]),
        )
        if key not in self.pool.memo:
            self.pool.memo[key] = None
            if any(frame.function.code is function.code for frame in self._frames):
                return None
            trial = Machine(self.pool)
            trial._frames = self._frames
            ends = trial.run(State(True, {}, {}, []), function, variables.copy())
            if len(ends) == 1 and not trial.opaque and _is_frozen(ends[0].stack[0]):
                self.pool.memo[key] = ends[0].stack
        result = self.pool.memo[key]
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
            self.pool.spend(2)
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
