"""Diagrams that are inferred from calls, against brute force."""

import hashlib
import re

import numpy as np
import pytest

from ablkit import Gaussian, Limits, load_kb
from ablkit.exceptions import InexactWarning, LimitError
from ablkit.solvers import TooLargeError
from brute import posterior
from hard_rules import DIGITS, balanced, day_of_week, evaluated, motifs
from helpers import quick, toy


@pytest.mark.parametrize(
    ("rule", "labels", "length", "target"),
    [
        (evaluated, DIGITS, 4, 17),
        (day_of_week, DIGITS, 4, 3),
        (motifs, list("abc"), 10, 2),
        (balanced, list("()[]"), 8, True),
        (lambda z: z[0] * z[1] % 7, range(300), 2, 3),
    ],
)
def test_marginals_equal_brute_force(rule, labels, length, target):
    scores = np.random.default_rng(0).normal(size=(length, len(labels)))
    kb = load_kb(rule, labels, route="infer")
    space = kb.space(target, length)
    ranked, total, marginals = posterior(rule, labels, target, scores)
    assert not space.exact
    assert kb.plans[length].error == 0
    np.testing.assert_allclose(space.marginals(scores), marginals, atol=1e-9)
    assert space.log_likelihood(scores) == pytest.approx(total)
    assert space.top_k(scores, 4) == ranked[:4]


@pytest.mark.parametrize("seed", range(15))
def test_random_automata(seed):
    rng = np.random.default_rng(seed)
    moves, labels = rng.integers(6, size=(7, 6, 3)), [range(3), [1, 2]] * 3 + [range(3)]

    def rule(z, shift):
        state = shift
        for table, label in zip(moves, z, strict=True):
            state = table[state, label]
        return {int(state) % 3: 0.5, 3: 0.25} if seed % 2 else int(state) or None

    scores, options = rng.normal(size=(21, 3)), {"noise": Gaussian(1.0)} if seed % 3 else {}
    inferred, table = (
        load_kb(rule, labels, route=route, **options).observe([1, 2, None], 7, [0, 1, 1]).spaces()
        for route in ("infer", "tabulate")
    )
    for ours, expected in zip(inferred.sweep(scores), table.sweep(scores), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-9)


def test_prolog_that_the_compiler_cannot_follow(rules):
    text = "logic_forward(Z, Y) :- nb_setval(s, 0), forall(member(X, Z), (nb_getval(s, A), B is A + X, nb_setval(s, B))), nb_getval(s, Y)."
    kb, scores = rules(text, range(10)), np.random.default_rng(0).normal(size=(9, 10))
    expected = load_kb(sum, range(10)).space(40, 9).marginals(scores)
    np.testing.assert_allclose(kb.space(40, 9).marginals(scores), expected)
    assert kb.plans[9].route == "infer"


def needle(z):
    """A sum, but for one sequence that no constant gives away."""
    return 1 if re.match(str(7 ** (len(z) + 2)), "".join(map(str, z))) else sum(z)


NEEDLE = list(map(int, str(7**14)))


def test_the_models_likely_sequences_refine_the_diagram_for_one_fit_only():
    kb, scores = load_kb(needle, range(10)), np.log(0.01 + np.eye(10)[NEEDLE])
    observed, other = kb.observe([1, sum(NEEDLE)], 12), kb.observe([1], 12)
    assert other.spaces().count() == [12]
    both = np.tile(scores, (2, 1))
    found, avoided = observed.spaces(both).best(both).reshape(2, 12).tolist()
    assert found == NEEDLE != avoided
    assert needle(avoided) == sum(NEEDLE)
    assert observed[:1].spaces().count() == [13]
    assert other.spaces().count() == [12]


def test_no_sequence_is_returned_that_the_engine_refuses():
    spaces = load_kb(needle, range(10)).observe([sum(NEEDLE)], 12).spaces()
    scores = np.log(1e-9 + np.eye(10)[NEEDLE])
    assert spaces.contains(np.array(NEEDLE))[0]
    assert spaces.best(scores)[0] == spaces.sample(scores, np.random.default_rng(0))[0] == -1
    labels, totals = spaces.top_k(scores, 3)
    assert [needle(z) for z in labels[:2].tolist()] == [sum(NEEDLE)] * 2
    assert totals[2, 0] == -np.inf


class Counted(type(load_kb(sum, [0]))):
    calls = []  # noqa: RUF012

    def solve(self, sequences, contexts):
        self.calls.append(len(sequences))
        return super().solve(sequences, contexts)


def test_a_rule_without_a_small_diagram_is_given_up_after_few_calls():
    Counted.calls.clear()
    kb = Counted(lambda z: hashlib.md5(bytes(z)).digest()[0] % 2, range(10))
    kb.space(1, 16)
    assert kb.plans[16].route == "search"
    assert type(kb.plans[16].declined["infer"]) is TooLargeError
    assert sum(Counted.calls) < 20_000


def test_the_budget_of_calls_is_kept():
    Counted.calls.clear()
    kb = Counted(evaluated, DIGITS, route="infer", limits=Limits(calls=30_000))
    with pytest.raises(LimitError, match="cannot be inferred"):
        kb.space(100, 32)
    assert sum(Counted.calls) <= 30_000 + 32


def test_targets_that_inference_cannot_explain_go_to_search():
    kb = load_kb(lambda z: needle(z) == 1 < sum(z), range(10))
    assert kb.space(True, 12).best(np.log(0.01 + np.eye(10)[NEEDLE])) == NEEDLE
    assert kb.plans[12].route == "search"


def test_a_fit_learns_and_says_once_why_its_route_is_not_exact():
    X, y, Z = toy(300, 12)
    kb = load_kb(evaluated, DIGITS[:4])
    with pytest.warns(InexactWarning) as caught:
        fitted = quick(kb, max_epochs=10, n_init=2).fit(X, y)
    assert len(caught) == 1
    assert f"hard_rules.py:{evaluated.__code__.co_firstlineno + 1}" in str(caught[0].message)
    assert "'infer'" in str(caught[0].message)
    assert (fitted.predict_concepts(X).astype(int) == Z).mean() > 0.98
