"""Which of a skorch net's options abductive training can honour, and what they ask for."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from skorch import NeuralNet
from skorch.callbacks import BatchScoring, EpochScoring
from skorch.dataset import Dataset, ValidSplit
from torch import nn
from torch.utils.data import DataLoader

from ablkit.perception import TunedNet

from ._data import LOADER_OPTIONS

# No batch is ever a short remainder.
_HARMLESS = {"batch_size", "drop_last", *LOADER_OPTIONS}
_BATCHING = "fit_loop", "run_single_epoch", "get_dataset", "get_split_datasets", "get_iterator"
_NEED_HARD_LABELS = nn.MultiMarginLoss, nn.MultiLabelMarginLoss, nn.SoftMarginLoss
_USUAL_FOLDS = 5


def check_options(net: NeuralNet) -> None:
    """Refuse, by name, the options that could only be ignored."""
    refused = [f"dataset__{name}" for name in net.get_params_for("dataset")]
    if net.dataset is not Dataset:
        refused.append("dataset")
    for name, shuffles in (("iterator_train", True), ("iterator_valid", False)):
        if getattr(net, name) is not DataLoader:
            refused.append(name)
        for option, value in net.get_params_for(name).items():
            if option not in _HARMLESS and (option, value) != ("shuffle", shuffles):
                refused.append(f"{name}__{option}")
    for name in _BATCHING:
        if not getattr(type(net), name).__module__.startswith(("skorch.", "ablkit.")):
            refused.append(name)
    if refused:
        raise ValueError(
            f"Batches are made of whole, shuffled examples, so the net's own {', '.join(refused)} "
            "cannot be used. Pass a Dataset as X, or transform in the module."
        )
    if getattr(net, "threshold", 0.5) != 0.5:
        raise ValueError("threshold cannot be used: the rules are given probabilities.")
    criterion = net.criterion if isinstance(net.criterion, type) else type(net.criterion)
    if issubclass(criterion, _NEED_HARD_LABELS):
        raise ValueError(f"The criterion {criterion.__name__} cannot take soft labels.")


def validation_split(net: NeuralNet) -> tuple[float, int | None]:
    """Return the share of examples that the net wants held out, and the split's own seed.

    skorch's default split counts only if a callback has a use for it.
    """
    split = net.train_split
    if predefined_examples(net) is not None:
        return 0.0, None
    if not split:
        wanted = isinstance(net, TunedNet) and _watches_validation(net)
        return wanted / _USUAL_FOLDS, None
    if not isinstance(split, ValidSplit) or not isinstance(split.cv, int | float):
        raise ValueError(
            "train_split must be None, ValidSplit(number) or predefined_split(dataset): whole "
            "examples are held out, not instances."
        )
    is_default = split.cv == _USUAL_FOLDS and split.random_state is None
    if is_default and not _watches_validation(net):
        return 0.0, None
    seed = split.random_state if isinstance(split.random_state, int) else None
    return (1 / split.cv if split.cv >= 2 else split.cv), seed


def predefined_examples(net: NeuralNet) -> Any:
    """Return the Dataset of a `predefined_split`, if the net has one."""
    split = net.train_split
    return split.keywords.get("valid_ds") if isinstance(split, partial) else None


def _watches_validation(net: NeuralNet) -> bool:
    own = [callback for name, callback in net.callbacks_ if not is_accuracy(name, callback)]
    scores = any(isinstance(c, BatchScoring | EpochScoring) and not c.on_train for c in own)
    return scores or any(str(getattr(c, "monitor", "")).startswith("valid") for c in own)


def is_accuracy(name: str, callback: Any) -> bool:
    """Tell whether this is skorch's default `valid_acc`, which the targets' accuracy replaces."""
    return name == "valid_acc" and getattr(callback, "scoring", None) == "accuracy"


@contextlib.contextmanager
def noting_ctrl_c() -> Iterator[list[int]]:
    """Yield a list that a real Ctrl-C fills: callbacks stop a fit by raising the same error."""
    signals: list[int] = []
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield signals
        return

    def note(number: int, frame: Any) -> None:
        signals.append(number)
        previous(number, frame)

    signal.signal(signal.SIGINT, note)
    try:
        yield signals
    finally:
        signal.signal(signal.SIGINT, previous)
