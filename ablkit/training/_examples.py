"""Instances together with the facts that are known about them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array


class Examples:
    """Instances to perceive, and what is known of each example without perceiving it.

    It can be indexed like an array, so splitters and searches slice all parts together.

    Parameters
    ----------
    instances
        Anything that `AbductiveEstimator.fit` takes as `X`.
    context
        One value for each example, which is passed to the rules.
    groups
        One id for each example. Examples with the same id share the knowledge base's
        unknown facts. By default all examples do.

    Examples
    --------
    >>> X = Examples([[0.1, 0.2], [0.3], [0.4]], context=["a", "b", "c"])
    >>> X[[2, 0]].context
    ['c', 'a']
    """

    def __init__(self, instances: Any, context: Any = None, groups: Any = None) -> None:
        self.instances = instances
        self.context, self.groups = as_rows(context), as_rows(groups)
        for name, values in (("context", self.context), ("groups", self.groups)):
            if values is not None and len(values) != len(self):
                raise ValueError(
                    f"There are {len(self)} examples, but {name} has {len(values)} entries."
                )

    def __len__(self) -> int:
        return n_rows(self.instances)

    @property
    def shape(self) -> tuple[int]:
        """The number of examples, as scikit-learn asks for it."""
        return (len(self),)

    def __getitem__(self, key: Any) -> Examples:
        index = np.atleast_1d(np.arange(len(self))[key])
        parts = (self.instances, self.context, self.groups)
        return Examples(*(None if part is None else take(part, index) for part in parts))

    def __repr__(self) -> str:
        return f"Examples({len(self)} examples{'' if self.context is None else ', with context'})"


def as_rows(values: Any) -> list[Any] | None:
    """Return one entry for each example. A DataFrame's rows become dicts."""
    if values is None:
        return None
    if isinstance(values, str | dict):
        raise ValueError(f"Expected one entry for each example, but got a {type(values).__name__}.")
    if hasattr(values, "columns"):
        return values.to_dict("records")
    return values.tolist() if getattr(values, "ndim", 0) == 1 else list(values)


def n_rows(values: Any) -> int:
    """Return the length of the first axis."""
    return values.shape[0] if hasattr(values, "shape") else len(values)


def take(values: Any, index: Array) -> Any:
    """Return the rows at `index`, in the same kind of container."""
    if hasattr(values, "iloc"):
        return values.iloc[index]
    if hasattr(values, "shape"):
        return (values.tocsr() if hasattr(values, "tocsr") else values)[index]
    return (
        [values[i] for i in index.tolist()]
        if isinstance(values, Sequence)
        else Subset(values, index)
    )


class Subset:
    """Some items of a dataset, which are not read until they are asked for."""

    def __init__(self, dataset: Any, index: Array) -> None:
        self._dataset, self._index = dataset, index

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, i: int) -> Any:
        return self._dataset[int(self._index[i])]
