"""The `problog` package, imported lazily and kept from changing the process."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ablkit import symbolic as sym


@functools.cache
def _imported() -> tuple[Any, str]:
    limit, path = sys.getrecursionlimit(), os.environ.get("PATH", "")
    try:
        import problog

        return problog, os.environ["PATH"]
    finally:
        sys.setrecursionlimit(limit)
        os.environ["PATH"] = path


def problog() -> Any:
    """Return the package."""
    return _imported()[0]


@contextlib.contextmanager
def running() -> Iterator[Any]:
    """Give ProbLog the recursion depth and the path to dsharp that it expects, for a while."""
    with sym.deep_recursion():
        package, path = _imported()
        before, os.environ["PATH"] = os.environ.get("PATH", ""), path
        try:
            yield package
        finally:
            os.environ["PATH"] = before


def library_text(name: str) -> str:
    """Return the source of one of ProbLog's own libraries."""
    return Path(problog().library_paths[0], f"{name}.pl").read_text(encoding="utf-8")
