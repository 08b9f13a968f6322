import math

import numpy as np
import pytest

from ablkit import load_kb
from ablkit.solvers import tabulate
from brute import assert_fully_compiled, assert_matches_engine

PLACES = 10 ** np.arange(15)[::-1]
TALLY = np.zeros(4, int)


def addition(z):
    return (np.reshape(z, (2, -1)) @ PLACES).sum()


def luhn(z):
    digits = np.array(z)[::-1]
    digits[1::2] *= 2
    digits[digits > 9] -= 9
    return digits.sum() % 10 == 0


def ascending(z):
    return np.all(np.diff(z) >= 0)


def parities(z):
    grid = np.array(z).reshape(4, 4)
    return grid.sum(axis=1) % 2


@pytest.mark.parametrize(
    ("function", "length", "target", "count"),
    [
        (addition, 30, 123_456_789_012_345, 123_456_789_012_346),
        (luhn, 16, True, 10**15),
        (ascending, 20, True, math.comb(29, 9)),
        (parities, 16, (0, 1, 1, 0), 10**16 // 16),
        (np.sum, 40, 2, math.comb(41, 2)),
        (np.max, 14, 3, 4**14 - 3**14),
        (lambda z: len(np.unique(z)), 12, 2, 45 * (2**12 - 2)),
        (lambda z: np.count_nonzero(np.array(z) == 7), 20, 3, math.comb(20, 3) * 9**17),
    ],
)
def test_a_trillion_sequences_compile_exactly(function, length, target, count):
    kb = load_kb(function, range(10))
    assert kb.space(target, length).count() == count
    assert_fully_compiled(kb)


def wraps_in_a_loop(z):
    total = 0
    for digit in np.array(z):
        total = total * 2**20 + digit
    return total % 7


def changes_a_global(z):
    tally = np.asarray(TALLY)
    tally[z[0]] += 1
    seen = TALLY[z[1]]
    tally[z[0]] -= 1
    return seen


def adds_to_a_list(z):
    items = [1, 2]
    items += np.array(z[:2])
    return sum(items) * len(items)


def changes_a_row(z):
    grid = np.array(z[:4]).reshape(2, 2)
    for row in grid:
        grid[1] += row
    return grid.sum()


UNLIKE_PYTHON = {
    "wraps": lambda z: (np.array(z) * 2**62).sum() % 7,
    "wraps_in_a_loop": wraps_in_a_loop,
    "adds_booleans": lambda z: np.any(z[:2]) + np.any(z[2:]),
    "adds_masks": lambda z: ((np.array(z) > 0) + (np.array(z) > 1)).sum(),
    "multiplies_masks": lambda z: (np.array(z) > 0) @ (np.array(z) > 1),
    "inverts": lambda z: ~np.all(z),
    "is_true": lambda z: np.any(z) is True,
    "is_int": lambda z: isinstance(np.sum(z), int),
    "divides_by_zero": lambda z: (7 // np.array(z)).sum(),
    "small_dtype": lambda z: (np.array(z, dtype=np.uint8) * 100).max(),
    "rounds": lambda z: (np.ones(5) * z * 2**55 + 1).sum() % 2,
    "floats": lambda z: (np.array(z) / 4).sum(),
    "in_a_matrix": lambda z: 3 in np.reshape(z[:4], (2, 2)),
    "changes_a_global": changes_a_global,
    "adds_to_a_list": adds_to_a_list,
    "changes_a_row": changes_a_row,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", UNLIKE_PYTHON)
def test_where_numpy_is_unlike_python_the_space_is_still_right(no_safety_net, monkeypatch, name):
    monkeypatch.setattr(tabulate, "_SMALL", 100)
    assert_matches_engine(load_kb(UNLIKE_PYTHON[name], range(4)), 5)
