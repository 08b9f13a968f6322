"""Handwritten formulas of single digits and the four operators."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ._base import Split, render

FORMULA_SYMBOLS = tuple("0123456789+-*/")
"""The labels of `evaluate_formula`."""


def evaluate_formula(z: Sequence[str]) -> float | None:
    """Return the value of digits and operators in turn, or None if they make no formula."""
    digits, operators = z[::2], z[1::2]
    if (
        len(z) % 2 == 0
        or not all(x.isdigit() for x in digits)
        or any(x.isdigit() for x in operators)
    ):
        return None
    total, term = 0.0, float(digits[0])
    for sign, digit in zip(operators, map(float, digits[1:]), strict=True):
        if sign == "*":
            term *= digit
        elif sign == "/":
            if digit == 0:
                return None
            term /= digit
        else:
            total, term = total + term, digit if sign == "+" else -digit
    return total + term


def make_formulas(
    images: Array, classes: Array, formulas: Iterable[str], *, random_state: Any = None
) -> Split:
    """Write formulas such as "3+4*2" in images. Class `i` stands for `FORMULA_SYMBOLS[i]`."""
    concepts = [list(formula) for formula in formulas]
    values = [evaluate_formula(z) if set(z) <= set(FORMULA_SYMBOLS) else None for z in concepts]
    if None in values:
        raise ValueError(
            f"{''.join(concepts[values.index(None)])!r} is not a formula with a value."
        )
    rows = [[FORMULA_SYMBOLS.index(symbol) for symbol in z] for z in concepts]
    return Split(
        render(rows, images, classes, np.random.default_rng(random_state)),
        np.array(values),
        concepts,
    )
