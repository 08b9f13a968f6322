"""All that a skorch net has learned, as plain values and tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from skorch import NeuralNet
    from torch import nn

_PLAIN = bool | int | float | str | list | dict | np.generic


def modules_of(net: NeuralNet) -> dict[str, nn.Module]:
    """Return every module and criterion by name, as it was before compiling or distributing."""
    found = {}
    for name in net._modules + net._criteria:
        module = getattr(net, f"{name}_")
        if hasattr(module, "state_dict"):
            if hasattr(net, "accelerator"):
                module = net.accelerator.unwrap_model(module)
            found[name] = getattr(module, "_orig_mod", module)
    return found


def get_weights(net: NeuralNet) -> dict[str, Any]:
    """Return the weights of every module."""
    return {name: dict(module.state_dict()) for name, module in modules_of(net).items()}


def set_weights(net: NeuralNet, weights: dict[str, Any]) -> None:
    """Load what `get_weights` returned."""
    for name, module in modules_of(net).items():
        if name in weights:
            module.load_state_dict(weights[name])
        elif name in net._modules:
            raise ValueError(f"The file holds no weights for the net's {name}_.")


def get_net_state(net: NeuralNet) -> dict[str, Any]:
    """Return the weights, the optimizers, the history and what the callbacks have noted."""
    return {
        "shape": getattr(net, "shape_", None),
        "weights": get_weights(net),
        "trainable": [weight.requires_grad for _, weight in net.get_all_learnable_params()],
        "optimizers": {name: getattr(net, f"{name}_").state_dict() for name in net._optimizers},
        "history": list(net.history),
        "callbacks": {name: _notes(callback) for name, callback in net.callbacks_},
    }


def set_net_state(net: NeuralNet, state: dict[str, Any]) -> None:
    """Initialise the net if need be, and load what `get_net_state` returned."""
    if not net.initialized_:
        net.shape_ = state["shape"]
        net.initialize()
    set_weights(net, state["weights"])
    for (_, weight), flag in zip(net.get_all_learnable_params(), state["trainable"], strict=False):
        weight.requires_grad_(flag)
    for name, saved in state["optimizers"].items():
        getattr(net, f"{name}_").load_state_dict(saved)
    net.history = type(net.history)(state["history"])
    for name, callback in net.callbacks_:
        for key, value in state["callbacks"].get(name, {}).items():
            if key != "lr_scheduler_":
                setattr(callback, key, value)
            elif callback.lr_scheduler_ is not None:
                callback.lr_scheduler_.load_state_dict(value)


def _notes(callback: Any) -> dict[str, Any]:
    """Return the plain values that a callback has kept, and its scheduler's state."""
    notes = {
        name: value
        for name, value in vars(callback).items()
        if name.endswith("_") and isinstance(value, _PLAIN)
    }
    if (scheduler := getattr(callback, "lr_scheduler_", None)) is not None:
        notes["lr_scheduler_"] = scheduler.state_dict()
    return notes
