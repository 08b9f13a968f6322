"""Rules as a Python function."""

import inspect
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from ablkit import Answers, KnowledgeBase, plain
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError

from ._digest import Survey
from ._facts import as_keywords, paths_of
from ._fitting import fit_params
from ._state import is_plain
from ._tracing import UNKNOWN, Table, trace
from ._watchdog import Overrun, Watch

_PLAIN = frozenset({bool, int, float, str})  # Results that are answers as they stand.


class PythonKB(KnowledgeBase):
    """A function `f(z)` or `f(z, context)` of a list of labels.

    It returns the target, None if `z` is ill-formed, or a dict from targets to their
    probabilities. It must depend on its arguments alone.

    Parameters
    ----------
    function
        The rules.
    labels, **options
        As for `KnowledgeBase`. Unknown facts are passed as keyword arguments. Those named
        "table[0, 1]" and so on make up the dict `table`.
    params
        Starting values of numeric keyword arguments, which are refitted by least
        squares after each epoch.
    """

    takes_symbolic_context = True

    params: dict[str, Any] = {}  # noqa: RUF012

    def __init__(
        self,
        function: Callable[..., Any],
        labels: Iterable[Any],
        *,
        params: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if not callable(function):
            raise TypeError(f"The Python backend needs a callable, not {function!r}.")
        super().__init__(labels, **options)
        self.function = function
        self.name = getattr(function, "__qualname__", type(function).__name__)
        self.params = dict(params or {})
        # The rules may read the attributes of these, and call their methods.
        self._objects = [label for label in self.labels if not is_plain(label)]
        self._paths = paths_of(function, self.unknown)
        self._needs_context, self._takes_context = _context_use(
            function, {*self.params, *(path[0] for path in self._paths.values())}
        )
        if self.params and self.matcher.noise is None:
            raise ValueError(
                "Learnable params never fit a target exactly: pass noise=, such as Gaussian(1.0)."
            )

    @classmethod
    def accepts(cls, source: Any) -> bool:
        """Accept any callable."""
        return callable(source)

    def solve(self, sequences: Sequence[list[Any]], contexts: Sequence[Any]) -> list[Answers]:
        """Call the function on each sequence."""
        function, keywords = self.function, self.params | as_keywords(self._paths, self.facts)
        answers: list[Answers] = []
        watch = Watch(answers, self.limits)
        try:
            with watch:
                for z, context in zip(sequences, contexts, strict=True):
                    extra = self._extra(context)
                    try:
                        result = function(list(z), *extra, **keywords)
                        answer = (result,) if type(result) in _PLAIN else _answers(result)
                    except Exception as error:
                        raise self._failure(error, z, context) from error
                    if watch.overrun:
                        raise Overrun  # The rules caught the first.
                    answers.append(answer)
        except Overrun as stop:
            watch.end()
            if not watch.overrun:
                raise  # It is for other rules, which called these.
            index = min(len(answers), len(sequences) - 1)
            raise KnowledgeError(
                f"{self.name} was stopped{_where(stop, sequences[index], contexts[index])}: it "
                f"passed {watch.overrun}. It is tried on all kinds of sequences, and must end for "
                "each. If it needs more, pass load_kb(..., limits=Limits(...))."
            ) from None
        return answers

    def _failure(self, error: Exception, z: list[Any], context: Any) -> KnowledgeError:
        return KnowledgeError(
            f"{self.name} raised {type(error).__name__}{_where(error, z, context)}: {error}. "
            "It is tried on all kinds of sequences; return None for ill-formed ones."
        )

    def trace(self, pool: sym.Pool, labels: list[sym.Value], context: Any) -> sym.Program:
        """Interpret the function's bytecode on symbolic labels."""
        facts = self.facts | dict.fromkeys(self.unknown, UNKNOWN) | self.drawn_facts(pool)
        keywords = self.params | as_keywords(self._paths, facts, Table if self.unknown else dict)
        return trace(pool, self.function, labels, list(self._extra(context)), keywords, self.place)

    @property
    def place(self) -> str:
        """Where the function is defined, as "file:line"."""
        function = inspect.unwrap(getattr(self.function, "func", self.function))
        code = getattr(function, "__code__", None) or getattr(function.__call__, "__code__", None)
        return f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else ""

    def digest(self) -> str:
        """Hash the function's code, and all the code and data that it reaches."""
        return Survey(self.function, self.params, self.facts, self._objects).digest

    def constants(self) -> Iterable[Any]:
        """Return the numbers, strings and tuples in the function and in what it reaches."""
        return Survey(self.function, self.params, self.facts).constants()

    def _extra(self, context: Any) -> tuple[Any, ...]:
        if context is None:
            if self._needs_context:
                raise KnowledgeError(
                    f"{self.name} takes a context as its second argument, but none was given. The "
                    "labels come as one list; pass a context with Examples(X, context=...)."
                )
            return ()
        if not self._takes_context:
            raise KnowledgeError(
                f"The examples have a context, but {self.name} takes only the labels."
            )
        return (context,)

    @property
    def learnable(self) -> bool:
        """Whether there are `params`."""
        return bool(self.params)

    def refit(
        self, sequences: Sequence[list[Any]], contexts: Sequence[Any], targets: Sequence[Any]
    ) -> Self:
        """Return a copy whose `params` minimise the squared error."""

        def predict(params: dict[str, Any]) -> list[Any]:
            return self.variant(params=params).deduce_all(sequences, contexts)

        return self.variant(params=fit_params(predict, self.params, targets))

    def dump(self) -> dict[str, Any]:
        """Return the function and its parameters."""
        return {"function": self.function, "params": self.params}


def _where(error: BaseException, z: list[Any], context: Any) -> str:
    """Say on which line, and for which labels, an exception arose."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(frame.filename).parent == Path(__file__).parent
    place = "" if is_ours else f" at {Path(frame.filename).name}:{frame.lineno}"
    in_context = "" if context is None else f" and the context {context!r}"
    return f"{place} for the labels {z}{in_context}"


def _answers(result: Any) -> Answers:
    if isinstance(result, Mapping):
        if not all(0 <= p <= 1 + 1e-9 for p in result.values()):
            raise ValueError(f"a dict must map targets to probabilities, not {result!r}")
        return {plain(target): float(p) for target, p in result.items() if p > 0}
    hash(result := plain(result))
    return () if result is None else (result,)


def _context_use(function: Callable[..., Any], keywords: set[str]) -> tuple[bool, bool]:
    """Tell whether the function needs a context, and whether it can take one."""
    if not inspect.isfunction(function) and getattr(function, "__module__", None) in (
        "builtins",
        "math",
    ):
        return False, False
    parameters = [
        p for p in inspect.signature(function).parameters.values() if p.name not in keywords
    ]
    positional = [p for p in parameters if p.kind <= p.VAR_POSITIONAL]
    if len(positional) < 2:
        return False, any(p.kind is p.VAR_POSITIONAL for p in positional)
    second = positional[1]
    return second.kind is not second.VAR_POSITIONAL and second.default is second.empty, True
