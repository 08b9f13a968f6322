"""Floats that stand for decimals compile as integers, and still give what CPython gives."""

import itertools
import random
from fractions import Fraction

import numpy as np
import pytest

from ablkit import load_kb
from ablkit.exceptions import LimitError

CONSTANTS = [
    0.1,
    0.2,
    0.3,
    1.2,
    4.95,
    0.05,
    1 / 3,
    1.08,
    -0.7,
    2.5,
    1e-5,
    1e12 + 0.1,
    3,
    0.38291823,
]


def expression(rng, depth):
    x, c = f"z[{rng.randrange(4)}]", repr(rng.choice(CONSTANTS))
    if depth == 0:
        return rng.choice([f"{x} * {c}", f"{x} * {c}", x, c, f"{x} / 10"])
    a, b = expression(rng, depth - 1), expression(rng, depth - 1)
    forms = [f"({a} + {b})", f"({a} + {b})", f"({a} - {b})", f"({a} * {b})", f"({a} / {c})"]
    forms += [
        f"round({a} + {b}, {rng.randrange(3)})",
        f"({a} if {x} > 1 else {b})",
        f"-({a} + {b})",
    ]
    return rng.choice([*forms, f"sum([{a}, {b}, {x} * {c}])", f"sum(v * {c} for v in z if v != 2)"])


@pytest.mark.parametrize("tolerance", [1e-9, 0, 0.1])
def test_random_float_rules_equal_brute_force(tolerance):
    rng, rows = random.Random(0), list(itertools.product(range(4), repeat=4))
    scores = np.random.default_rng(0).normal(size=(4, 4))
    weights = np.exp(scores[np.arange(4), rows].sum(axis=1))
    refused = 0
    for _ in range(25):
        source = f"lambda z: {expression(rng, 3)}"
        answers = [eval(source)(list(z)) for z in rows]
        kb = load_kb(eval(source), range(4), tolerance=tolerance, route="compile")
        try:
            kb.observe(answers[:1], 4)
        except LimitError:
            refused += 1
            continue
        for target in rng.sample(answers, 3):
            inside = [abs(Fraction(x) - Fraction(target)) <= tolerance for x in answers]
            space = kb.space(target, 4)
            assert space.count() == sum(inside), (source, target)
            assert space.log_likelihood(scores) == pytest.approx(np.log(weights[inside].sum()))
    assert refused < 8


PRICES = [1.2, 2.5, 3.8, 4.95, 0.6, 7.4, 0.99, 12.49, 3.3, 0.15, 5.0, 2.75]


def total(z):
    return sum(count * price for count, price in zip(z, PRICES, strict=True))


def ways(cents):
    counts = {0: 1}
    for price in PRICES:
        before, counts = counts, {}
        for (amount, n), count in itertools.product(before.items(), range(10)):
            more = amount + count * round(100 * price)
            counts[more] = counts.get(more, 0) + n * (more <= cents)
        counts = {amount: n for amount, n in counts.items() if n}
    return counts[cents]


@pytest.mark.parametrize(
    ("rule", "target"),
    [(total, 20.35), (lambda z: round(total(z), 2), 20.35), (lambda z: total(z) / 11, 1.85)],
)
def test_a_long_receipt_in_floats_compiles(rule, target):
    assert load_kb(rule, range(10), route="compile").space(target, 12).count() == ways(2035)


def test_a_long_receipt_with_tax_compiles():
    kb = load_kb(lambda z: round(total(z) * 1.08, 2), range(10), route="compile")
    assert kb.space(21.98, 12).count() == ways(2035)


def test_a_long_receipt_compiles_from_prolog(tmp_path):
    (tmp_path / "receipt.pl").write_text(
        "line(N, Price, A, B) :- B is A + N * Price.\n"
        f"logic_forward(Z, Total) :- foldl(line, Z, {PRICES}, 0, Total).\n"
    )
    kb = load_kb(tmp_path / "receipt.pl", range(10), route="compile")
    assert kb.space(20.35, 12).count() == ways(2035)
