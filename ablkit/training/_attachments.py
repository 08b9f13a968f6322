"""What attaches to runs from outside: restarts, early stopping, the progress bar and the log.

Each draws steps from `Run.steps`, or from another attachment, and passes them on.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._interfaces import group_evidence
from ._loop import Row, Run
from ._recipe import floored

Steps = Iterator[Row | None]

_log = logging.getLogger("ablkit")

_JUDGED_INSTANCES = 4096
_LAST_CUT = 0.4  # By this share of a fit, a start that will fail has mostly shown it.


def with_progress(steps: Steps, bar: Any) -> Steps:
    """Show steps on a tqdm bar."""
    for row in steps:
        if row is None:
            bar.update()
        else:
            figures = {"loss": f"{row['loss']:.3f}", "consistent": f"{row['consistent']:.1%}"}
            bar.set_postfix(figures, refresh=False)
        yield row


def with_logging(run: Run, steps: Steps) -> Steps:
    """Log each epoch. The record's `history` is its row."""
    for row in steps:
        if row is not None:
            names = [name for name in ("loss", "consistent", "valid_loss") if name in row]
            figures = ", ".join(f"{name} {row[name]:.4f}" for name in names)
            place = row["epoch"], run.schedule.total // run.schedule.per_epoch
            _log.info("epoch %d of %d: %s", *place, figures, extra={"history": row})
        yield row


@dataclass
class EarlyStopping:
    """Ends a run after `patience` epochs with no new `best`: its loss, epoch and weights."""

    patience: float = math.inf
    best: tuple[float, int, Any] = (math.inf, 0, None)

    def watch(self, run: Run, steps: Steps) -> Steps:
        """Pass steps on while there is hope. Only the last phase of a curriculum counts."""
        while self.best[2] is None or len(run.history) - self.best[1] < self.patience:
            try:
                row = next(steps)
            except StopIteration:
                break
            counts = row is not None and self.patience < math.inf and run.schedule.in_last_phase
            if counts and run.history[-1]["valid_loss"] < self.best[0]:
                self.best = run.history[-1]["valid_loss"], len(run.history), run.learner.snapshot()
            yield row

    def keep_best(self, run: Run) -> None:
        """Give the model its best weights back."""
        if self.best[2] is not None:
            run.learner.restore(self.best[2])


def race(runs: list[Run], steps: dict[Run, Steps]) -> None:
    """Advance all runs, and drop the less likely half at set points until one is in `runs`."""
    for until, kept in _cuts(len(runs), runs[0].schedule.total):
        for run in runs:
            for row in steps[run]:
                # A round is not cut in two: until it ends, the model has learned nothing of it.
                if run.step >= until and (row is not None or not run.recipe.in_rounds):
                    break
        judged = runs[0].schedule.shuffled(np.random.default_rng(0))
        judged = runs[0].examples.data.chunks(judged, _JUDGED_INSTANCES)[0]
        runs.sort(key=lambda run: _merit(run, judged), reverse=True)
        del runs[kept:]


def race_length(n_runs: int, total: int) -> int:
    """Return the steps of all runs together, if the winner takes `total`."""
    steps = total
    for until, kept in _cuts(n_runs, total):
        steps, n_runs = steps + (n_runs - kept) * until, kept
    return steps


def _cuts(n_runs: int, total: int) -> Iterator[tuple[int, int]]:
    """Yield the steps at which runs are compared, each with how many stay."""
    rounds = math.ceil(math.log2(n_runs))
    for number in range(1, rounds + 1):
        share = _LAST_CUT * (number + 1) / (rounds + 1)
        yield max(1, round(share * total)), math.ceil(n_runs / 2**number)


def _merit(run: Run, index: np.ndarray) -> float:
    """Return the log likelihood of some instances given their targets, in the likeliest worlds."""
    ((_, batch),) = run.examples.perceive(run.learner, index, _JUDGED_INSTANCES)
    worlds = group_evidence(batch.evidence, batch.groups)[1].argmax(axis=1)
    return float(floored(batch.evidence[np.arange(len(index)), worlds], batch).mean())
