"""Reads a Dataset's examples when they are needed, through torch's DataLoader."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray as Array
from torch.utils.data import DataLoader, Dataset

Stack = tuple[Any, Array]
"""The instances of some examples, stacked, and how many each example has."""

_AT_ONCE = 64  # The examples of one task for a worker, where batches are not given.


class Loader:
    """Calls `read` on batches of example numbers, with the DataLoader's `options`."""

    def __init__(self, read: Callable[[Array], Stack], options: Mapping[str, Any]) -> None:
        self._batches, self._options = _Batches(read), dict(options)
        self._is_persistent = self._options.pop("persistent_workers", False)
        self._idle: list[DataLoader] = []

    def stream(self, batches: Sequence[Array], seed: int) -> Iterator[Stack]:
        """Yield each batch. Workers read ahead, and `seed` decides the numbers of new ones."""
        if not self._is_persistent or len(batches) < 2:
            yield from _stacks(self._loader(batches, seed))
            return
        # Restarts take turns within an epoch, so each needs a loader that no other is reading.
        loader = self._idle.pop() if self._idle else self._loader(batches, seed, persistent=True)
        cast("list[Array]", loader.sampler)[:] = batches
        yield from _stacks(loader)
        self._idle.append(loader)

    def survey(self, index: Array) -> Iterator[Stack]:
        """Yield some examples a few at a time, with the same random augmentation every time."""
        batches = np.split(index, range(_AT_ONCE, len(index), _AT_ONCE))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield from _stacks(self._loader(batches, 0))

    def _loader(self, batches: Sequence[Array], seed: int, persistent: bool = False) -> DataLoader:
        return DataLoader(
            self._batches,
            batch_size=None,
            sampler=list(batches),
            collate_fn=_shareable,
            generator=torch.Generator().manual_seed(seed),
            persistent_workers=persistent,
            **(self._options if len(batches) > 1 else {}),
        )


def _stacks(loader: DataLoader) -> Iterator[Stack]:
    for values, sizes in loader:
        yield values.numpy() if isinstance(values, torch.Tensor) else values, sizes


class _Batches(Dataset):
    def __init__(self, read: Callable[[Array], Stack]) -> None:
        self._read = read

    def __getitem__(self, index: Array) -> Stack:
        return self._read(index)


def _shareable(stack: Any) -> Stack:
    """Turn numbers into a tensor, which can be pinned and shared between processes."""
    values, sizes = stack
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return torch.from_numpy(values) if is_numeric else values, sizes
