"""A space that is called exact is the one that the user's rules and targets define."""

import os
import subprocess
import sys
import tracemalloc
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

from ablkit import load_kb, symbolic
from ablkit_python import PythonKB


def test_labels_that_compare_equal_stay_apart():
    def signed(z):
        return -z[0] if z[1] is True else z[0]

    kb = load_kb(signed, [range(10), [False, True]])
    assert kb.deduce([3, True]) == kb.deduce(np.array([3, True])) == -3
    assert len(kb.labels) == 12
    assert repr(kb.space(-1, 2).best(np.zeros((2, 12)))) == "[1, True]"


@pytest.mark.parametrize("route", ["tabulate", "compile", "search"])
def test_equal_labels_may_share_a_position(route):
    kb = load_kb(lambda z: sum(x is True for x in z), [1, 1.0, True], route=route)
    assert repr(kb.space(3, 3).top_k(np.zeros((3, 3)), 5)) == "[[True, True, True]]"
    assert kb.encode([True, 1.0, 1]) == [2, 1, 0]


def test_each_position_is_traced_over_its_own_labels():
    kb = load_kb(lambda z: z[0] + len(z[1]) + z[2], [range(5), ["ab", "c"], [7]], route="compile")
    assert kb.space(11, 3).top_k(np.tile(np.arange(8), (3, 1)), 5) == [[3, "c", 7], [2, "ab", 7]]


def cents(z):
    return Fraction(int("".join(map(str, z))), 100)


@pytest.mark.parametrize("tolerance", [0, 1e-9])
def test_only_a_float32_target_stands_for_the_numbers_that_round_to_it(tolerance):
    kb = load_kb(lambda z: float(cents(z)), range(10), tolerance=tolerance)
    assert kb.space(123.45, 5).count() == kb.space(np.float32(123.45), 5).count() == 1
    kb = load_kb(cents, range(10), tolerance=tolerance)
    amounts = [Fraction(n, 100) for n in range(123456700, 123456900)]
    alike = sum(np.float32(float(x)) == np.float32(1234567.89) for x in amounts)
    assert kb.space(np.float32(1234567.89), 9).count() == alike == 12
    assert kb.observe(np.array([1234567.89], np.float32), 9).spaces().count() == [alike]
    assert kb.space(float(np.float32(1234567.89)), 9).count() == 0
    assert kb.space(Decimal("1234567.89"), 9).count() == 1


def test_a_float_matches_one_amount():
    assert load_kb(cents, range(10)).space(1234567.89, 9).count() == 1
    assert load_kb(lambda z: Decimal(sum(z)) / 10, range(10)).space(0.1, 3).count() == 3


@pytest.mark.parametrize("route", ["tabulate", "compile"])
def test_none_inside_a_target_is_a_value(route):
    kb = load_kb(lambda z: (sum(z), None if z[0] else z[1]), range(3), route=route)
    assert kb.space((2, None), 4).count() == 4
    assert kb.space((None, None), 4).count() == 0
    assert kb.space(None, 4).count() == 81


@pytest.mark.parametrize("length", [2, 6])
@pytest.mark.parametrize("change", ["def weight(x): return 2 * x", "SCALE[0] = 2", "SCALE = [2]"])
def test_changed_rules_get_new_spaces(change, length):
    cell = {}
    exec("SCALE = [1]\ndef weight(x): return SCALE[0] * x", cell)
    exec("def rule(z): return sum(weight(x) for x in z)", cell)
    kb = load_kb(cell["rule"], range(10))
    assert sum(kb.space(8, length).best(np.zeros((length, 10)))) == 8
    exec(change, cell)
    assert sum(kb.space(8, length).best(np.zeros((length, 10)))) == 4


class Blind(PythonKB):
    """Its trace says that nothing holds."""

    def trace(self, pool, labels, context):
        return symbolic.Program(((True, False),))


@pytest.mark.parametrize(
    ("rule", "target"),
    [
        (lambda z: "".join(map(str, z)) in ("90210", "31415"), True),
        (lambda z: tuple(z) == (2, 7, 1, 8, 2), True),
        (lambda z: int("".join(map(str, z))) == 4711, True),
        (lambda z: z == [7] * len(z), True),
        (
            lambda z: hash(tuple(z)) == hash(tuple(map(int, str(7**5)))) and tuple(z),
            (1, 6, 8, 0, 7),
        ),
    ],
)
def test_constants_and_targets_are_witnesses_against_an_empty_space(rule, target):
    kb = Blind(rule, range(10))
    assert rule(kb.space(target, 5).best(np.zeros((5, 10)))) == target
    assert "disagree" in kb.describe()


def test_predictions_are_witnesses_too():
    kb = Blind(lambda z: int("".join(map(str, z))) == 7**5 + len(z), range(10))
    assert kb.observe([True], 5).impossible.all()
    proba = np.full((5, 10), 0.01)
    proba[range(5), [1, 6, 8, 1, 2]], proba[0, 4] = 0.4, 0.5
    observed = kb.observe([True], 5, perceive=lambda examples: np.log(proba))
    assert observed.spaces().count() == [1]
    assert kb.observe([5], 5, perceive=lambda examples: np.log(proba)).impossible.all()


@pytest.mark.parametrize(("length", "count"), [(1, 10_000), (2, 100)])
def test_ten_thousand_labels_take_little_memory(length, count):
    load_kb(sum, range(10)).space(3, 9).count()
    tracemalloc.start()
    observed = load_kb(sum, range(10_000)).observe(range(count), length)
    assert observed[-1:].spaces().count() == [1 if length == 1 else count]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_it_runs_where_no_cache_can_be_written():
    script = """if True:
        from numba.core import caching
        caching.CacheImpl._locator_classes = []
        import ablkit
        print(ablkit.load_kb(sum, range(3)).space(2, 2).count())
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=os.environ)
    assert done.stdout.strip() == b"3", done.stderr
