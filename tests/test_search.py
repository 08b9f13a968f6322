"""Training on rules that have no diagram."""

import numpy as np
import pytest
import torch

from ablkit import Limits, load_kb
from ablkit.datasets import add
from ablkit.exceptions import AbductionWarning
from ablkit.perception import mlp
from helpers import quick, toy


@pytest.mark.parametrize("seed", range(10))
def test_repair_changes_only_what_was_wrong(seed):
    rng, kb = np.random.default_rng(seed), load_kb(add, range(10), route="search")
    truth, scores = rng.integers(10, size=32), rng.uniform(-9, -8, (32, 10))
    scores[range(32), truth] = rng.uniform(-0.3, 0, 32)
    wrong = rng.choice([0, 4, 8, 12], 3, replace=False) + rng.integers(2, size=3)
    scores[wrong, truth[wrong]] = -9
    scores[wrong, (truth[wrong] + 5) % 10] = -0.25
    labels = kb.observe([add(truth.tolist())], 32).spaces(scores, rng=rng).best(scores)
    assert add(labels.tolist()) == add(truth.tolist())
    assert np.count_nonzero(labels != scores.argmax(axis=1)) <= 6


@pytest.mark.parametrize("length", [8, 16])
def test_search_improves_a_weak_model(length):
    X, _, Z = toy(200, length, 10, 0)
    X += 0.2 * np.random.default_rng(0).normal(size=X.shape)
    torch.manual_seed(0)
    few = X.reshape(-1, 10)[:24].astype(np.float32), Z.ravel()[:24]
    net = mlp(10, max_epochs=15).fit(*few)
    before = np.mean(net.predict(X.reshape(-1, 10).astype(np.float32)) != Z.ravel())
    fitted = quick(load_kb(add, range(10), route="search"), net)
    fitted.fit(X, [add(z) for z in Z.tolist()])
    assert np.mean(fitted.predict_concepts(X) != Z) < before / 2


def test_a_fit_that_explains_nothing_says_so_and_leaves_the_weights_alone():
    X, _, Z = toy(40, 12, 10, 0)
    torch.manual_seed(0)
    net = mlp(10, max_epochs=30).fit(X.reshape(-1, 10).astype(np.float32), Z.ravel())
    kb = load_kb(add, range(10), route="search", limits=Limits(queries=8))
    fitted = quick(kb, net)
    with pytest.warns(AbductionWarning, match="100% of the examples got no labels"):
        fitted.fit(X, [add(z) for z in Z[::-1].tolist()])
    for ours, given in zip(
        fitted.perception_.module_.parameters(), net.module_.parameters(), strict=True
    ):
        assert torch.equal(ours, given)


def test_search_alone_learns_from_flat_predictions():
    X, _, Z = toy(1200, 6)
    kb = load_kb(lambda z: add(z, base=4), range(4), route="search", limits=Limits(queries=200))
    estimator = quick(kb, max_epochs=3).fit(X, kb.deduce_all(Z.tolist()))
    assert (estimator.predict_concepts(X) == Z).mean() > 0.97
    assert estimator.history_[0]["unfinished"] > estimator.history_[-1]["unfinished"]
