"""The first steps' extra instances, for targets that say much about few positions."""

import numpy as np
import pytest

from ablkit import load_kb
from ablkit.datasets import add
from ablkit.perception import mlp
from ablkit.training import Data, TrainingSet, find_hints
from helpers import may_not_learn, quick, toy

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
