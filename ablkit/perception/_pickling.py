"""Pickling skorch nets.

skorch 1.4 unpickles tensors with `weights_only=True`, which torch 2.16 refuses for the format
that pickle gives them. Within a pickle that setting guards nothing, so it is lifted there, and
stays in force for `load_params`.
"""

from typing import Any

from skorch import NeuralNet


def set_state(net: NeuralNet, kind: type[NeuralNet], state: dict[str, Any]) -> None:
    """Call the `__setstate__` of a kind of net."""
    own = state.get("torch_load_kwargs")
    kind.__setstate__(net, state | {"torch_load_kwargs": {"weights_only": False}})
    vars(net)["torch_load_kwargs"] = own


class Pickled:
    """Stands in for a net of any class. Its copy, or its pickle, comes back as the net."""

    def __init__(self, net: NeuralNet) -> None:
        self._net = net

    def __reduce__(self) -> tuple[Any, ...]:
        return _revived, (type(self._net), self._net.__getstate__())


def _revived(kind: type[NeuralNet], state: dict[str, Any]) -> NeuralNet:
    net = object.__new__(kind)
    set_state(net, kind, state)
    return net
