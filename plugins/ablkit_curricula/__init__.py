"""Curricula: Curriculum Abductive Learning, and phases by hand, by length or by attributes."""

import ablkit

from ._cabl import CABL, Manual, PaperCABL
from ._difficulty import ByAttributes, ByLength
from ._partition import partition

__all__ = ["CABL", "ByAttributes", "ByLength", "Manual", "PaperCABL", "partition"]


@ablkit.hookimpl
def register_curricula(register: ablkit.Register) -> None:
    """Register the curricula that need no arguments."""
    register("cabl", CABL)
    register("cabl-paper", PaperCABL)
    register("length", ByLength)
    register("attributes", ByAttributes)
