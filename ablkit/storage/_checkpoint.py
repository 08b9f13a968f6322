"""The state of a fit at the end of an epoch."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from skorch import NeuralNet

from ablkit.learning._problem import Problem
from ablkit.learning._run import Run

from ._codec import Encoder
from ._file import read, write

_SCHEDULE = ("step", "current", "records")


class Checkpoint:
    """A file that belongs to one combination of parameters and data.

    `seeds` are those of the saved run if there is one, and as given if not.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        params: dict[str, Any],
        problem: Problem,
        seeds: list[int],
    ) -> None:
        self.path, self.seeds, self._saved = path, seeds, None
        self._fingerprint, names = _fingerprint(params, problem)
        if not Path(path).parent.is_dir():
            raise FileNotFoundError(
                f"Cannot write the checkpoint {path}: its folder does not exist."
            )
        if Path(path).exists():
            self._saved = read(path, "checkpoint", names)
            if self._saved["fingerprint"] != self._fingerprint:
                raise ValueError(
                    f"{path} is the checkpoint of a fit with other data or parameters. Delete it, "
                    "or name another file."
                )
            self.seeds = self._saved["seeds"]

    def restore(self, run: Run) -> None:
        """Bring a new run to the saved point, if there is one."""
        if (saved := self._saved) is not None:
            run.learner.set_state(saved["perception"])
            run.selector.set_state(saved["selector"])
            vars(run.schedule).update({name: saved["schedule"][name] for name in _SCHEDULE})
            run.history, run.best, run.stopped = saved["history"], saved["best"], saved["stopped"]
            if saved["kb"] is not None:
                run.use_rules(saved["kb"])

    def write(self, run: Run) -> None:
        """Save a run. A search's memory is not saved, so the run goes on without it too."""
        run.problem.observations.forget()
        content = {
            "fingerprint": self._fingerprint,
            "seeds": [self.seeds[0], run.schedule.seed],
            "perception": run.learner.get_state(),
            "selector": run.selector.get_state(),
            "schedule": {name: getattr(run.schedule, name) for name in _SCHEDULE},
            "history": run.history,
            "best": run.best,
            "stopped": run.stopped,
            "kb": run.problem.kb if run.problem.kb.learnable else None,
        }
        write(self.path, "checkpoint", content)


class _ByParameters(Encoder):
    """Encodes a scikit-learn model by its parameters, so that the JSON alone tells models apart."""

    def _special(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, BaseEstimator) and not isinstance(value, NeuralNet):
            return "model", self([type(value), value.get_params(deep=False)])
        if isinstance(value, np.random.RandomState):
            return "random", None
        return super()._special(value)


def _fingerprint(params: dict[str, Any], problem: Problem) -> tuple[str, list[Any]]:
    """Return a digest of a fit, and the classes and functions that its parameters name."""
    encoder, data = _ByParameters(), problem.data
    settings = {name: params[name] for name in sorted(params.keys() - {"verbose", "checkpoint"})}
    document = json.dumps(encoder([settings, problem.targets]), sort_keys=True)
    sample = data.instances(np.arange(0, len(data), 1 + len(data) // 64))
    digest = joblib.hash([document, sample, data.lengths, data.contexts, problem.known])
    return digest, list(encoder.names.values())
