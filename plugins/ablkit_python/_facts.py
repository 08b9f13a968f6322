"""Unknown facts as keyword arguments. Those named "table[0, 1]" and so on make up one dict."""

import ast
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Paths = dict[str, tuple[Any, ...]]
"""For each fact, its keyword and then the keys that lead to it."""


def paths_of(function: Callable[..., Any], names: Iterable[str]) -> Paths:
    """Read the names of facts. One is an entry of a table if the function takes that table."""
    paths: Paths = {}
    for name in names:
        keyword = name.partition("[")[0]
        is_entry = keyword != name and keyword in inspect.signature(function).parameters
        paths[name] = _path(name) if is_entry else (name,)
    distinct = set(paths.values())
    heads = {path[:end] for path in distinct for end in range(1, len(path))}
    if len(distinct) < len(paths) or heads & distinct:
        raise ValueError(f"Some of the unknown facts {list(paths)} name the same entry.")
    return paths


def _path(name: str) -> tuple[Any, ...]:
    keys: list[Any] = []
    try:
        node = ast.parse(name, mode="eval").body
        while isinstance(node, ast.Subscript):
            keys.insert(0, ast.literal_eval(node.slice))
            node = node.value
        hash(path := (node.id, *keys))  # type: ignore[attr-defined]
    except AttributeError, SyntaxError, TypeError, ValueError:
        raise ValueError(
            f"The keys of the unknown fact {name!r} must be Python literals, as in "
            "\"table[0, 'left']\". In an f-string, write {key!r}."
        ) from None
    return path


def as_keywords(paths: Paths, values: Mapping[str, Any], kind: type = dict) -> dict[str, Any]:
    """Return the keyword arguments that hold the values of facts, in tables of a `kind`."""
    keywords: dict[str, Any] = {}
    for name, value in values.items():
        *outer, last = paths[name]
        table = keywords
        for key in outer:
            table = table.setdefault(key, kind())
        table[last] = value
    return keywords
