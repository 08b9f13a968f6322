"""The state of a fit at the end of an epoch, in a file."""

from pathlib import Path
from typing import Any

import joblib
import numpy as np

from ablkit.training import EarlyStopping, Run, TrainingSet, fingerprint, pretrained_nets

from . import _version1

_IRRELEVANT = "verbose", "checkpoint", "kb"


class Checkpoint:
    """A file that belongs to one combination of rules, parameters and data.

    `seeds` are those of the saved run if there is one, and as given if not.
    """

    def __init__(
        self,
        params: dict[str, Any],
        examples: TrainingSet,
        validation: TrainingSet | None,
        labelled: Any,
        seeds: list[int],
    ) -> None:
        from ablkit import storage

        self.path, self.seeds = Path(params["checkpoint"]), seeds
        self._smoothing = params["label_smoothing"]
        self._saved: dict[str, Any] | None = None
        if not self.path.parent.is_dir():
            raise FileNotFoundError(
                f"Cannot write the checkpoint {self.path}: its folder does not exist."
            )
        trusted: list[Any] = []
        self._digests = {
            "rules": _digest_rules(params["kb"], trusted),
            "parameters": _digest_parameters(params, trusted),
            "data": _digest_data(examples, labelled),
            "validation data": validation and _digest_data(validation, None),
        }
        if self.path.exists():
            self._saved = saved = storage.read(self.path, "checkpoint", trusted)
            self.seeds = saved["seeds"]
            for name, digest in saved.get("digests", {}).items():
                if digest != self._digests[name]:
                    raise self._foreign(f"The {name} differ.")

    def _foreign(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} is the checkpoint of a fit with other data or parameters. {reason} "
            "Delete it, or name another file."
        )

    def restore(self, run: Run, stopping: EarlyStopping) -> None:
        """Bring a new run to the saved point, if there is one."""
        if (saved := self._saved) is None:
            return
        if "digests" in saved:
            run.set_state(saved)
        elif reason := _version1.resume(run, saved, self._smoothing):
            raise self._foreign(reason)
        stopping.best = saved["best"]

    def write(self, run: Run, stopping: EarlyStopping) -> None:
        """Save a run between two epochs."""
        from ablkit import storage

        own = {"digests": self._digests, "seeds": [self.seeds[0], run.seed], "best": stopping.best}
        storage.write(self.path, "checkpoint", run.get_state() | own)


def _digest_rules(kb: Any, named: list[Any]) -> str:
    options = {name: value for name, value in kb.options.items() if name != "limits"}
    if not kb.digest() or kb.learnable:
        options |= kb.dump()
    return fingerprint([type(kb), kb.digest(), options, kb.facts], named)


def _digest_parameters(params: dict[str, Any], named: list[Any]) -> str:
    settings = {name: value for name, value in params.items() if name not in _IRRELEVANT}
    if isinstance(settings["random_state"], np.random.RandomState):
        del settings["random_state"]  # It moves with each use, and the file has its seeds.
    weights = [
        [weight.float().numpy(force=True) for weight in net.module_.state_dict().values()]
        for net in pretrained_nets(params["perception"]).values()
    ]
    return fingerprint([settings, joblib.hash(weights)], named)


def _digest_data(examples: TrainingSet, labelled: Any) -> str:
    data = examples.data
    rows = [_digest_values(data.instances(chunk).values) for chunk in data.chunks()]
    if labelled is not None:
        rows += [_digest_values(labelled.instances.values), _digest_values(labelled.labels)]
    facts = [examples.targets, examples.weights, data.contexts, data.groups]
    return fingerprint([rows, joblib.hash([data.lengths, examples.known, facts])])


def _digest_values(values: Any) -> str | None:
    if hasattr(values, "tocsr"):
        values = values.shape, values.data, values.indices, values.indptr
    elif hasattr(values, "columns"):
        values = [(name, column.to_numpy()) for name, column in values.items()]
    return joblib.hash(values, coerce_mmap=True)
