"""Compiling loops with numba. Import this late, and what uses it: numba is slow to import."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function at its first call, and keep the code on disk if there is room for it."""
    try:
        return njit(cache=True, nogil=True)(function)
    except RuntimeError:  # Neither the package's folder nor the home folder can be written.
        return njit(nogil=True)(function)
