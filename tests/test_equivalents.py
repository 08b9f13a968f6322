"""Library functions that the tracer follows through an equivalent in Python, against the real ones."""

import statistics
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pytest

from ablkit import load_kb
from brute import assert_fully_compiled, assert_matches_engine


def histogram(z):
    counts = np.zeros(4)
    for label in z:
        counts[label] += 1
    return counts.max(), counts[1:] @ np.ones(3)


def patterns(z):
    match z:
        case [0, *rest]:
            return sum(rest)
        case [_, _]:
            return -1
        case [a, 1, *_, b]:
            return a * b
    return None


RULES = {
    "longest_run": lambda z: max(len(list(group)) for _, group in groupby(z)),
    "squeezed": lambda z: [key for key, _ in groupby(z)],
    "keyed_runs": lambda z: [sum(group) for _, group in groupby(z, key=lambda x: x % 2)],
    "mean": statistics.mean,
    "median": lambda z: (statistics.median(z), statistics.median(z[1:])),
    "numpy_median": lambda z: (np.median(z), np.median(z[1:])),
    "flatnonzero": np.flatnonzero,
    "isin": lambda z: np.isin(np.reshape(z[:4], (2, 2)), [1, z[4]]),
    "polyval": lambda z: np.polyval(z, 3),
    "ptp": lambda z: (np.ptp(z), np.ptp(np.reshape(z[:4], (2, 2)), axis=0)),
    "sign": lambda z: np.sign(np.diff(z)),
    "split": lambda z: np.split(np.array(z[:4]), 2)[0] + np.split(np.array(z[1:]), 2)[1],
    "histogram": histogram,
    "patterns": patterns,
}


@pytest.mark.parametrize("name", RULES)
def test_compiled_spaces_equal_brute_force(no_safety_net, name):
    kb = load_kb(RULES[name], range(4), route="compile")
    assert_matches_engine(kb, 5)
    assert_fully_compiled(kb)


def test_runs_compile_at_a_length_that_no_table_could_hold():
    kb = load_kb(lambda z: len([key for key, _ in groupby(z)]), range(10))
    assert kb.space(2, 20).count() == 19 * 10 * 9
    assert_fully_compiled(kb)


def test_a_fallback_names_the_users_line():
    kb = load_kb(lambda z: statistics.mean(x / 3 for x in z), range(10))
    assert "test_equivalents.py:" in kb.describe(4)


def test_a_callable_object_need_not_be_hashable():
    @dataclass(frozen=True)
    class Weighted:
        weights: list

        def __call__(self, z):
            return sum(w * x for w, x in zip(self.weights, z, strict=True))

    kb = load_kb(Weighted([1] * 12), range(10))
    assert kb.space(1, 12).count() == 12
    assert_fully_compiled(kb)
