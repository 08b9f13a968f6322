"""The state of a fit at the end of an epoch."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import joblib
import numpy as np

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


def _fingerprint(params: dict[str, Any], problem: Problem) -> tuple[str, list[Any]]:
    """Return a digest of a fit, and the classes and functions that its parameters name."""
    params = {
        k: v
        for k, v in params.items()
        if k not in ("verbose", "checkpoint") and not isinstance(v, np.random.RandomState)
    }
    encoder, data = Encoder(), problem.data
    sample = data.instances(np.arange(0, len(data), 1 + len(data) // 64))
    classifiers = {
        k: repr(v)
        for k, v in params.items()
        if k == "perception" and not hasattr(v, "initialized_")
    }
    document = json.dumps(encoder([params | classifiers, problem.targets, problem.known]))
    digest = hashlib.sha256(
        (
            document + joblib.hash([sample, data.lengths, problem.known, repr(data.contexts)])
        ).encode()
    )
    models = (
        params["perception"].values()
        if isinstance(params["perception"], dict)
        else [params["perception"]]
    )
    parts = [
        part
        for model in models
        if hasattr(model, "get_params")
        for part in (model, *model.get_params().values())
    ]
    own = [part if hasattr(part, "__qualname__") else type(part) for part in parts]
    return digest.hexdigest(), [*encoder.names.values(), *own]
