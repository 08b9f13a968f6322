"""ProbLog's grounder, with bounds on its work and a guard on what it loads."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ablkit import Limits
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError
from ablkit.logic import Perceive

from ._package import problog
from ._terms import from_problog

# A job that has had less of the processor than this was suspended, and is not yet endless.
_LEAST_SHARE = 0.25
# between/3 and length/2 build all their results in one step, at about 1 kB each.
_MAX_ITEMS = 500_000
# A step takes some tens of microseconds.
_LEAST_STEPS, _STEPS_PER_POSITION = 6000, 20
_LOADERS = frozenset({"consult", "_consult", "use_module", "_use_module", "."})
# The libraries of ProbLog that touch no file.
_SAFE_LIBRARIES = frozenset(
    "aggregate apply assert builtin collect control cut lists record scope string".split()  # noqa: SIM905
)

# ProbLog's Python modules find their program in a global variable, so one runs at a time.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class UnsafeError(Exception):
    """Untrusted rules tried to load a file."""


class TooLongError(Exception):
    """A grounding has passed the steps that it was allowed."""


def quick_steps(length: int) -> int:
    """Return the steps of a grounding that is quick, for a sequence of this length."""
    return _LEAST_STEPS + _STEPS_PER_POSITION * length


class _Clock:
    """The time of a grounding. Steps are no bound on work: they slow down as terms grow."""

    def start(self, seconds: float, steps: float) -> None:
        self._seconds, self._steps = seconds, steps
        self._end = time.monotonic() + seconds
        self._processor_start = time.thread_time()

    def check(self) -> None:
        self._steps -= 1
        if self._steps < 0:
            raise TooLongError
        if time.monotonic() < self._end:
            return
        if time.thread_time() - self._processor_start > _LEAST_SHARE * self._seconds:
            raise KnowledgeError(
                f"no answer within {self._seconds:g} seconds, perhaps from endless recursion "
                "(see Limits.seconds)"
            )


_clock = _Clock()
_perceivers: list[Any] = []


@contextlib.contextmanager
def running(
    program: Any, limits: Limits, perceive: Perceive | None, steps: float
) -> Iterator[None]:
    """Give ProbLog its program and the recursion depth that it expects, for a limited time."""
    exports = problog.extern.problog_export
    with sym.deep_recursion(), _lock:
        before, exports.database = exports.database, program
        _clock.start(limits.seconds, steps)
        _perceivers.append(perceive)
        try:
            yield
            _clock.check()  # try_call/1 swallows every exception.
        finally:
            exports.database = before
            _perceivers.pop()


def _perceived(net: Any, instance: Any, output: Any, **context: Any) -> list[tuple[Any, ...]]:
    """Give the number of the output that a declared net has for an instance."""
    if _perceivers[-1] is None:
        raise KnowledgeError("a net is called outside the query")
    index = _perceivers[-1](net.value, from_problog(instance, {}))
    return [(net, instance, problog.logic.Constant(index))]


class _Timed:
    """Checks the clock as a formula grows: findall/3 and cycles can add nodes for ever."""

    def add_and(self, *args: Any, **options: Any) -> Any:
        _clock.check()
        return super().add_and(*args, **options)  # type: ignore[misc]


class Formula(_Timed, problog.formula.LogicFormula):
    """A ground program."""


class AcyclicFormula(_Timed, problog.formula.LogicDAG):
    """A ground program without cycles."""


class Engine(problog.engine.DefaultEngine):
    """Checks the clock at every call and result."""

    def create_context(self, *args: Any, **options: Any) -> Any:
        """Make the arguments of a call or a result."""
        _clock.check()
        return super().create_context(*args, **options)

    def load_builtins(self) -> None:
        """Register ProbLog's built-ins, and the one through which nets are read."""
        super().load_builtins()
        self.add_builtin("$perceived", 3, problog.engine_stack.SimpleBuiltIn(_perceived))

    def add_builtin(self, predicate: str, arity: int, function: Any) -> None:
        """Register a built-in, with the checks that it needs."""
        if predicate in ("between", "length"):
            function.base_function = _of_bounded_size(predicate, function.base_function)
        elif predicate in ("subquery", "subquery_in_scope"):
            function.base_function = _with_compilers(function.base_function)
        super().add_builtin(predicate, arity, function)


class GuardedEngine(Engine):
    """Loads nothing but the safe libraries."""

    def add_builtin(self, predicate: str, arity: int, function: Any) -> None:
        """Register a built-in, with the checks that it needs."""
        if predicate in _LOADERS:
            function.base_function = _guarded(predicate, function.base_function)
        super().add_builtin(predicate, arity, function)


def is_safe_library(spec: Any) -> bool:
    """Tell whether a term names one of ProbLog's own libraries that touch no file."""
    if getattr(spec, "signature", None) != "library/1":
        return False
    name = str(spec.args[0]).strip("'")
    return name.removesuffix(".py").removesuffix(".pl") in _SAFE_LIBRARIES


def _guarded(predicate: str, load: Callable[..., Any]) -> Callable[..., Any]:
    def guarded(*args: Any, **context: Any) -> Any:
        # ProbLog's own forms take the calling module first.
        spec = args[1] if predicate.startswith("_") else args[0]
        if predicate == "." or not is_safe_library(spec):
            raise UnsafeError(f"the rules load {spec}")
        return load(*args, **context)

    return guarded


def _of_bounded_size(predicate: str, build: Callable[..., Any]) -> Callable[..., Any]:
    def bounded(*args: Any, **context: Any) -> Any:
        numbers = [arg.value for arg in args if isinstance(arg, problog.logic.Constant)]
        if all(type(number) is int for number in numbers):
            is_range = predicate == "between" and len(numbers) == 2
            size = numbers[1] - numbers[0] if is_range else sum(numbers) * (predicate == "length")
            if size > _MAX_ITEMS:
                raise KnowledgeError(f"{predicate}/{len(args)} is asked for {size:,} items")
        return build(*args, **context)

    return bounded


def _with_compilers(subquery: Callable[..., Any]) -> Callable[..., Any]:
    """Let a built-in find the knowledge compiler that comes with ProbLog, while it runs."""

    def with_compilers(*args: Any, **context: Any) -> Any:
        path = os.environ.get("PATH", os.defpath)
        os.environ["PATH"] = os.pathsep.join([path, *problog.setup.get_binary_paths()])
        try:
            return subquery(*args, **context)
        finally:
            os.environ["PATH"] = path

    return with_compilers


def library_text(name: str) -> str:
    """Return the source of one of ProbLog's own libraries."""
    return Path(problog.library_paths[0], f"{name}.pl").read_text(encoding="utf-8")
