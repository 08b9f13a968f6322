"""The state of a fit at the end of an epoch."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import BaseEstimator
from skorch import NeuralNet

from ablkit.learning._problem import Problem
from ablkit.learning._run import Run
from ablkit.perception._modules import LeNet5
from ablkit.perception._nets import lenet5

from ._codec import Encoder
from ._file import read, write

_SCHEDULE = ("step", "current", "records")


class Checkpoint:
    """A file that belongs to one combination of parameters and data.

    `seeds` are those of the saved run if there is one, and as given if not. `per_epoch` is
    the saved run's steps in an epoch, or None.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        params: dict[str, Any],
        problem: Problem,
        seeds: list[int],
    ) -> None:
        self.path, self.seeds, self._saved = path, seeds, None
        self.per_epoch: int | None = None
        self._fingerprint, names = _fingerprint(params, problem)
        if not Path(path).parent.is_dir():
            raise FileNotFoundError(
                f"Cannot write the checkpoint {path}: its folder does not exist."
            )
        if Path(path).exists():
            self._saved = read(path, "checkpoint", names)
            if self._saved["fingerprint"] not in (
                self._fingerprint,
                _fingerprint(params | {"perception": _as_in_0_1(params["perception"])}, problem)[0],
            ):
                raise ValueError(
                    f"{path} is the checkpoint of a fit with other data or parameters. Delete it, "
                    "or name another file."
                )
            self.seeds = self._saved["seeds"]
            self.per_epoch = self._saved["history"][0]["step"]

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


def _as_in_0_1(perception: Any) -> Any:
    """Return a model with the defaults that release 0.1 gave it, which its checkpoints name.

    The run goes on with those too, since they are part of the saved optimizer.
    """
    if isinstance(perception, Mapping):
        return {key: _as_in_0_1(model) for key, model in perception.items()}
    if getattr(perception, "module", None) is not LeNet5:
        return perception
    old, net = copy.copy(perception), lenet5(1)
    for name, value in {"lr": 8e-3, "optimizer__weight_decay": 0.05}.items():
        if getattr(old, name, None) == getattr(net, name):
            setattr(old, name, value)
    return old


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
