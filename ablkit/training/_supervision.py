"""Targets and known concept labels, checked and encoded."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import KnowledgeBase, as_target, plain

from ._examples import as_rows


def check_targets(y: Any, count: int, suffix: str = "") -> list[Any]:
    """Return hashable Python values, with big integers intact. None is no target.

    Messages put the `suffix` after the names X and y.
    """
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. For no targets, "
            "pass [None] * len(X)."
        )
    if not hasattr(y, "__len__") and hasattr(y, "__array__"):
        y = np.asarray(y)
    if isinstance(y, str) or not np.iterable(y):
        raise ValueError(f"y{suffix} must hold one target for each example, but it is {y!r}.")
    if hasattr(y, "columns") and hasattr(y, "items"):
        # Column by column, so that each keeps its own type.
        targets = list(zip(*(as_target(column) for _, column in y.items()), strict=True))
    else:
        targets = list(as_target(y if hasattr(y, "tolist") else list(y)))
    if len(targets) != count:
        raise ValueError(
            f"X{suffix} and y{suffix} have inconsistent numbers of samples: {count} examples and "
            f"{len(targets)} targets."
        )
    for row, target in enumerate(targets):
        if type(target) is not int and not _is_valid(target):
            raise ValueError(
                f"y{suffix}[{row}] is {target!r}. A target must be hashable and finite; None "
                "means no target."
            )
    return targets


def check_weights(sample_weight: Any, count: int) -> Array | None:
    """Return a weight for each example, or None if all are the same."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.shape not in ((), (count,)):
        raise ValueError(
            f"X has {count} examples, but sample_weight has the shape {weights.shape}."
        )
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError("sample_weight must be finite and non-negative, and not all zero.")
    return None if weights.min() == weights.max() else weights


def _is_valid(target: Any) -> bool:
    if type(target) is tuple:
        return all(
            (isinstance(part, float) and math.isinf(part)) or _is_valid(part) for part in target
        )
    if isinstance(target, float):
        return math.isfinite(target)
    return isinstance(target, Hashable) and (target is None or not _is_missing(target))


def check_concepts(concepts: Any, lengths: Array, kb: KnowledgeBase) -> Array:
    """Return the index of each position's label, stacked, and -1 where it is unknown."""
    if kb.attributes is None:
        return _codes(concepts, "concepts", lengths, kb, np.arange(lengths.max()))
    codes, sizes = np.full((lengths.sum() // kb.width, kb.width), -1), lengths // kb.width
    names = list(kb.attributes)
    for name, rows in _by_attribute(concepts).items():
        if name not in names:
            raise ValueError(f"concepts names {name!r}, but the attributes are {names}.")
        positions = np.full(sizes.max(), names.index(name))
        codes[:, names.index(name)] = _codes(rows, f"concepts[{name!r}]", sizes, kb, positions)
    return codes.ravel()


def _by_attribute(concepts: Any) -> dict[Any, Any]:
    """Return each attribute's rows of labels, from those or from rows of dicts."""
    if isinstance(concepts, Mapping) or hasattr(concepts, "columns"):
        return dict(concepts.items())
    rows = [_dicts(row, number) for number, row in enumerate(concepts)]
    names = dict.fromkeys(name for row in rows for item in row for name in item)
    return {name: [[item.get(name) for item in row] or None for row in rows] for name in names}


def _dicts(row: Any, number: int) -> list[Mapping[Any, Any]]:
    items = as_rows(row) if hasattr(row, "shape") or isinstance(row, list | tuple) else [row]
    for item in items or ():
        if item is not None and not isinstance(item, Mapping):
            raise ValueError(
                f"With attributes, an instance's labels are a dict or None, but row {number} has "
                f"{item!r}."
            )
    return [] if row is None else [item or {} for item in items or ()]


def _codes(concepts: Any, name: str, lengths: Array, kb: KnowledgeBase, positions: Array) -> Array:
    """Encode rows of labels, whose entries have the domains of these `positions`."""
    rows = concepts.to_numpy(object) if hasattr(concepts, "to_numpy") else concepts
    if len(rows) != len(lengths):
        raise ValueError(f"X has {len(lengths)} examples, but {name} has {len(rows)} rows.")
    allowed = kb.allowed(int(positions.max()) + 1)
    codes = []
    for number, (row, length) in enumerate(zip(map(plain, rows), lengths.tolist(), strict=True)):
        labels = row if type(row) is tuple else (row,) * (length if _is_missing(row) else 1)
        if len(labels) < length or not all(map(_is_missing, labels[length:])):
            raise ValueError(
                f"Example {number} has {length} positions, but its {name} are {labels!r}."
            )
        for place, label in enumerate(labels[:length]):
            code = -1 if _is_missing(label) else _code_at(label, positions[place], allowed, kb)
            if code is None:
                raise ValueError(
                    f"{name}[{number}][{place}] is {label!r}, which is not a label there. Use "
                    "None if it is unknown."
                )
            codes.append(code)
    return np.array(codes, np.int64)


def _code_at(label: Any, position: int, allowed: Array, kb: KnowledgeBase) -> int | None:
    try:
        (code,) = kb.encode([label], [position])
    except ValueError:
        return None
    return code if allowed[position, code] else None


def _is_missing(label: Any) -> bool:
    return label is None or (label == label) is not True
