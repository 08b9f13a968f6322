"""Python values as JSON and tensors, with no pickle.

A value that JSON lacks becomes an object with one key, its tag. Classes and functions are
stored by name, and a name is imported only if it is trusted.
"""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.base import BaseEstimator
from skorch import NeuralNet

from ablkit.extension import registry
from ablkit.knowledge import KnowledgeBase
from ablkit.learning import Curriculum, Selector

_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_TRUSTED_PREFIXES = (
    "ablkit.perception.",
    "ablkit.datasets.",
    "ablkit.Gaussian",
    "ablkit.Laplace",
    "ablkit.Limits",
    "ablkit_selectors.",
    "ablkit_curricula.",
    "torch.nn.",
    "torch.optim.",
    "skorch.",
)
_TRUSTED_NAMES = {
    *(
        f"builtins.{name}"
        for name in ("all", "any", "len", "max", "min", "print", "sorted", "sum", "tuple")
    ),
    *("math.prod", "torch.utils.data.DataLoader"),
}
_NEVER_TRUSTED = (
    "skorch.callbacks.LoadInitState",
    "skorch.cli.",
    "skorch.utils.open_file_like",
    "torch.nn.parallel.",
)


def name_of(thing: Any) -> str:
    """Return the shortest dotted name that leads to a class or function."""
    parts, name = (
        (thing.__module__ or "builtins").split("."),
        getattr(thing, "__qualname__", thing.__name__),
    )
    for end in range(1, len(parts)):
        if getattr(sys.modules.get(".".join(parts[:end])), "__dict__", {}).get(name) is thing:
            return ".".join([*parts[:end], name])
    return ".".join([*parts, name])


class Encoder:
    """Turns values into JSON, and collects their arrays in `tensors`."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.names: dict[str, Any] = {}
        self._seen: dict[int, tuple[int, Any]] = {}

    def __call__(self, value: Any) -> Any:
        """Encode one value."""
        if value is None or type(value) in (bool, float, str):
            return value
        if isinstance(value, float):
            return float(value)
        if type(value) is int:
            return value if value.bit_length() < 64 else {"int": hex(value)}
        if isinstance(value, list):
            return list(map(self, value))
        if type(value) in _COLLECTIONS.values() or isinstance(value, torch.Size):
            return {
                "tuple" if isinstance(value, tuple) else type(value).__name__: list(
                    map(self, value)
                )
            }
        if isinstance(value, dict):
            tag = type(value).__name__ if type(value) in _MAPPINGS.values() else "dict"
            return {tag: [[self(key), self(item)] for key, item in value.items()]}
        if isinstance(value, np.generic):
            return self(value.item())
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        self._seen[id(value)] = number, _ = len(self._seen), value
        tag, content = self._special(value)
        return {"object": [number, tag, content]}

    def _tensor(self, tensor: torch.Tensor) -> str:
        self.tensors[key := str(len(self.tensors))] = (
            tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        )
        return key

    def _special(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, torch.nn.Parameter):
            return "parameter", [self._tensor(value), value.requires_grad]
        if isinstance(value, torch.Tensor):
            return "tensor", self._tensor(value)
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "biuf":
                return "array", self._tensor(torch.from_numpy(np.array(value)))
            return "objects", [list(value.shape), self(value.ravel().tolist())]
        if scipy.sparse.issparse(value):
            rows = value.tocsr()
            return "sparse", self([(rows.data, rows.indices, rows.indptr), rows.shape])
        if hasattr(value, "columns"):
            return "frame", self(value.to_dict("list"))
        if isinstance(value, Fraction):
            return "fraction", self([value.numerator, value.denominator])
        if isinstance(value, os.PathLike | torch.device):
            return "path" if isinstance(value, os.PathLike) else "device", str(value)
        if isinstance(value, np.random.RandomState):
            return "random", self(value.get_state(legacy=False))
        if isinstance(value, functools.partial):
            return "partial", self([value.func, value.args, value.keywords])
        if isinstance(value, KnowledgeBase):
            return "kb", self([type(value), value.dump() | value.options, value.facts])
        if isinstance(value, type) or (callable(value) and hasattr(value, "__name__")):
            self.names[name_of(value)] = value
            return "name", name_of(value)
        if isinstance(value, NeuralNet | Selector | Curriculum):
            own = {k: v for k, v in value.get_params(deep=False).items() if not k.startswith("_")}
            if own.pop("accelerator", None) is not None:
                plain = next(
                    cls
                    for cls in type(value).__mro__
                    if issubclass(cls, NeuralNet) and not hasattr(cls, "_unwrap_accelerator")
                )
                own = {
                    k: v
                    for k, v in own.items()
                    if k not in ("unwrap_after_train", "callbacks__print_log__sink")
                }
                return "new", self([plain, own | {"device": "cpu"}])
            return "new", self([type(value), own])
        if isinstance(value, BaseEstimator):
            import skops.io

            return "skops", self._tensor(
                torch.frombuffer(bytearray(skops.io.dumps(value)), dtype=torch.uint8)
            )
        if not hasattr(value, "__dict__"):
            raise TypeError(
                f"A {type(value).__name__} cannot be saved without pickle. Use joblib.dump for "
                "this model."
            )
        return "instance", self([type(value), vars(value)])


class Decoder:
    """The reverse of `Encoder`. `trusted` holds names, or the classes and functions themselves."""

    def __init__(self, tensors: dict[str, torch.Tensor], trusted: Iterable[Any] | bool) -> None:
        self._tensors, self._all = tensors, trusted is True
        listed = (
            []
            if isinstance(trusted, bool)
            else [trusted]
            if isinstance(trusted, str)
            else list(trusted)
        )
        plugins = [cls for classes in registry().entries.values() for cls in classes.values()]
        self._names = {name for name in listed if isinstance(name, str)} | _TRUSTED_NAMES
        self._given = [thing for thing in listed if not isinstance(thing, str)]
        self._known = {name_of(thing): thing for thing in (*plugins, *self._given)}
        self._objects: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        """Decode one value."""
        if isinstance(value, list):
            return list(map(self, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self, content))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag]({self(key): self(item) for key, item in content})
        if tag == "object":
            self._objects[content[0]] = self._special(*content[1:])
            return self._objects[content[0]]
        return int(content, 16) if tag == "int" else self._objects[content]

    def _special(self, tag: str, content: Any) -> Any:
        match tag, self(content):
            case "parameter", [key, trainable]:
                return torch.nn.Parameter(self._tensors[key], trainable)
            case "tensor", key:
                return self._tensors[key]
            case "array", key:
                return self._tensors[key].numpy()
            case "objects", [shape, items]:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case "sparse", [parts, shape]:
                return scipy.sparse.csr_matrix(parts, shape)
            case "frame", columns:
                return importlib.import_module("pandas").DataFrame(columns)
            case "fraction", parts:
                return Fraction(*parts)
            case "path" | "device", text:
                return Path(text) if tag == "path" else torch.device(text)
            case "random", state:
                (generator := np.random.RandomState()).set_state(state)
                return generator
            case "partial", [function, args, keywords]:
                return functools.partial(function, *args, **keywords)
            case "kb", [type() as cls, options, facts] if issubclass(cls, KnowledgeBase):
                options["unknown"] |= {name: [fact] for name, fact in facts.items()}
                return cls(**options).assume(facts) if facts else cls(**options)
            case "name", name:
                return self._find(name)
            case "new", [type() as cls, params] if issubclass(
                cls, NeuralNet | Selector | Curriculum
            ):
                unusable = (
                    str(params.get("device")).startswith("cuda") and not torch.cuda.is_available()
                )
                return cls(**params | ({"device": "cpu"} if unusable else {}))
            case "skops", key:
                return self._estimator(self._tensors[key].numpy().tobytes())
            case "instance", [type() as cls, state]:
                instance: Any = object.__new__(cls)
                instance.__dict__.update(state)
                return instance
        raise ValueError(f"The file is damaged: it holds an unknown kind of value, {tag!r}.")

    def _estimator(self, data: bytes) -> Any:
        import skops.io

        names = skops.io.get_untrusted_types(data=data)
        for name in names:
            if (
                not (name.startswith("sklearn.") or name == "numpy.dtype")
                or not name.rpartition(".")[2].lstrip("_")[:1].isupper()
            ):
                self._check(name)
        return skops.io.loads(data, trusted=names)

    def _check(self, name: str) -> None:
        usual = name.startswith(_TRUSTED_PREFIXES) and not name.startswith(_NEVER_TRUSTED)
        if not (
            self._all
            or usual
            or name in self._names
            or name in self._known
            or name == "numpy.dtype"
        ):
            raise ValueError(
                f"The file names {name}, which is not part of ablkit, torch or skorch. If you "
                "trust it, "
                f"pass it, or its name, in trusted=[...]."
            )

    def _find(self, name: str) -> Any:
        # A script's own class or function may have moved to another module since.
        namesakes = [thing for thing in self._given if thing.__name__ == name.rpartition(".")[2]]
        if name in self._known or len(namesakes) == 1:
            return self._known.get(name) or namesakes[0]
        self._check(name)
        try:
            found = pkgutil.resolve_name(name)
        except (AttributeError, ImportError, ValueError):
            raise ValueError(
                f"{name} cannot be imported here. Pass the object itself in trusted=[...]."
            ) from None
        self._check(name_of(found))
        return found
