"""Prediction with the rules, against sums over every sequence."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import torch
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNetClassifier

import ablkit
from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.datasets import add
from helpers import may_not_learn, quick, toy

pytestmark = may_not_learn


def reading(kb, X, y):
    """Return an estimator whose logits are its instances."""
    layer = torch.nn.Linear(*[len(kb.labels)] * 2, bias=False)
    torch.nn.init.eye_(layer.weight)
    net = NeuralNetClassifier(layer, lr=0.0, verbose=0, train_split=None)
    return AbductiveEstimator(net, kb, max_epochs=1, random_state=0).fit(X, y)


def joint(rule, logits, *context):
    """Return {target: {sequence: probability}}."""
    proba, table = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), defaultdict(dict)
    for z in itertools.product(range(logits.shape[1]), repeat=len(logits)):
        answer = rule(list(z), *context)
        for target, chance in (answer if isinstance(answer, dict) else {answer: 1}).items():
            if target is not None:
                table[target][z] = chance * proba[range(len(z)), z].prod()
    return table


RULES = {
    "sum": sum,
    "ill-formed": lambda z: max(z) if sum(z) % 3 == 0 else None,
    "checked code": lambda z: tuple(z) if sum(z) % 3 == 0 else None,
    "weights": lambda z: {min(z): 0.3, 3 + z[0]: 0.45},
    "chain": lambda z: all(a != b for a, b in itertools.pairwise(z)),
    "context": lambda z, k: (sum(z) + k) // 2,
}


@pytest.mark.parametrize("route", ["tabulate", "auto", "compile", "factor"])
@pytest.mark.parametrize("name", RULES)
def test_all_predictions_equal_brute_force(name, route):
    if (route == "factor" and name not in ("sum", "chain")) or (route, name) == (
        "compile",
        "weights",
    ):
        pytest.skip("That route is not exact for these rules.")
    rng, rule = np.random.default_rng(0), RULES[name]
    X = [
        rng.normal(size=(rng.integers(2, 6), 3)).astype("f") * rng.choice([0.5, 2, 8])
        for _ in range(40)
    ]
    contexts = [(int(rng.integers(3)),) * (name == "context") for _ in X]
    tables = [joint(rule, x.astype(float), *c) for x, c in zip(X, contexts, strict=True)]
    totals = [{target: sum(own.values()) for target, own in table.items()} for table in tables]
    y = [list(table)[rng.integers(len(table))] for table in tables]
    X = Examples(X, context=[c[0] for c in contexts] if name == "context" else None)
    fitted = reading(load_kb(rule, range(3), route=route), X, y)
    assert fitted.predict(X).tolist() == [max(own, key=own.get) for own in totals]
    expected = np.array([[own.get(target, 0) for target in fitted.classes_] for own in totals])
    assert set(y) <= set(fitted.classes_)
    np.testing.assert_allclose(
        fitted.predict_proba(X), expected / expected.sum(1)[:, None], atol=1e-5
    )
    likelihoods = [own[target] for own, target in zip(totals, y, strict=True)]
    np.testing.assert_allclose(fitted.score_samples(X, y), np.log(likelihoods), atol=1e-4)
    for targets in (y, None):
        labels, chances = fitted.abduce(X, targets, return_proba=True)
        for i, table in enumerate(tables):
            members = defaultdict(float)
            for target in [y[i]] if targets else table:
                for z, p in table[target].items():
                    members[z] += p
            assert tuple(labels[i]) == max(members, key=members.get)
            assert chances[i] == pytest.approx(
                max(members.values()) / sum(members.values()), abs=1e-5
            )


def test_counts_over_long_bags_are_the_mode_of_their_distribution():
    X = np.random.default_rng(0).normal([1, 0], size=(30, 64, 2)).astype("f")
    fitted = reading(load_kb(sum, [0, 1]), X, [20] * 30)
    chances = [np.polynomial.polynomial.polyfromroots(-np.exp(x[:, 0] - x[:, 1])) for x in X]
    assert fitted.classes_.tolist() == list(range(65))
    assert fitted.predict(X).tolist() == np.argmax(chances, axis=1).tolist()
    np.testing.assert_allclose(
        fitted.predict_proba(X), chances / np.sum(chances, 1)[:, None], atol=1e-5
    )


@pytest.mark.parametrize("with_context", [False, True])
def test_floats_that_differ_by_rounding_are_one_target(with_context):
    X = np.random.default_rng(0).normal(size=(100, 5, 3)).astype("f")
    totals = [[sum(joint(sum, x.astype(float))[y].values()) for y in range(11)] for x in X]
    X = Examples(X, context=[0] * 100 if with_context else None)
    kb = load_kb(lambda z, _=None: sum(0.1 * x for x in z), range(3))
    fitted = reading(kb, X, np.arange(100) % 11 / 10)
    np.testing.assert_allclose(fitted.classes_, np.arange(11) / 10)
    np.testing.assert_allclose(fitted.predict_proba(X), totals, atol=1e-5)
    np.testing.assert_allclose(fitted.predict(X), np.argmax(totals, axis=1) / 10)


def test_among_many_targets_the_likeliest_sequence_is_outvoted():
    # 0 + 0 is the likeliest pair of last digits, but 0 + 1 and 1 + 0 together are likelier.
    X = np.tile(30 * np.eye(10, dtype="f")[3], (1, 12, 1))
    X[0, [5, 11]] = np.log([0.55, 0.45] + [1e-9] * 8)
    fitted = reading(load_kb(add, range(10)), X, [666660])
    assert fitted.predict(X).tolist() == [666661]
    assert not hasattr(fitted, "classes_")
    with pytest.raises(ValueError, match="score_samples"):
        fitted.predict_proba(X)


def checked(z):
    return "".join(map(str, z)) if sum(z[::2] + 3 * z[1::2]) % 10 == 0 else None


@pytest.mark.parametrize("route", ["auto", "search"])
def test_a_check_digit_corrects_a_reading(route):
    truth = [9, 7, 8, 0, 3, 0, 6, 4, 0, 6, 1, 5, 7]
    X = 12 * np.eye(10, dtype="f")[[truth]]
    X[0, 4, 8] = 13
    fitted = reading(load_kb(checked, range(10), route=route), X, [None])
    labels, chance = fitted.abduce(X, return_proba=True)
    assert fitted.predict_concepts(X)[0, 4] == 8
    assert labels.tolist() == [truth]
    assert 0.99 < chance[0] <= 1
    assert fitted.predict(X).tolist() == ["9780306406157"]


def test_an_impossible_target_has_no_labels_and_no_probability(four):
    X, y, _ = toy(50)
    fitted = quick(four).fit(X, y)
    labels, chances = fitted.abduce(X[:2], [99, y[1]], return_proba=True)
    assert labels[0].tolist() == [None, None]
    assert chances[0] == 0 < chances[1]
    assert fitted.score_samples(X[:1], [99]).tolist() == [-np.inf]


@pytest.mark.parametrize(
    ("rule", "scoring"),
    [(lambda z: max(z) == 3, "roc_auc"), (max, "roc_auc_ovr"), (max, "neg_log_loss")],
)
def test_probability_scorers_work_in_a_search(rule, scoring, tmp_path):
    X, _, Z = toy(400)
    y, estimator = np.array(list(map(rule, Z.tolist()))), quick(load_kb(rule, range(4)))
    assert not is_classifier(estimator)
    search = GridSearchCV(
        estimator, {"max_epochs": [8]}, scoring=scoring, cv=2, error_score="raise"
    )
    assert search.fit(X, y).best_score_ > (0.97 if scoring.startswith("roc") else -0.2)
    search.best_estimator_.save(tmp_path / "model")
    loaded = ablkit.load(tmp_path / "model", trusted=[rule])
    assert np.array_equal(loaded.predict_proba(X), search.predict_proba(X))
