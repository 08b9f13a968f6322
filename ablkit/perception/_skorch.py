"""Reading what a skorch net asks for, and feeding it."""

from __future__ import annotations

import dis
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray as Array
from skorch import NeuralNet
from skorch.dataset import Dataset, ValidSplit
from torch.utils.data import DataLoader

_LOADER_OPTIONS = {"batch_size", "shuffle", "drop_last", "num_workers", "pin_memory"}


def as_input(instances: Any) -> Array:
    """Return instances as an array that torch takes, with their values unchanged."""
    if type(instances) is np.ndarray and instances.dtype.char in "Bf" and instances.flags.carray:
        return instances
    array = instances.toarray() if scipy.sparse.issparse(instances) else np.asarray(instances)
    dtype = array.dtype
    if dtype.kind in "fb" or hasattr(instances, "columns"):
        dtype = np.dtype(np.float32)
    elif dtype.kind in "iu" and dtype != np.uint8:
        dtype = np.dtype(np.int64)
    return np.array(array, dtype, order="C")


def infer(net: NeuralNet, inputs: Any) -> torch.Tensor:
    """Return the first output of a net's module. Text reaches it as a list."""
    if inputs.dtype.kind in "OU":
        output = net.module_(inputs.tolist())
    else:
        tensor = torch.from_numpy(inputs).to(
            net.accelerator.device if net.device is None else net.device
        )
        output = net.infer(tensor.float() if tensor.dtype is torch.uint8 else tensor)
    return output[0] if isinstance(output, tuple) else output


def check_net(net: NeuralNet) -> None:
    """Refuse the settings that abductive training could only ignore."""
    extra = set(net.get_params_for("iterator_train")) - _LOADER_OPTIONS
    if extra or net.iterator_train is not DataLoader or net.dataset is not Dataset:
        raise ValueError(
            "Batches are made of whole examples, so the net's own dataset, iterator_train, "
            "sampler or collate_fn cannot be used. Pass a Dataset as X, or transform in the module."
        )


def validation_fraction(net: NeuralNet) -> float:
    """Return what to hold out: the net's own split, unless it is skorch's default and unused."""
    split = net.train_split
    if not split:
        return 0.0
    if not isinstance(split, ValidSplit) or not isinstance(split.cv, int | float):
        raise ValueError(
            "train_split must be None or ValidSplit(number): whole examples are held out, not "
            "instances."
        )
    given = [entry[1] if isinstance(entry, tuple) else entry for entry in net.callbacks or ()]
    watched = any(str(getattr(callback, "monitor", "")).startswith("valid") for callback in given)
    if split.cv == 5 and split.random_state is None and not watched:
        return 0.0
    return 1 / split.cv if split.cv >= 2 else split.cv


def stops_training(interrupt: KeyboardInterrupt) -> bool:
    """Tell a callback's way to stop, which is to raise this itself, from a real Ctrl-C."""
    trace = interrupt.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return (
        trace is not None
        and dis.opname[trace.tb_frame.f_code.co_code[trace.tb_lasti]] == "RAISE_VARARGS"
    )


def notes(callback: Any) -> dict[str, Any]:
    """Return the plain values that a callback has kept, and its scheduler's state."""
    kinds = (bool, int, float, str, list, dict, np.generic)
    kept = {k: v for k, v in vars(callback).items() if k.endswith("_") and isinstance(v, kinds)}
    scheduler = getattr(callback, "lr_scheduler_", None)
    return kept if scheduler is None else kept | {"lr_scheduler_": scheduler.state_dict()}
