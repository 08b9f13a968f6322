"""What a fit adds to the bare loop: hints, step sizes, smoothing, recalibration and naming."""

import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from ablkit import load_kb
from ablkit.datasets import add
from ablkit.exceptions import AbductionWarning, InexactWarning
from ablkit.perception import mlp
from ablkit.training import Data, TrainingSet, find_hints, survey
from ablkit.training._recipe import best_names
from helpers import blobs, may_not_learn, quick, toy

KB = load_kb(add, range(10))


def sums(count, digits):
    X, _, Z = toy(count, 2 * digits, 10)
    return X, [add(z) for z in Z.tolist()], Z


def hints_for(kb, X, y, examples):
    return find_hints(TrainingSet(kb, Data(X, None, 10), y), np.asarray(examples))


@pytest.mark.parametrize("seed", range(8))
def test_sixty_digit_sums_are_learned_from_every_start(seed):
    # Without hints, about half the starts settle on labels that are all wrong.
    X, y, Z = sums(100, 60)
    fitted = quick(KB, max_epochs=3, random_state=seed).fit(X, y)
    assert (fitted.predict_concepts(X) == Z).mean() > 0.99


def test_hints_are_the_flat_posterior_of_the_leading_digits_of_the_given_examples():
    X, y, _ = sums(40, 30)
    hints = hints_for(KB, X, y, range(20))
    assert np.isin(hints.instances.positions, (0, 30)).mean() > 0.6
    for instance, position, label in zip(*hints.instances, hints.labels.toarray(), strict=True):
        (example,) = np.flatnonzero((X[:, position] == instance).all(axis=1))
        assert example < 20
        expected = KB.space(y[example], 60).marginals(np.zeros((60, 10)))[position]
        np.testing.assert_allclose(label, expected)


def test_there_are_none_if_every_batch_holds_enough_or_nothing_tells():
    X, y, Z = sums(200, 1)
    assert hints_for(KB, X, y, range(200)) is None
    modular = load_kb(lambda z: sum(z) % 10, range(10))
    assert hints_for(modular, X, Z.sum(axis=1) % 10, range(200)) is None


@may_not_learn
@pytest.mark.parametrize(("batch_size", "instances"), [(None, 48), (32, 24)])
def test_only_an_open_batch_size_is_rounded_up_to_two_long_examples(batch_size, instances):
    X, y, _ = sums(20, 12)
    net = mlp(10, batch_size=batch_size)
    fitted = quick(KB, net, warm_up=0, max_epochs=1).fit(X, y)
    assert set(fitted.perception_.history[0, "batches", :, "train_batch_size"]) == {instances}


def strength(rule, labels, Z):
    y = list(map(rule, Z.tolist()))
    examples = TrainingSet(load_kb(rule, labels), Data(Z[..., None], None, len(labels)), y)
    return survey(examples, np.arange(len(y))).strength


def test_strength_is_what_a_blind_model_cannot_guess():
    rng = np.random.default_rng(0)
    bits, ample = rng.integers(2, size=(400, 20)), 0.4 * 20 * np.log(2)
    assert strength(tuple, (0, 1), bits[:, :3]) == 1
    assert strength(lambda z: True, (0, 1), bits) == pytest.approx(0)
    assert strength(lambda z: sum(z) % 2, (0, 1), bits) == pytest.approx(
        np.log(2) / ample, rel=0.05
    )
    # Under flat predictions, a bag with no positive would seem to say everything.
    rare = (rng.random((400, 20)) < 0.034).astype(int)
    assert strength(max, (0, 1), rare) == pytest.approx(np.log(2) / ample, rel=0.1)


def test_weak_targets_get_smaller_steps_unless_the_user_set_them():
    X, y, _ = toy(100, 32)
    nets = mlp(4), mlp(4, lr=4e-3, batch_size=64), mlp(4).set_params(lr=4e-3, batch_size=64)
    fits = [quick(load_kb(sum, range(4)), net).partial_fit(X, y) for net in nets]
    rates = [fit.perception_.optimizer_.param_groups[0]["lr"] for fit in fits]
    steps = [fit.history_[0]["step"] for fit in fits]
    assert 2 * rates[0] < rates[1] == rates[2] == 1e-3
    assert steps[0] < steps[1] == steps[2] == 50


@may_not_learn
@pytest.mark.parametrize("smoothing", [None, 0.3])
def test_a_target_that_teaches_nothing_moves_nothing(smoothing):
    X, _, Z = toy(100)
    net = mlp(4, max_epochs=2).fit(np.float32(X[:, 0]), Z[:, 0])
    estimator = quick(load_kb(lambda z: True, range(4)), net, label_smoothing=smoothing)
    after = estimator.fit(X, [True] * 100).perception_.module_.parameters()
    assert all(map(torch.equal, net.module_.parameters(), after))


def test_smoothing_has_left_the_net_itself_by_the_end(four):
    X, y, _ = toy()
    fitted = quick(four, max_epochs=20).fit(X, y)
    own = fitted.perception_.module_(torch.tensor(X[:, 0])).softmax(dim=1).detach().numpy()
    np.testing.assert_allclose(own, fitted.predict_concept_proba(X)[:, 0], atol=1e-6)
    assert own.max(axis=1).mean() > 0.98
    assert fitted.history_[7]["loss"] > 0.5


@may_not_learn
@pytest.mark.parametrize("model", [mlp(2, module__width=24), LogisticRegression(alpha=100)])
def test_rare_positives_are_learned_from_counts_over_large_bags(model):
    Z = (np.random.default_rng(0).random((200, 64)) < 0.1).astype(int)
    X = blobs(Z, 2)
    fitted = quick(load_kb(sum, (0, 1)), model, max_epochs=6).fit(X, Z.sum(axis=1))
    assert (fitted.predict_concepts(X) == Z).mean() > 0.98


@pytest.mark.parametrize(("rule", "renamed"), [(lambda z: z[0] == z[1], True), (sum, False)])
def test_classes_are_renamed_after_known_labels_only_if_the_targets_allow(four, rule, renamed):
    X, y, Z = toy()
    learner = quick(four).fit(X, y)._fitted.learner
    examples = TrainingSet(load_kb(rule, range(4)), Data(X, None, 4), list(map(rule, Z.tolist())))
    known = examples.read_labelled(np.eye(4), [1, 2, 0, 3], None)
    learner.rename(best_names(examples, np.arange(300), learner, known))
    names = learner.predict(known.instances).argmax(axis=1).tolist()
    assert names == ([1, 2, 0, 3] if renamed else [0, 1, 2, 3])


def test_an_inexact_route_is_announced_once():
    X, y, _ = toy(40)
    estimator = quick(load_kb(sum, range(4), route="search"), max_epochs=1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        estimator.partial_fit(X, y).partial_fit(X, y)
    assert [w.category for w in caught].count(InexactWarning) == 1


def test_a_pretrained_net_is_changed_only_by_targets_that_it_can_learn_from(four):
    X, y, Z = toy()
    net = mlp(4, max_epochs=5, lr=0.01).fit(np.float32(X[:, 0]), Z[:, 0])
    with pytest.warns(AbductionWarning) as caught:
        kept = quick(four, net).fit(X, y[::-1]).perception_.module_.parameters()
    assert "keeps the weights" in str(caught[0].message)
    assert all(map(torch.equal, net.module_.parameters(), kept))
    assert quick(four, net).fit(X, y).phases_[0]["examples"] == 300
    net.initialize().module_.layers[-1].weight.data *= 0
    assert quick(four, net).fit(X, y).score(X, y) > 0.95
