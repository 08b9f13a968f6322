"""Instances with several named attributes."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

import ablkit
from ablkit import AbductiveEstimator, load_kb
from ablkit.metrics import concept_accuracy
from ablkit.nn import AbductiveLoss
from ablkit.perception import mlp
from ablkit.testing import check_backend
from helpers import may_not_learn, quick

# Two attributes have the same labels, and a third has labels that equal theirs.
ATTRIBUTES = {"size": [0, 1, 2], "metal": [False, True], "round": [False, True]}
COLUMNS = [slice(0, 3), slice(3, 5), slice(5, 7)]
RULES = """
tally([], 0, 0, 0).
tally([O|T], S, M, R) :-
    tally(T, S0, M0, R0), member(size-X, O), member(metal-A, O), member(round-B, O),
    bit(A, I), bit(B, J), S is S0 + X, M is M0 + I, R is R0 + I * J + J.
bit(false, 0).
bit(true, 1).
logic_forward(Scene, [S, M, R]) :- tally(Scene, S, M, R).
"""


def tally(scene):
    rounds = sum(1 + item["metal"] for item in scene if item["round"])
    return sum(item["size"] for item in scene), sum(item["metal"] for item in scene), rounds


def as_dicts(codes):
    return [{"size": s, "metal": bool(m), "round": bool(r)} for s, m, r in codes]


def scenes(count=200, seed=0):
    rng = np.random.default_rng(seed)
    codes = [rng.integers([3, 2, 2], size=(n, 3)) for n in rng.integers(1, 5, size=count)]
    X = [np.c_[np.eye(3)[c[:, 0]], c[:, 1:]] + 0.1 * rng.normal(size=(len(c), 5)) for c in codes]
    Z = [as_dicts(c.tolist()) for c in codes]
    return X, list(map(tally, Z)), Z


def brute_force(scores, target):
    """Return the best scene, the log total and the marginals."""
    totals, marginals = {}, np.zeros(scores.shape)
    for codes in itertools.product(
        itertools.product(range(3), range(2), range(2)), repeat=len(scores)
    ):
        if tally(as_dicts(codes)) == target:
            cells = np.arange(len(scores))[:, None], np.add(codes, [0, 3, 5])
            totals[codes] = math.exp(scores[cells].sum())
            marginals[cells] += totals[codes]
    total = sum(totals.values())
    return as_dicts(max(totals, key=totals.get)), math.log(total), marginals / total


def knowledge(backend, tmp_path, **options):
    if backend == "python":
        return load_kb(tally, ATTRIBUTES, **options)
    (path := tmp_path / "rules.pl").write_text(":- use_module(library(lists)).\n" + RULES)
    return load_kb(path, ATTRIBUTES, backend=backend, **options)


@pytest.mark.parametrize("route", ["compile", "tabulate"])
@pytest.mark.parametrize("backend", ["python", "prolog", "problog"])
def test_spaces_equal_brute_force(backend, route, tmp_path):
    kb = knowledge(backend, tmp_path, route=route)
    assert kb.deduce(as_dicts([(2, 1, 1), (1, 0, 1)])) == (3, 1, 3)
    scores = np.random.default_rng(0).normal(size=(2, 7))
    for target in [(2, 1, 1), (3, 1, 2), (0, 0, 0)]:
        space, (best, total, marginals) = kb.space(target, 2), brute_force(scores, target)
        assert space.best(scores) == best
        assert space.log_likelihood(scores) == pytest.approx(total)
        np.testing.assert_allclose(space.marginals(scores), marginals, atol=1e-12)


@pytest.mark.parametrize("backend", ["python", "prolog"])
def test_long_scenes_compile(backend, tmp_path):
    kb = knowledge(backend, tmp_path)
    assert kb.space((0, 0, 1), 12).count() == 12
    assert kb.plans[36].route == "compile"
    check_backend(kb, 2)


@pytest.mark.parametrize("route", ["infer", "factor", "search"])
def test_inexact_routes_give_scenes_that_entail_the_target(route):
    space = load_kb(tally, ATTRIBUTES, route=route).space((3, 1, 2), 2)
    assert tally(space.best(np.random.default_rng(0).normal(size=(2, 7)))) == (3, 1, 2)


def test_the_loss_takes_a_softmax_for_each_attribute():
    logits = torch.randn(2, 3, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    loss, y, lengths = (
        AbductiveLoss(load_kb(tally, ATTRIBUTES), "none"),
        [(2, 1, 1), (3, 1, 2)],
        [2, 3],
    )
    for row, target, length, value in zip(
        logits, y, lengths, loss(logits, y, lengths=lengths), strict=True
    ):
        scores = np.hstack([log_softmax(row[:length, part].numpy(), axis=1) for part in COLUMNS])
        assert value.item() == pytest.approx(-brute_force(scores, target)[1])
    assert torch.autograd.gradcheck(lambda x: loss(x, y, lengths=lengths), logits.requires_grad_())


@pytest.mark.parametrize(
    "perception",
    [
        None,
        LogisticRegression(),
        {"metal": LogisticRegression(), ("round", "size"): mlp(5, module__width=24, lr=0.02)},
    ],
    ids=["default", "classifier", "by name"],
)
def test_a_fit_learns_every_attribute(perception, tmp_path):
    (X, y, _), (X_test, y_test, Z) = scenes(), scenes(30, seed=1)
    kb = load_kb(tally, ATTRIBUTES)
    est = AbductiveEstimator(perception, kb, max_epochs=6, random_state=0).fit(X, y)
    assert concept_accuracy(est, X_test, Z) == 1
    assert min(row["consistent"] for row in est.history_[-3:]) > 0.98
    assert est.score(X_test, y_test) == 1
    labels, proba = est.predict_concepts(X_test), est.predict_concept_proba(X_test)
    for name, options in ATTRIBUTES.items():
        assert [row.tolist() for row in labels[name]] == [[item[name] for item in z] for z in Z]
        assert labels[name][0].dtype == np.array(options).dtype
        assert proba[name][0].shape == (len(Z[0]), len(options))
        np.testing.assert_allclose(proba[name][0].sum(axis=1), 1)
    assert concept_accuracy(est, X_test, est.abduce(X_test, y_test)) == 1
    assert est.explain(X_test[:1], y_test[:1])[0].abduced == Z[0]
    assert est.abduce(X_test[:1], [(99, 0, 0)])["metal"].tolist() == [[None] * len(Z[0])]
    est.save(tmp_path / "model")
    loaded = ablkit.load(tmp_path / "model", trusted=[tally])
    np.testing.assert_allclose(
        loaded.score_samples(X_test, y_test), est.score_samples(X_test, y_test)
    )


def test_the_net_has_an_output_for_each_label_and_gives_the_same_probabilities():
    X, y, _ = scenes()
    est = quick(load_kb(tally, ATTRIBUTES)).fit(X, y)
    expected = np.hstack([rows[0] for rows in est.predict_concept_proba(X).values()])
    np.testing.assert_allclose(est.perception_.predict_proba(X[0].astype("f")), expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"12 outputs, but it needs 7.*each attribute"):
        quick(est.kb, mlp(12)).fit(X, y)


def test_one_instance_may_hold_several_objects():
    X, y, Z = zip(
        *[row for row in zip(*scenes(1200), strict=True) if len(row[0]) == 2], strict=True
    )
    rows = np.reshape(X, (-1, 10))
    est = AbductiveEstimator(kb=load_kb(tally, ATTRIBUTES), n_concepts=2, random_state=0)
    assert (
        concept_accuracy(est.fit(rows, y, concepts=Z[:20] + (None,) * (len(y) - 20)), rows, Z)
        > 0.95
    )


def same_sizes(scene):
    return sum(a["size"] == b["size"] for a, b in itertools.combinations(scene, 2)), *tally(scene)[
        1:
    ]


@pytest.mark.parametrize("form", ["dicts", "frame", "concepts"])
def test_known_labels_name_what_the_rules_cannot(form):
    X, _, Z = scenes(400)
    known, instances = [{"size": size} for size in range(3)], np.eye(5)[:3]
    if form == "concepts":
        rows = [[{"size": item["size"]} for item in z] for z in Z[:6]]
        labels = {"concepts": rows + [None] * 394}
    else:
        labels = {"labelled": (instances, known if form == "dicts" else pd.DataFrame(known))}
    est = quick(load_kb(same_sizes, ATTRIBUTES), max_epochs=12)
    assert concept_accuracy(est.fit(X, list(map(same_sizes, Z)), **labels), X, Z) > 0.99


@may_not_learn
@pytest.mark.parametrize(
    "params", [{"selector": "a3bl"}, {"selector": "psp"}, {"tau": 2}, {"early_stopping": True}]
)
def test_selectors_and_curricula_take_attributes(params):
    X, y, Z = scenes(100)
    assert concept_accuracy(quick(load_kb(tally, ATTRIBUTES), **params).fit(X, y), X, Z) > 0.9


def test_mistakes_are_named():
    X, y, Z = scenes(3)
    kb = load_kb(tally, ATTRIBUTES)
    with pytest.raises(ValueError, match="'size': 3"):
        load_kb(tally, {"size": 3})
    with pytest.raises(ValueError, match="must have the attributes"):
        kb.deduce([{"size": 1}])
    with pytest.raises(ValueError, match="names 'colour'"):
        quick(kb).fit(X, y, concepts=[[item | {"colour": 1} for item in z] for z in Z])
    with pytest.raises(ValueError, match=r"concepts\['metal'\]\[0\]\[0\] is 2"):
        quick(kb).fit(X, y, concepts=[[{"metal": 2} for _ in z] for z in Z])
    with pytest.raises(ValueError, match="must name each of"):
        quick(kb, {"size": None}).fit(X, y)
