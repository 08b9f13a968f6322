"""Derivative-free searches for the mask, through the zoopt package."""

import contextlib
import io
import random
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Task

from ._querying import Queries, QuerySelector

_INCONSISTENT = 1e6  # The cost of a mask with no answer; zoopt needs it finite.
_CALLS_PER_QUERY = 20  # Ends an optimiser that keeps proposing the empty mask, which is free.


class _OutOfQueriesError(Exception):
    pass


class _Zoopt(QuerySelector):
    """Minimises the cost of an example's revision over its masks."""

    _settings: ClassVar[dict[str, Any]] = {}

    def __init__(self, n_queries: int = 5) -> None:
        self.n_queries = n_queries

    def start(self, task: Task, rng: np.random.Generator) -> None:
        """Check that zoopt is installed."""
        super().start(task, rng)
        try:
            import zoopt  # noqa: F401
        except ImportError as error:
            raise ValueError(
                f"{type(self).__name__} needs zoopt: install ablkit-sklearn[zoopt]."
            ) from error

    def search(self, batch: Batch, examples: Array, queries: Queries) -> None:
        """Run the optimiser on each example in turn."""
        with _seeded(int(batch.rng.integers(2**31))), contextlib.redirect_stdout(io.StringIO()):
            for example in examples.tolist():
                with contextlib.suppress(_OutOfQueriesError):
                    self._optimise(example, int(batch.observations.lengths[example]), queries)

    def _optimise(self, example: int, length: int, queries: Queries) -> None:
        import zoopt

        if length == 1:
            queries.ask([example], [np.ones(1, bool)])
            return
        asked = {(0,) * length}
        calls = iter(range(_CALLS_PER_QUERY * self.n_queries))

        def cost(solution: Any) -> float:
            # A repeated question costs a query too: that is the price of handling noise.
            is_spent = queries.spent[example] == self.n_queries or len(asked) == 2**length
            if is_spent or next(calls, None) is None:
                raise _OutOfQueriesError
            mask = tuple(int(bit) for bit in solution.get_x())
            if not any(mask):
                return _INCONSISTENT
            asked.add(mask)
            return min(_INCONSISTENT, -float(queries.ask([example], [np.array(mask, bool)])[0]))

        dimension = zoopt.Dimension(length, [[0, 1]] * length, [False] * length)
        subset = self._settings.get("algorithm") == "poss"
        limit = (lambda solution: (length + 1) // 2 - sum(solution.get_x())) if subset else None
        parameter = zoopt.Parameter(
            budget=_CALLS_PER_QUERY * self.n_queries, intermediate_result=False, **self._settings
        )
        size = min(max(2, self.n_queries // 2), 20, 2**length - 1)
        parameter.set_train_size(size)
        parameter.set_positive_size(1)
        parameter.set_negative_size(max(size - 1, 1))
        zoopt.Opt.min(zoopt.Objective(cost, dimension, constraint=limit), parameter)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that zoopt draws from, and put them back."""
    states = np.random.get_state(), random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


class RACOS(_Zoopt):
    """Classification-based optimisation, with at most `n_queries` queries."""

    _settings: ClassVar[dict[str, Any]] = {"sequential": False}


class SRACOS(_Zoopt):
    """Sequential RACOS, with at most `n_queries` queries."""


class SSRACOS(_Zoopt):
    """Sequential RACOS with value suppression, with at most `n_queries` queries."""

    _settings: ClassVar[dict[str, Any]] = {
        "noise_handling": True,
        "suppression": True,
        "non_update_allowed": 2,
        "resample_times": 1,
    }


class POSS(_Zoopt):
    """Pareto optimisation for subset selection, with at most `n_queries` queries."""

    _settings: ClassVar[dict[str, Any]] = {"algorithm": "poss"}


class PONSS(_Zoopt):
    """Noise-aware POSS, with at most `n_queries` queries."""

    _settings: ClassVar[dict[str, Any]] = {
        "algorithm": "poss",
        "noise_handling": True,
        "ponss": True,
        "ponss_theta": 0.5,
        "ponss_b": 2,
    }
