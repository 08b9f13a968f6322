"""Several starts, of which the less likely half is dropped at set points."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ._run import Run

_JUDGED_INSTANCES = 4096
_LAST_CUT = 0.4


def race(runs: list[Run], on_step: Callable[[], Any], on_epoch: Callable[[Run], None]) -> None:
    """Train until `runs` holds one finished run."""
    for until, kept in _cuts(len(runs), runs[0].schedule.total):
        for run in runs:
            run.train(until, on_step, on_epoch)
        if len(runs) > 1:
            problem = runs[0].problem
            judged = runs[0].schedule.shuffled(np.random.default_rng(0))
            judged = problem.data.chunks(judged, _JUDGED_INSTANCES)[0]
            runs.sort(key=lambda run: -run.merit(judged))
            del runs[kept:]


def race_length(n_runs: int, total: int) -> int:
    """Return the number of steps that `race` takes over all runs."""
    steps = done = 0
    for until, kept in _cuts(n_runs, total):
        steps, done, n_runs = steps + n_runs * (until - done), until, kept
    return steps


def _cuts(n_runs: int, total: int) -> list[tuple[int, int]]:
    """Return the steps at which runs are compared, each with how many stay."""
    rounds = math.ceil(math.log2(n_runs))
    steps = [max(1, round(total * _LAST_CUT * (i + 2) / (rounds + 1))) for i in range(rounds)]
    return [*((step, math.ceil(n_runs / 2 ** (i + 1))) for i, step in enumerate(steps)), (total, 1)]
