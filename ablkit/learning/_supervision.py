"""Targets and known concept labels, checked and encoded."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase, as_target, plain

from ._data import Data


def check_targets(y: Any, count: int) -> list[Any]:
    """Return hashable Python values, with big integers intact. None is no target."""
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. For no targets, "
            "pass [None] * len(X)."
        )
    if not hasattr(y, "__len__") and hasattr(y, "__array__"):
        y = np.asarray(y)
    if isinstance(y, str) or not np.iterable(y):
        raise ValueError(f"y must hold one target for each example, but it is {y!r}.")
    y = np.asarray(y) if hasattr(y, "columns") else y
    targets = list(as_target(y if hasattr(y, "tolist") else list(y)))
    if len(targets) != count:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {count} examples and {len(targets)} "
            "targets."
        )
    for row, target in enumerate(targets):
        try:
            hash(target)
            finite = target == target and (not isinstance(target, float) or abs(target) < np.inf)
            if not finite:
                raise TypeError
        except TypeError:
            raise ValueError(
                f"y[{row}] is {target!r}. A target must be hashable and finite; None means no "
                "target."
            ) from None
    return targets


def target_kinds(targets: list[Any]) -> set[str]:
    """Name the kinds of value among targets, with all numbers as one."""
    kinds = set(map(type, targets)) - {type(None)}
    return {
        "numbers" if issubclass(kind, numbers.Number) else f"{kind.__name__}s" for kind in kinds
    }


def check_concepts(concepts: Any, lengths: Array, kb: KnowledgeBase) -> Array:
    """Return the index of each position's label, stacked, and -1 where it is unknown."""
    rows = concepts.to_numpy(object) if hasattr(concepts, "to_numpy") else concepts
    if len(rows) != len(lengths):
        raise ValueError(f"X has {len(lengths)} examples, but concepts has {len(rows)} rows.")
    index = {label: i for i, label in enumerate(kb.labels)}
    codes = []
    for number, (row, length) in enumerate(zip(map(plain, rows), lengths.tolist(), strict=True)):
        labels = row if type(row) is tuple else (row,) * (length if _is_missing(row) else 1)
        if len(labels) < length or not all(map(_is_missing, labels[length:])):
            raise ValueError(
                f"Example {number} has {length} positions, but its concepts are {labels!r}."
            )
        allowed = kb.allowed(length)
        for position, label in enumerate(labels[:length]):
            code = -1 if _is_missing(label) else index.get(label)
            if code is None or (code >= 0 and not allowed[position, code]):
                raise ValueError(
                    f"concepts[{number}][{position}] is {label!r}, which is not a label there. Use "
                    "None if it is unknown."
                )
            codes.append(code)
    return np.array(codes, np.int64)


def _is_missing(label: Any) -> bool:
    return label is None or (label == label) is not True


@dataclass(frozen=True)
class Labelled:
    """Instances whose labels are known, at least in part.

    `codes` has a row of label indices for each instance, and `positions` says which
    position's model it is for.
    """

    instances: Any
    positions: Array
    codes: Array

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def separate(
        cls, instances: Any, labels: Any, kb: KnowledgeBase, n_concepts: int | None, longest: int
    ) -> Labelled:
        """Check instances that belong to no example."""
        data = Data(instances, n_concepts or 1)
        rows = labels if n_concepts else [[label] for label in labels]
        if n_concepts:
            codes, positions = check_concepts(rows, data.lengths, kb), np.zeros(len(data), np.int64)
        else:
            codes = np.array(kb.encode(row[0] for row in rows))
            positions = kb.allowed(longest).argmax(axis=0)[codes]
            if len(codes) != len(data):
                raise ValueError(f"labelled has {len(data)} instances, but {len(codes)} labels.")
        stacked = data.instances(np.arange(len(data)))
        scalars = (
            isinstance(stacked, np.ndarray) and stacked.ndim == 1 and stacked.dtype.kind in "biuf"
        )
        return cls(
            stacked[:, None] if scalars else stacked, positions, codes.reshape(len(data), -1)
        )
