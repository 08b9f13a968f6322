"""Python values as JSON and tensors, with no pickle.

A value that JSON lacks becomes an object with one key, its tag. Classes and functions are
stored by name, and a name is imported only if it is trusted. A tag keeps its meaning for good.
"""

import datetime
import enum
import functools
import importlib
import os
import re
import uuid
import zoneinfo
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import scipy.sparse
import torch
from sklearn.base import BaseEstimator
from skorch import NeuralNet

from ablkit.knowledge import Distribution, KnowledgeBase, as_target
from ablkit.training import Curriculum, Selector

from ._names import Trust, Trusted, is_named, name_of, signature_of

_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FLOAT32 = type(as_target(np.float32(0)))
_BUILT_FROM_PARAMETERS = (NeuralNet, Selector, Curriculum)
_TENSOR_DTYPES = "?", "b", "B", "h", "i", "q", "e", "f", "d"


def _reduced(value: Any) -> tuple[Any, ...]:
    return value.__reduce__()[1]


_VALUES: dict[str, tuple[type, Callable[..., Any], Callable[[Any], tuple[Any, ...]]]] = {
    "bytes": (bytes, bytes.fromhex, lambda x: (x.hex(),)),
    "complex": (complex, complex, lambda x: (x.real, x.imag)),
    "date": (datetime.date, datetime.date, _reduced),
    "datetime": (datetime.datetime, datetime.datetime, lambda x: x.__reduce_ex__(4)[1]),
    "decimal": (Decimal, Decimal, _reduced),
    "defaultdict": (defaultdict, defaultdict, lambda x: (x.default_factory, dict(x))),
    "deque": (deque, deque, lambda x: (list(x), x.maxlen)),
    "float32": (_FLOAT32, _FLOAT32, lambda x: (float(x),)),
    "fraction": (Fraction, Fraction, lambda x: (x.numerator, x.denominator)),
    "namespace": (SimpleNamespace, lambda x: SimpleNamespace(**x), lambda x: (vars(x),)),
    "pattern": (re.Pattern, re.compile, lambda x: (x.pattern, x.flags)),
    "range": (range, range, _reduced),
    "slice": (slice, slice, _reduced),
    "time": (datetime.time, datetime.time, lambda x: x.__reduce_ex__(4)[1]),
    "timedelta": (datetime.timedelta, datetime.timedelta, _reduced),
    "timezone": (datetime.timezone, datetime.timezone, _reduced),
    "uuid": (uuid.UUID, uuid.UUID, lambda x: (x.hex,)),
    "zone": (zoneinfo.ZoneInfo, zoneinfo.ZoneInfo, lambda x: (x.key,)),
}  # fmt: skip
"""By tag: a standard type, what builds one, and what gives the arguments for that."""
_VALUE_TAGS = {kind: tag for tag, (kind, _, _) in _VALUES.items()}


class Encoder:
    """Turns values into JSON. It collects their arrays in `tensors`, and their code in `names`."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self.names: dict[str, Any] = {}
        self._seen: dict[int, tuple[int, Any]] = {}

    def __call__(self, value: Any) -> Any:
        """Encode one value."""
        kind = type(value)
        if value is None or kind in (bool, float, str):
            return value
        if kind is int:
            return value if value.bit_length() < 64 else {"int": hex(value)}
        if isinstance(value, np.generic):
            return self(value.item())
        if isinstance(value, list):
            return list(map(self, value))
        if kind in (tuple, set, frozenset, torch.Size):
            return {"tuple" if kind is torch.Size else kind.__name__: list(map(self, value))}
        if isinstance(value, dict) and kind is not defaultdict:
            tag = kind.__name__ if kind in _MAPPINGS.values() else "dict"
            return {tag: [[self(key), self(item)] for key, item in value.items()]}
        if id(value) in self._seen:
            return {"same": self._seen[id(value)][0]}
        self._seen[id(value)] = number, _ = len(self._seen), value
        tag, content = self._special(value)
        return {"object": [number, tag, content]}

    def _tensor(self, tensor: torch.Tensor) -> str:
        key = str(len(self.tensors))
        self.tensors[key] = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        return key

    def _bytes(self, data: bytes) -> str:
        return self._tensor(torch.tensor(np.frombuffer(data, np.uint8)))

    def _special(self, value: Any) -> tuple[str, Any]:
        if (tag := _VALUE_TAGS.get(type(value))) is not None:
            return tag, self(list(_VALUES[tag][2](value)))
        if isinstance(value, enum.Enum):
            listed = value.name in type(value).__members__
            return "member", self([type(value), listed, value.name if listed else value.value])
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return "record", self([type(value), list(value)])
        if isinstance(value, torch.nn.Parameter):
            return "parameter", [self._tensor(value), value.requires_grad]
        if isinstance(value, torch.Tensor):
            return "tensor", self._tensor(value)
        if isinstance(value, np.ndarray):
            return self._array(value)
        if scipy.sparse.issparse(value):
            rows = value.tocsr()
            return "sparse", self([(rows.data, rows.indices, rows.indptr), rows.shape])
        if isinstance(value, os.PathLike):
            return "path", os.fspath(value)
        if isinstance(value, torch.device | torch.dtype):
            return type(value).__name__, str(value)
        if isinstance(value, np.random.RandomState):
            return "random", self(value.get_state(legacy=False))
        if isinstance(value, functools.partial):
            return "partial", self([value.func, value.args, value.keywords])
        if isinstance(value, KnowledgeBase):
            learned = {name: vars(each) for name, each in value.distributions.items()}
            parts = [type(value), value.dump() | value.options, value.facts]
            return "kb", self([*parts, learned] if learned else parts)
        if is_named(value):
            return self._code(value)
        if hasattr(value, "columns") and hasattr(value, "to_dict"):
            return "frame", self(value.to_dict("list"))
        if isinstance(value, _BUILT_FROM_PARAMETERS):
            return "new", self(_class_and_parameters(value))
        if isinstance(value, BaseEstimator):
            import skops.io

            return "skops", self._bytes(skops.io.dumps(value))
        return "instance", self([type(value), *_state_of(value)])

    def _array(self, array: np.ndarray) -> tuple[str, Any]:
        if array.dtype in _TENSOR_DTYPES:
            return "array", self._tensor(torch.from_numpy(np.array(array)))
        if array.dtype.hasobject:
            return "objects", [list(array.shape), self(array.ravel().tolist())]
        dtype = np.lib.format.dtype_to_descr(array.dtype)
        return "raw", [self(dtype), list(array.shape), self._bytes(array.tobytes())]

    def _code(self, value: Any) -> tuple[str, Any]:
        owner = getattr(value, "__self__", None)
        if owner is not None and not isinstance(owner, type | ModuleType):
            function = getattr(value, "__func__", None) or getattr(type(owner), value.__name__)
            return "method", self([function, owner])
        name = plain = name_of(value)
        if namesakes := sum(other.partition("#")[0] == plain for other in self.names):
            name = f"{plain}#{namesakes + 1}"
        self.names[name] = value
        signature = signature_of(value)
        if signature is None and not namesakes:
            return "name", name
        return "local", [name, signature, bool(namesakes)]


def _class_and_parameters(value: Any) -> list[Any]:
    params = {k: v for k, v in value.get_params(deep=False).items() if not k.startswith("_")}
    if params.pop("accelerator", None) is None:
        return [type(value), params]
    # An accelerator belongs to one process, so the net is saved as a plain one.
    nets = [cls for cls in type(value).__mro__ if issubclass(cls, NeuralNet)]
    plain = next(cls for cls in nets if not hasattr(cls, "_unwrap_accelerator"))
    for name in ("unwrap_after_train", "callbacks__print_log__sink"):
        params.pop(name, None)
    return [plain, params | {"device": "cpu"}]


def _state_of(value: Any) -> list[dict[str, Any]]:
    """Return an object's attributes, and its slots if it has any."""
    try:
        object.__new__(type(value))
    except TypeError:
        raise TypeError(f"it holds a {name_of(type(value))}, which only pickle can store") from None
    state: Any = object.__getstate__(value)
    return [part or {} for part in (state if type(state) is tuple else [state])]


class Decoder:
    """The reverse of `Encoder`. `trusted` holds names, or the classes and functions themselves."""

    def __init__(self, tensors: dict[str, torch.Tensor], trusted: Trusted) -> None:
        self._tensors, self._trust = tensors, Trust(trusted)
        self._objects: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        """Decode one value."""
        found = self._decode(value)
        if isinstance(found, type) and issubclass(found, KnowledgeBase):
            # As a callable, it would load rules that its `restore` has not seen.
            raise ValueError(f"The file holds the class {name_of(found)} in place of a value.")
        return found

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self, value))
        if not isinstance(value, dict):
            return value
        ((tag, content),) = value.items()
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self, content))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag]({self(key): self(item) for key, item in content})
        if tag != "object":
            return int(content, 16) if tag == "int" else self._objects[content]
        number, tag, content = content
        if tag == "instance":
            return self._instance(number, *content)
        if tag == "kb":
            self._objects[number] = self._rules(self._decode(content[0]), *self(content[1:]))
        else:
            self._objects[number] = self._special(tag, self(content))
        return self._objects[number]

    def _special(self, tag: str, content: Any) -> Any:
        if tag in _VALUES:
            return _VALUES[tag][1](*content)
        match tag, content:
            case "member", [enum.EnumMeta() as cls, listed, key]:
                return cls[key] if listed else cls(key)
            case "record", [type() as cls, items]:
                return tuple.__new__(cls, items)
            case "parameter", [key, trainable]:
                return torch.nn.Parameter(self._tensors[key], trainable)
            case "tensor", key:
                return self._tensors[key]
            case "array", key:
                return self._tensors[key].numpy()
            case "raw", [dtype, shape, key]:
                dtype = np.lib.format.descr_to_dtype(dtype)
                return np.frombuffer(self._tensors[key].numpy(), dtype).reshape(shape)
            case "objects", [shape, items]:
                return np.fromiter(items, object, len(items)).reshape(shape)
            case "sparse", [parts, shape]:
                return scipy.sparse.csr_matrix(parts, shape)
            case "frame", columns:
                return importlib.import_module("pandas").DataFrame(columns)
            case "path", text:
                return Path(text)
            case "device", text:
                return torch.device(_present(text))
            case "dtype", text:
                return {str(x): x for x in vars(torch).values() if type(x) is torch.dtype}[text]
            case "random", state:
                generator = np.random.RandomState()
                generator.set_state(state)
                return generator
            case "partial", [function, args, keywords]:
                return functools.partial(function, *args, **keywords)
            case "method", [function, owner]:
                return getattr(function, "__func__", function).__get__(owner)
            case "name", name:
                return self._trust.find(name)
            case "local", [name, signature, shared]:
                return self._trust.find(name, signature, shared)
            case "new", [type() as cls, params] if issubclass(cls, _BUILT_FROM_PARAMETERS):
                if isinstance(params.get("device"), str):
                    params["device"] = _present(params["device"])
                return cls(**params)
            case "skops", key:
                return self._estimator(self._tensors[key].numpy().tobytes())
        raise KeyError(tag)

    def _instance(self, number: int, kind: Any, attributes: Any, slots: Any = None) -> Any:
        cls = self(kind)
        if isinstance(cls, enum.EnumMeta):  # Version 1 stored a member as its attributes.
            self._objects[number] = None
            self._objects[number] = cls(self(attributes)["_value_"])
            return self._objects[number]
        # The object exists before its attributes, which may lead back to it.
        instance = self._objects[number] = object.__new__(cls)
        if state := self(attributes):
            vars(instance).update(state)
        for name, value in (self(slots) or {}).items():
            object.__setattr__(instance, name, value)
        return instance

    def _rules(
        self, cls: Any, options: dict[str, Any], facts: dict[str, Any], learned: Any = None
    ) -> Any:
        if not issubclass(cls, KnowledgeBase):
            raise KeyError("kb")
        options["unknown"] |= {name: [fact] for name, fact in facts.items()}
        kb = cls.restore(options, self._trust)
        if learned:
            kb = kb.variant(distributions={n: Distribution(**d) for n, d in learned.items()})
        return kb.assume(facts) if facts else kb

    def _estimator(self, data: bytes) -> Any:
        import skops.io

        from ._classifiers import load_classifier

        names = skops.io.get_untrusted_types(data=data)
        for name in names:
            is_class = name.rpartition(".")[2].lstrip("_")[:1].isupper()
            if not (name.startswith("sklearn.") and is_class):
                self._trust.find(name)
        return load_classifier(data, names)


def _present(device: str) -> str:
    """Return a device's name if this machine has it, and "cpu" if not."""
    try:
        torch.empty(1, device=device)
    except Exception:  # Each kind of device fails in its own way.
        return "cpu"
    return device


class Rehearsal(Decoder):
    """Decodes what was just encoded, to learn whether it can be. It runs no rules."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder.tensors, True)
        self._trust.assign(encoder.names)
        self._originals = [x for _, x in encoder._seen.values() if isinstance(x, KnowledgeBase)]

    def _rules(
        self, cls: Any, options: dict[str, Any], facts: dict[str, Any], learned: Any = None
    ) -> Any:
        kb = self._originals.pop(0)
        if options["labels"] != kb.options["labels"]:
            raise TypeError(
                "copies of its labels are not equal to them. Use an Enum or a frozen dataclass"
            )
        return kb
