"""Factors, against brute force."""

import itertools
import math

import numpy as np
import pytest

from ablkit import load_kb
from brute import posterior
from hard_rules import GROUPS, counts, in_hierarchy, is_sudoku, opaque_counts
from helpers import blobs, quick

HARD = "800000000003600000070090200050007000000045700000100030001000068008500010090000400"
TESTS = [
    "{} != {}",
    "{} <= {}",
    "({} + {}) % 3 != 1",
    "{} + {} > {}",
    "max({}, {}) != {}",
    "{} > 0",
]


def random_rule(rng, length, loops):
    """Return a conjunction, in which each part meets the earlier ones at one position or at many."""
    order, used, parts = rng.permutation(length).tolist(), 1, []
    while used < length - 1 and len(parts) < 9:
        test = TESTS[rng.integers(len(TESTS))]
        new = test.count("{}") - 1
        parts.append((test, [order[rng.integers(used)], *order[used : used + new]]))
        used += new
    for test in rng.choice(TESTS, 3 * loops):
        parts.append((test, rng.permutation(length)[: test.count("{}")]))
    body = ", ".join(test.format(*(f"z[{i}]" for i in scope)) for test, scope in parts)
    return eval(f"lambda z: all([{body}])")


@pytest.mark.parametrize("target", [True, False])
@pytest.mark.parametrize("seed", range(40))
def test_random_conjunctions(seed, target):
    rng, loops = np.random.default_rng(seed), seed % 2
    rule, mask = random_rule(rng, 7, loops), rng.random((7, 3)) < rng.choice([0.85, 1])
    scores = rng.normal(size=(7, 3)) * rng.choice([0.3, 2, 30, 400])
    ranked, total, marginals = posterior(rule, range(3), target, np.where(mask, scores, -np.inf))
    space = load_kb(rule, range(3), route="factor").space(target, 7)
    assert space.top_k(scores, 5, mask) == ranked[:5]
    assert space.best(scores, mask) == (ranked[0] if ranked else None)
    assert space.finished
    assert space.exact or loops
    if space.exact:
        assert space.count(mask) == len(ranked)
        assert space.log_likelihood(scores, mask) == pytest.approx(total, abs=1e-6)
        np.testing.assert_allclose(space.marginals(scores, mask), marginals, atol=1e-6)


def test_ties_on_a_tree_give_members():
    space = load_kb(
        lambda z: all(a != b for a, b in itertools.pairwise(z)), range(2), route="factor"
    )
    assert sorted(space.space(True, 30).top_k(np.zeros((30, 2)), 5)) == [[0, 1] * 15, [1, 0] * 15]


def test_a_hierarchy_of_a_thousand_classes_is_exact():
    scores = np.random.default_rng(0).normal(size=(1000, 2))

    def below(node):
        """Return the count, log total and best score of a subtree, and its score when all off."""
        children = [below(c) for c in range(4 * node + 1, min(4 * node + 5, 1000))]
        count, total, best, off = (list(x) for x in zip(*children or [(1, 0, 0, 0)], strict=True))
        off = scores[node, 0] + sum(off)
        on_total, on_best = scores[node, 1] + sum(total), scores[node, 1] + sum(best)
        return 1 + math.prod(count), np.logaddexp(off, on_total), max(off, on_best), off

    count, total, best, _ = below(0)
    kb = load_kb(in_hierarchy, [0, 1])
    space = kb.space(True, 1000)
    assert space.exact
    assert space.count() == count == 2**1000 - kb.space(False, 1000).count()
    assert space.log_likelihood(scores) == pytest.approx(total)
    assert scores[range(1000), space.best(scores)].sum() == pytest.approx(best)


@pytest.mark.parametrize(("rule", "error"), [(counts, None), (opaque_counts, 0)])
def test_counts_are_close_to_brute_force(rule, error):
    scores = np.random.default_rng(0).normal(size=(8, 4))
    kb = load_kb(rule, range(4), route="factor")
    space = kb.space((3, 2, 2, 1), 8)
    ranked, _, marginals = posterior(counts, range(4), (3, 2, 2, 1), scores)
    assert space.exact == (rule is counts)  # Few positions, so the traced parts are joined.
    assert kb.plans[8].error == error
    assert space.top_k(scores, 3) == ranked[:3]
    assert np.abs(space.marginals(scores) - marginals).mean() < 0.04


def test_counts_over_a_long_bag_are_close_to_their_exact_diagram():
    scores, target = 2 * np.random.default_rng(0).normal(size=(24, 4)), (9, 2, 7, 6)
    exact, factored = (
        load_kb(counts, range(4), route=r).space(target, 24) for r in ("compile", "factor")
    )
    assert not factored.exact
    assert factored.best(scores) == exact.best(scores)
    assert factored.log_likelihood(scores) == pytest.approx(exact.log_likelihood(scores), abs=2)
    np.testing.assert_allclose(factored.marginals(scores), exact.marginals(scores), atol=0.15)


@pytest.fixture(scope="module")
def sudoku():
    return load_kb(is_sudoku, range(9))


@pytest.mark.parametrize("clues_are", ["a mask", "likely"])
def test_best_completes_a_hard_sudoku(sudoku, clues_are):
    clues = np.array(list(HARD), int) - 1
    mask = (clues[:, None] < 0) | (clues[:, None] == np.arange(9))
    space = sudoku.space(True, 81)
    if clues_are == "a mask":
        board = space.best(np.random.default_rng(0).normal(size=(81, 9)), mask)
    else:
        board = space.best(np.where(mask, 0, -6.0))
    assert sudoku.plans[81].route == "factor"
    assert space.finished
    assert all(sorted(board[i] for i in group) == list(range(9)) for group in GROUPS[81])
    assert mask[range(81), board].all()


def test_conjuncts_on_the_same_positions_are_joined():
    def has_every_digit(z):
        return all({z[i] for i in group} == set(range(9)) for group in GROUPS[81])

    clues = np.array(list(HARD), int)[:, None] - 1
    space = load_kb(has_every_digit, range(9), route="factor").space(True, 81)
    assert is_sudoku(space.best(np.zeros((81, 9)), (clues < 0) | (clues == np.arange(9))))


def test_sudoku_is_learned_from_one_label_for_each_digit(sudoku):
    rng = np.random.default_rng(0)
    solved = np.array([(3 * (r % 3) + r // 3 + c) % 9 for r in range(9) for c in range(9)])
    Z = np.array([rng.permutation(9)[solved] for _ in range(80)])
    Z[::4, 5] = Z[::4, 6]
    X = blobs(Z, 9)
    fitted = quick(sudoku).fit(X, list(map(is_sudoku, Z.tolist())), labelled=(np.eye(9), range(9)))
    assert (fitted.predict_concepts(X) == Z).mean() > 0.98
