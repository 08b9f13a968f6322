"""Long tables, with a row for each instance, and the default model for their mixed columns."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ablkit.knowledge import as_target

from ._examples import Examples

Columns = Hashable | list[Hashable]

_BINS = 254
"""With sample weights, the trees would take most of their time to bin more values than this."""

_MOST_CATEGORIES = 64
"""The rarer values of a text column share one indicator."""


class GroupedRows(Examples):
    """Examples that were cut from a table, and remember their rows.

    Attributes
    ----------
    names : pandas.Index
        Each example's value of `by`.
    """

    def __init__(self, features: Any, rows: list[Any], names: Any, context: Any) -> None:
        super().__init__([features.iloc[own] for own in rows], context)
        self.names = names
        self._index, self._rows = features.index, rows

    def __getitem__(self, key: Any) -> GroupedRows:
        other = copy.copy(self)
        vars(other).update(vars(super().__getitem__(key)))
        picks = np.atleast_1d(np.arange(len(self))[key])
        other.names, other._rows = self.names[picks], [self._rows[i] for i in picks]
        return other

    def to_rows(self, values: Sequence[Any], per_example: bool = False) -> Any:
        """Put each position's result back beside its row, or `per_example` one beside all of them.

        Returns a Series, or for probabilities a DataFrame, with the table's index and order.
        """
        import pandas

        sizes = list(map(len, self._rows))
        if len(values) != len(sizes):
            raise ValueError(f"There are {len(sizes)} examples, but {len(values)} results.")
        if per_example:
            stacked = np.repeat(np.asarray(values), sizes, axis=0)
        elif [np.shape(own)[:1] for own in values] == [(size,) for size in sizes]:
            stacked = np.concatenate(list(values))
        else:
            raise ValueError("These are not results for each position. Pass per_example=True.")
        rows = np.concatenate(self._rows)
        kind = pandas.Series if stacked.ndim == 1 else pandas.DataFrame
        return kind(stacked[rows.argsort()], index=self._index[np.sort(rows)])


def group_rows(
    frame: Any, by: Columns, target: Columns | None = None, context: Columns | None = None
) -> tuple[GroupedRows, Any]:
    """Turn a long table, in which each row is an instance, into examples and their targets.

    Examples come in the order of their first rows, and keep the order of their own rows.
    All other columns are features. `X.to_rows` maps predictions back.

    Parameters
    ----------
    frame : DataFrame
    by
        The column, or list of columns, that says which example a row belongs to.
    target
        The column that holds the example's target, on all of its rows or on some. A list of
        columns gives tuples. An example with none gets None. Leave it out for new data.
    context
        The column that the rules get as their context. A list of columns gives a dict.

    Returns
    -------
    X : Examples
        `X.names` has each example's value of `by`.
    y : ndarray or None
        The targets, in the same order.

    Examples
    --------
    >>> import pandas
    >>> table = pandas.DataFrame({"bag": ["a", "b", "a"], "size": [1, 2, 3], "count": [1, 0, 1]})
    >>> X, y = group_rows(table, by="bag", target="count")
    >>> list(X.names), y.tolist()
    (['a', 'b'], [1, 0])
    """
    if not hasattr(frame, "groupby"):
        raise TypeError(f"frame must be a pandas DataFrame, not {type(frame).__name__}.")
    named = [*_listed(by), *_listed(target), *_listed(context)]
    if missing := [name for name in named if name not in frame.columns]:
        raise ValueError(f"The table has no column {missing[0]!r}, only {list(frame.columns)}.")
    if (gaps := frame[_listed(by)].isna().any(axis=1)).any():
        raise ValueError(f"Row {gaps.idxmax()!r} has no value of {by!r}, so it is in no example.")
    features = frame.drop(columns=named)
    if features.empty:
        raise ValueError(f"The table needs rows, and columns other than {named}.")
    groups = frame.groupby(by, sort=False, observed=True)
    numbers = groups.ngroup().to_numpy()
    rows = np.split(numbers.argsort(kind="stable"), np.bincount(numbers).cumsum()[:-1])
    facts = None if context is None else _one_each(groups, context)
    examples = GroupedRows(features, rows, groups.size().index, facts)
    return examples, None if target is None else _targets(groups, target)


def _listed(columns: Columns | None) -> list[Hashable]:
    return columns if isinstance(columns, list) else [columns] * (columns is not None)


def _one_each(groups: Any, columns: Columns) -> Any:
    """Return each example's value of some columns, which its rows must agree on."""
    for name in _listed(columns):
        if (several := groups[name].nunique() > 1).any():
            raise ValueError(
                f"The rows of the example {several.idxmax()!r} disagree on {name!r}, which must "
                "have one value for each example."
            )
    return groups[columns].first()


def _targets(groups: Any, columns: Columns) -> Any:
    table = _one_each(groups, _listed(columns))
    gaps = table.isna()
    if (partly := gaps.any(axis=1) & ~gaps.all(axis=1)).any():
        raise ValueError(f"The example {partly.idxmax()!r} has only some of {columns}.")
    if not isinstance(columns, list) and not gaps.any(axis=None):
        return table[columns].to_numpy(copy=True)
    parts = [as_target(table[name]) for name in table]
    values = list(zip(*parts, strict=True)) if isinstance(columns, list) else parts[0]
    known = [None if gap else value for value, gap in zip(values, gaps.all(axis=1), strict=True)]
    return np.fromiter(known, object, len(known))


def model_for_table(table: Any) -> Any:
    """Return a model for a DataFrame with text or gaps, or None if a net can take it as it is."""
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

    numeric = list(table.select_dtypes(["number", "bool"]).columns)
    text = [name for name in table.columns if name not in numeric]
    if not text and not table.isna().any(axis=None):
        return None
    encoder = OneHotEncoder(
        handle_unknown="ignore", max_categories=_MOST_CATEGORIES, sparse_output=False
    )
    # As text, a gap of any kind is one more category.
    as_text = make_pipeline(FunctionTransformer(as_strings), encoder)
    as_numbers = FunctionTransformer(as_floats, kw_args={"edges": _edges(table[numeric])})
    columns = make_column_transformer((as_text, text), (as_numbers, numeric))
    return make_pipeline(columns, HistGradientBoostingClassifier())


def _edges(table: Any) -> dict[int, Any]:
    """Return quantiles for each column that has many values, by its number."""
    columns = enumerate(column[np.isfinite(column)] for column in as_floats(table, {}).T)
    shares = np.arange(1, _BINS) / _BINS
    return {i: np.quantile(values, shares) for i, values in columns if len(set(values)) > _BINS}


def as_strings(table: Any) -> Any:
    """Return a table's values as text, with "" for a gap."""
    return table.to_numpy(object, na_value="").astype(str)


def as_floats(table: Any, edges: dict[int, Any]) -> Any:
    """Return a table's values as floats, with NaN for a gap. Columns with `edges` are binned."""
    values = table.to_numpy(float, copy=True, na_value=np.nan)
    for number, own in edges.items():
        column = values[:, number]
        column[:] = np.where(np.isnan(column), np.nan, np.searchsorted(own, column))
    return values
