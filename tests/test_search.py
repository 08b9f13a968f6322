"""Search as an estimator, and training on rules that have no diagram."""

import hashlib
import itertools
import os

import numpy as np
import pytest
import torch

from ablkit import Limits, load_kb
from ablkit.datasets import add
from ablkit.perception import mlp
from ablkit.solvers._draws import draw
from ablkit.solvers.search._credit import distances
from brute import posterior
from hard_rules import order
from helpers import may_not_learn, quick, toy


def log_dirichlet(rng, length, n_labels, evenness=1.0):
    return np.log(rng.dirichlet(np.full(n_labels, evenness), length))


@pytest.mark.parametrize("evenness", [0.2, 1, 1000])
def test_weighted_draws_are_unbiased(evenness):
    rng, seen = np.random.default_rng(0), np.zeros((3, 3, 3))
    proba = rng.dirichlet(np.full(3, evenness), 3)
    for _ in range(4000):
        codes, weights = draw(proba, rng.random((3, 5)))
        assert len(codes) <= 5
        assert weights.sum() == pytest.approx(1)
        np.add.at(seen, tuple(codes.T), weights / 4000)
    np.testing.assert_allclose(seen, np.einsum("a,b,c", *proba), atol=0.005)


def test_a_small_space_is_drawn_whole():
    proba = np.array([[0.5, 0.5, 0], [0.9, 0.0999, 0.0001]])
    codes, weights = draw(proba, np.zeros((2, 6)))
    assert list(map(tuple, codes)) == list(itertools.product(range(2), range(3)))
    np.testing.assert_allclose(weights, np.outer(*proba)[:2].ravel())


@pytest.mark.parametrize("seed", range(3))
def test_estimates_approach_brute_force(seed):
    scores = log_dirichlet(np.random.default_rng(seed), 8, 4)
    _, total, marginals = posterior(sum, range(4), 10, scores)
    sizes = []
    for queries, error in ((400, 0.3), (20_000, 0.02)):
        space = load_kb(sum, range(4), route="search", limits=Limits(queries=queries)).space(10, 8)
        assert space.log_likelihood(scores) == pytest.approx(total, abs=2 * error)
        np.testing.assert_allclose(space.marginals(scores), marginals, atol=error)
        sizes.append(space.effective_size)
    assert 1 < sizes[0] < 400
    assert sizes[0] < sizes[1]


@pytest.mark.parametrize(
    ("answers", "target", "expected"),
    [
        ([(3,), (), (10**400,)], 5.5, [[2.5], [np.inf], [1e300]]),
        ([((1, "a"),), ((4, "b"),)], (2, "b"), [[1, 1], [2, 0]]),
        ([("cat",), ("cut",)], "cot", [[0, 1, 0], [0, 1, 0]]),
        ([(frozenset({1, 2}),), (frozenset({3}),)], frozenset({1}), [[0, 1, 0], [1, 0, 1]]),
        ([((7, 8, 9),), ((7,),)], (7, 9), [[0, 0, 1], [0, 1, 0]]),
        ([(((1, 2), 3),)], ((0, 0), 0), [[1, 2, 3]]),
    ],
)
def test_each_part_of_a_target_has_a_distance(answers, target, expected):
    assert distances(answers, target).tolist() == expected


def test_near_numbers_get_partial_credit():
    scores = np.full((30, 10), np.log(0.1))
    spaces = load_kb(sum, range(10), route="search").observe([20, 250], 30).spaces()
    low, high = (
        (spaces.marginals(np.tile(scores, (2, 1))) @ np.arange(10)).reshape(2, 30).mean(axis=1)
    )
    assert low < 4.4 < 4.6 < high


def test_partial_credit_has_no_pull_towards_rare_labels():
    """Each part is one label, which the model has right already, so it should only grow surer."""
    proba = np.tile([0.85, 0.05, 0.05, 0.05], (40, 1))
    observed = load_kb(tuple, range(4), route="search").observe([(0,) * 40] * 50, 40)
    scores = np.log(np.tile(proba, (50, 1)))
    labels = observed.spaces(scores, rng=np.random.default_rng(0)).marginals(scores)
    assert labels.sum(axis=1) == pytest.approx(1)
    assert labels[:, 0].mean() > 0.87


def hashed(z):
    return int.from_bytes(hashlib.md5(bytes(z)).digest()[:6])


@pytest.mark.parametrize(("rule", "target"), [(hashed, 12345), (lambda z: hashed(z) > 0, True)])
def test_an_example_that_teaches_nothing_gets_the_models_own_probabilities(rule, target):
    scores = log_dirichlet(np.random.default_rng(0), 12, 10)
    space = load_kb(rule, range(10), route="search").space(target, 12)
    np.testing.assert_allclose(space.marginals(scores), np.exp(scores), atol=1e-12)


@pytest.mark.parametrize(("length", "n_labels"), [(2, 10), (3, 6), (5, 4), (9, 2), (40, 10)])
@pytest.mark.parametrize("rule", [sum, max, add])
def test_ordinary_rules_are_not_taken_for_a_hash(rule, length, n_labels):
    z, rng = [0, 1] * (length // 2) + [1] * (length % 2), np.random.default_rng(0)
    observed = load_kb(rule, range(n_labels), route="search").observe([rule(z)], length)
    assert observed.spaces(rng=rng).marginals(np.zeros((length, n_labels))).any()


@pytest.mark.parametrize("seed", range(6))
def test_best_repairs_a_prediction_with_few_changes(seed):
    rng, kb = np.random.default_rng(seed), load_kb(add, range(10), route="search")
    truth, scores = rng.integers(10, size=16), rng.uniform(-9, -8, (16, 10))
    scores[range(16), truth] = rng.uniform(-0.3, 0, 16)
    wrong = rng.choice(8, 2, replace=False)
    scores[wrong, truth[wrong]], scores[wrong, (truth[wrong] + 5) % 10] = -9, -0.25
    labels = kb.space(add(truth.tolist()), 16).best(scores)
    assert add(labels) == add(truth.tolist())
    assert np.count_nonzero(labels != scores.argmax(axis=1)) <= 4


def test_calls_are_spread_over_processes_when_asked():
    here, scores = os.getpid(), log_dirichlet(np.random.default_rng(0), 12, 10)
    elsewhere = load_kb(lambda z: os.getpid() != here, range(10), route="search", n_jobs=2)
    assert elsewhere.space(True, 12).log_likelihood(scores) == pytest.approx(0)
    one, two = (load_kb(sum, range(10), route="search", n_jobs=n).space(50, 12) for n in (1, 2))
    assert np.array_equal(one.marginals(scores), two.marginals(scores))


def weak_model(length):
    X, _, Z = toy(200, length, 10, 0)
    X += 0.2 * np.random.default_rng(0).normal(size=X.shape)
    torch.manual_seed(0)
    rows = X.reshape(-1, 10).astype(np.float32)
    net = mlp(10, lr=0.004, max_epochs=15).fit(rows[:24], Z.ravel()[:24])
    return X, Z, net, np.mean(net.predict(rows) != Z.ravel())


@pytest.mark.parametrize("length", [8, 16])
def test_search_improves_a_weak_model(length):
    X, Z, net, before = weak_model(length)
    fitted = quick(load_kb(add, range(10), route="search"), net).fit(X, list(map(add, Z.tolist())))
    assert np.mean(fitted.predict_concepts(X) != Z) < before / 2


@may_not_learn
@pytest.mark.parametrize("modulus", [2, 10, 2**48])
def test_a_fit_that_learns_nothing_leaves_the_weights_alone(modulus):
    X, _, net, _ = weak_model(12)
    kb = load_kb(lambda z: hashed(z) % modulus, range(10))
    fitted = quick(kb, net).fit(X, np.arange(200) % modulus)
    pairs = zip(fitted.perception_.module_.parameters(), net.module_.parameters(), strict=True)
    assert all(itertools.starmap(torch.equal, pairs))


@pytest.mark.parametrize("rule", [lambda z: add(z, base=4), order])
def test_search_alone_learns_from_flat_predictions(rule):
    X, _, Z = toy(600, 8)
    fitted = quick(load_kb(rule, range(4), route="search")).fit(X, list(map(rule, Z.tolist())))
    assert (fitted.predict_concepts(X) == Z).mean() > 0.97
    assert fitted.history_[0]["unfinished"] > fitted.history_[-1]["unfinished"]
    assert 1 <= fitted.history_[0]["effective_size"] <= 62
