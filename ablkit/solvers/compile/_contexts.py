"""Many contexts of one shape, as a single context with variables where they differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

_MOST_VALUES = 256


def symbolic_context(pool: sym.Pool, contexts: Sequence[Any], columns: dict[int, Array]) -> Any:
    """Return the context, and add to `columns` which value each variable has in each original."""
    first, kinds = contexts[0], set(map(type, contexts))
    if kinds <= {int, bool, str, type(None)}:
        numbers: dict[Any, int] = {}
        column = [numbers.setdefault((type(value), value), len(numbers)) for value in contexts]
        if len(numbers) == 1:
            return first
        if len(numbers) <= _MOST_VALUES:
            columns[variable := len(pool.sizes)] = np.array(column)
            pool.sizes.append(len(numbers))
            return pool.table(variable, (value for _, value in numbers))
    elif kinds in ({list}, {tuple}) and len(set(map(len, contexts))) == 1:
        parts = zip(*contexts, strict=True)
        return type(first)(symbolic_context(pool, part, columns) for part in parts)
    elif kinds == {dict} and len({sym.identity(tuple(context)) for context in contexts}) == 1:
        return {key: symbolic_context(pool, [c[key] for c in contexts], columns) for key in first}
    raise UnsupportedError("the contexts are not alike")
