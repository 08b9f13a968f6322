"""Every form of `X`, as stacked instances and the length of each example."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray as Array

from ablkit.spaces import spans

from ._examples import Examples, n_rows, take

LOADER_OPTIONS = (
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)
"""The options of a DataLoader that change how fast batches come, and not what is in them."""

_CHUNK = 4096  # Instances at a time, where all are passed over.
_CHUNK_CELLS = 1 << 21  # Fewer, if their probabilities would be more numbers than this.
_KEPT_BYTES = 1 << 26  # Of a Dataset, so that looking at a sample of it reads nothing again.


class Instances(NamedTuple):
    """Stacked instances, and where each stands in its example."""

    values: Any
    positions: Array

    def pick(self, rows: Array) -> Instances:
        """Return some of the instances."""
        return Instances(take(self.values, rows), self.positions[rows])

    @staticmethod
    def join(parts: Sequence[Instances]) -> Instances:
        """Return several stacks as one."""
        values, positions = zip(*parts, strict=True)
        return Instances(concatenate(values), np.concatenate(positions))


class Data:
    """The examples of one call. A Dataset is read by a DataLoader with the options `loading`.

    Attributes
    ----------
    sizes
        The number of instances in each example.
    n_concepts, lengths
        The number of positions in an instance, and in each example. A concept takes `width`.
    columns
        The names of the instances' features, if they come in DataFrames.
    companion
        Labelled instances that the model sees together with these, or None.
    """

    def __init__(
        self,
        X: Any,
        n_concepts: int | None,
        n_labels: int,
        width: int = 1,
        loading: Mapping[str, Any] | None = None,
    ) -> None:
        examples = X if isinstance(X, Examples) else Examples(_sized(X))
        X, count = _unwrapped(examples.instances), len(examples)
        if count == 0:
            raise ValueError("X has no examples; a minimum of 1 is required.")
        self.contexts, self.groups = examples.context, examples.groups
        self._whole = n_concepts is not None or _is_flat(X)
        self._stacked, self._loader, self._rows = None, None, X
        self._kept: list[Any] = []
        if not isinstance(X, Sequence) and not hasattr(X, "shape"):
            from ._loader import Loader

            self._loader = Loader(partial(_read, X, self._whole), loading or {})
        if self._whole:
            self._rows = stack_items(X) if isinstance(X, Sequence) else X
            self.sizes = np.ones(count, np.int64)
        elif isinstance(X, np.ndarray) and X.ndim > 1:
            self.sizes = np.full(count, X.shape[1])
            _check_not_empty(X[0], 0, count)
        elif self._loader is not None:
            self.sizes = np.concatenate(list(self._measure(self._loader.survey(np.arange(count)))))
        else:
            self._stacked, self.sizes = _read(X, False, np.arange(count))
            self._starts = np.cumsum(self.sizes) - self.sizes
        self.n_concepts = (n_concepts or 1) * width
        self.lengths = self.sizes * self.n_concepts
        self.companion: Data | None = None
        self._chunk = min(_CHUNK, _CHUNK_CELLS / (n_labels * self.n_concepts))
        first = self._values(np.zeros(1, np.int64))
        self.instance_shape = list(first.shape[1:])
        self.columns = list(map(str, first.columns)) if hasattr(first, "columns") else None

    def __len__(self) -> int:
        return len(self.sizes)

    def _measure(self, stacks: Iterator[tuple[Any, Array]]) -> Iterator[Array]:
        """Yield the sizes of a Dataset's examples, and keep the first while there is room."""
        room = _KEPT_BYTES
        for values, sizes in stacks:
            is_dense = isinstance(values, np.ndarray) and not values.dtype.hasobject
            room -= values.nbytes if is_dense else _KEPT_BYTES
            if room > 0:
                self._kept += np.split(values.copy(), np.cumsum(sizes)[:-1])
            yield sizes

    def check_like(self, shape: list[int], columns: list[str] | None, name: str) -> None:
        """Refuse instances that are unlike those of the training data."""
        if None not in (columns, self.columns) and columns != self.columns:
            raise ValueError(
                f"{name} has the columns {self.columns}, but the model was fitted on {columns}."
            )
        if math.prod(self.instance_shape) != math.prod(shape):
            raise ValueError(
                f"{name} has instances of shape {tuple(self.instance_shape)}, but the model was "
                f"fitted on {tuple(shape)}. For one example, pass {name}[:1]."
            )

    def instances(self, index: Array) -> Instances:
        """Return the instances of some examples, stacked."""
        return self._placed(self._values(index), index)

    def batches(self, batches: list[Array], seed: int) -> Iterator[tuple[Array, Instances]]:
        """Yield each batch to train on with its instances, which a Dataset gives afresh."""
        if self._loader is None:
            yield from zip(batches, map(self.instances, batches), strict=True)
            return
        for index, (values, sizes) in zip(batches, self._loader.stream(batches, seed), strict=True):
            if len(changed := index[sizes != self.sizes[index]]):
                raise ValueError(f"Example {changed[0]} has another length each time it is read.")
            yield index, self._placed(values, index)

    def _placed(self, values: Any, index: Array) -> Instances:
        return Instances(values, spans(np.zeros_like(index), self.sizes[index]))

    def _values(self, index: Array) -> Any:
        if self._stacked is not None:
            return take(self._stacked, spans(self._starts[index], self.sizes[index]))
        if self._loader is not None and index.max() < len(self._kept):
            return concatenate(take(self._kept, index))
        if self._loader is not None:
            return concatenate([values for values, _ in self._loader.survey(index)])
        if self._whole:
            return take(self._rows, index)
        rows = self._rows[index]
        return with_features(rows.reshape(-1, *rows.shape[2:]))

    def chunks(self, index: Array | None = None, size: int = _CHUNK) -> list[Array]:
        """Cut examples into runs of about `size` instances at most."""
        index = np.arange(len(self)) if index is None else index
        step = max(1, int(min(size, self._chunk) / self.sizes.mean()))
        return [index[start : start + step] for start in range(0, len(index), step)]

    def checked(self, log_proba: Array) -> Array:
        """Refuse NaN from the model, and say whether it came from the data."""
        if math.isnan(log_proba.max()):
            self._check_finite("X")
            if self.companion is not None:
                self.companion._check_finite("labelled")
            raise FloatingPointError(
                "The model's output is NaN, although X is finite. Lower the learning rate, or "
                "scale X."
            )
        return log_proba

    def _check_finite(self, name: str) -> None:
        """Name the first example with a NaN or an infinity among its numbers."""
        for chunk in self.chunks():
            values, positions = self.instances(chunk)
            if len(rows := _rows_with_gaps(values)):
                example = np.repeat(chunk, self.sizes[chunk])[rows[0]]
                raise ValueError(
                    f"{name} holds NaN or inf in example {example}, at position "
                    f"{positions[rows[0]]}."
                )


def _rows_with_gaps(values: Any) -> Array:
    if scipy.sparse.issparse(values):
        cells = values.tocoo()
        return np.sort(cells.row[~np.isfinite(cells.data)])
    if hasattr(values, "columns"):
        return np.flatnonzero((values.isna() | values.isin([np.inf, -np.inf])).any(axis=1))
    rows = map(np.asarray, values)
    return np.flatnonzero([row.dtype.kind == "f" and not np.isfinite(row).all() for row in rows])


def _sized(X: Any) -> Any:
    if scipy.sparse.issparse(X):
        return X.tocsr()
    if not hasattr(X, "__getitem__") and hasattr(X, "__array__"):
        X = np.asarray(X)
    if isinstance(X, str | dict) or not hasattr(X, "__getitem__") or getattr(X, "ndim", 1) == 0:
        raise TypeError(
            "X must be an array, a list of sequences, a Dataset or Examples, not "
            f"{type(X).__name__}."
        )
    return X


def _unwrapped(values: Any) -> Any:
    """Turn a tensor or a Series into an array, and a sparse matrix into rows."""
    if scipy.sparse.issparse(values):
        return values.tocsr()
    if hasattr(values, "iloc"):
        return values if hasattr(values, "columns") else values.to_numpy(object)
    values = values.detach().cpu().numpy() if hasattr(values, "detach") else values
    if isinstance(values, np.ndarray) and values.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    return values


def _is_flat(X: Any) -> bool:
    """Tell whether each row of `X` can only be a single instance."""
    if scipy.sparse.issparse(X) or hasattr(X, "columns"):
        return True
    return isinstance(X, Sequence | np.ndarray) and isinstance(X[0], str | dict)


def _read(X: Any, whole: bool, index: Array) -> tuple[Any, Array]:
    """Return the instances of some items of a list or a Dataset, and how many each has."""
    items = [X[i] for i in index.tolist()]
    if whole:
        instances = [item[0] if type(item) is tuple else item for item in items]
        return stack_items(instances), np.ones(len(index), np.int64)
    stacks = [_sequence(item, i) for i, item in zip(index, items, strict=True)]
    for i, stack in zip(index, stacks, strict=True):
        _check_not_empty(stack, i, len(X))
    return concatenate(stacks), np.array(list(map(n_rows, stacks)))


def _check_not_empty(stack: Any, row: int, count: int) -> None:
    if n_rows(stack) == 0:
        raise ValueError(
            f"Example {row} is empty: 0 feature(s) (shape=({count}, 0)) while a minimum of 1 is "
            "required."
        )


def _sequence(item: Any, row: int) -> Any:
    """Return one example's instances, stacked. A Dataset's `(instances, target)` is unpacked."""
    if (
        type(item) is tuple
        and hasattr(item[0], "shape")
        and np.shape(item[0]) != np.shape(item[-1])
    ):
        item = item[0]
    item = _unwrapped(item)
    if isinstance(item, str) or np.isscalar(item) or getattr(item, "ndim", 1) == 0:
        raise ValueError(
            f"Each example must be a sequence of instances, but example {row} is {item!r}. "
            "Reshape your data to (examples, positions, ...)."
        )
    return with_features(item if hasattr(item, "shape") else stack_items(item))


def with_features(stacked: Any) -> Any:
    """Give scalar instances a feature axis."""
    scalars = isinstance(stacked, np.ndarray) and stacked.ndim == 1 and len(stacked)
    if scalars and stacked.dtype == object and isinstance(stacked[0], int | float):
        stacked = stacked.astype(float)
    return stacked[:, None] if scalars and stacked.dtype.kind in "biuf" else stacked


def stack_items(items: Sequence[Any]) -> Any:
    """Stack single instances: into an array if they are alike, and as objects if not."""
    items = [_unwrapped(item) for item in items]
    if items and scipy.sparse.issparse(items[0]):
        return scipy.sparse.vstack(items, format="csr")
    if (
        any(isinstance(item, str | dict) for item in items)
        or len({np.shape(item) for item in items}) > 1
    ):
        return np.fromiter(items, object, len(items))
    return np.array(items)


def concatenate(parts: Sequence[Any]) -> Any:
    """Join stacks of instances."""
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts, format="csr")
    if hasattr(parts[0], "columns"):
        import pandas

        for row, part in enumerate(parts):
            if set(getattr(part, "columns", ())) != set(parts[0].columns):
                raise ValueError(
                    f"Instances must have the same columns, but there are {list(parts[0].columns)} "
                    f"and, in entry {row}, {list(getattr(part, 'columns', ()))}."
                )
        return pandas.concat(parts, ignore_index=True)
    for row, part in enumerate(parts):
        if part.shape[1:] != parts[0].shape[1:]:
            raise ValueError(
                f"Instances must have one shape, but there are {parts[0].shape[1:]} and, in entry "
                f"{row}, {part.shape[1:]}."
            )
    return np.concatenate(parts)
