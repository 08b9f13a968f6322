import itertools
import warnings

import numpy as np
import pytest

import ablkit
from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.estimator import find_shortcuts, shortcut_warning
from ablkit.estimator._groups import parts_of_labels
from ablkit.exceptions import AbductionWarning
from ablkit.metrics import concept_accuracy
from ablkit.perception import mlp
from helpers import blobs, may_not_learn, quick, toy
from random_tasks import random_task

PAIRS = np.array([(0, 6), (2, 8), (4, 6), (4, 8), (1, 5), (3, 7), (1, 9), (3, 9)])


def answers(picks, truth):
    known = np.full(truth.shape, None)
    for pick in picks:
        known[pick] = truth[pick]
    return known


@pytest.mark.parametrize(("route", "seeds"), [("auto", range(200)), ("search", range(200, 230))])
def test_shortcuts_equal_brute_force(route, seeds):
    counts = []
    for seed in seeds:
        task = random_task(seed)
        maps = task.maps()
        found = find_shortcuts(task.kb(route=route), task.rows, separate=task.separate)
        assert (found["maps"], found["exact"]) == (len(maps), True), seed
        moves = {(a, b) for to in maps for (_, a), b in to.items() if a != b}
        assert set().union(*found["ambiguous"]) == set().union(*moves), seed
        silent = set()
        for to, head in itertools.product(maps, range(4 * task.separate)):
            own = {a: b for (h, a), b in to.items() if h == head}
            if len(set(own.values())) == 1 and list(own) != list(own.values()):
                silent.add(head)
        assert found["unrevealed"] == sorted(silent), seed
        counts.append(len(maps))
    assert 0.2 < np.mean(np.array(counts) == 1) < 0.8


def test_a_fit_finds_merged_labels_and_the_suggestions_settle_them(sum_kb, tmp_path):
    Z = PAIRS[np.random.default_rng(0).integers(8, size=2000)]
    X, y = blobs(Z, 10), Z.sum(axis=1)
    estimator = AbductiveEstimator(mlp(10), sum_kb, max_epochs=6, random_state=0)
    with pytest.warns(AbductionWarning) as caught:
        estimator.fit(X, y)
    assert ": 36 label maps keep every target" in str(caught[0].message)
    estimator.save(tmp_path / "model")
    loaded = ablkit.load(tmp_path / "model")
    assert loaded.shortcuts_ == estimator.shortcuts_ == find_shortcuts(sum_kb, PAIRS)
    picks = loaded.suggest_labels(X)
    assert sorted(Z[pick] for pick in picks) == list(range(10))
    estimator.fit(X, y, concepts=answers(picks, Z))
    assert estimator.shortcuts_ == {"maps": 1, "exact": True, "ambiguous": [], "unrevealed": []}
    assert concept_accuracy(estimator, X, Z) > 0.98


def test_one_label_does_not_settle_a_rule_of_sameness():
    X, _, Z = toy(900, 3, 4)
    y = [len(set(z)) for z in Z.tolist()]
    estimator = quick(load_kb(lambda z: len(set(z)), range(4)), max_epochs=12)
    with pytest.warns(AbductionWarning, match=r"\[0, 1, 2, 3\]: at least 24 label maps"):
        picks = estimator.fit(X, y).suggest_labels(X)
    with pytest.warns(AbductionWarning, match="at least 6 label maps"):
        estimator.fit(X, y, concepts=answers(picks[:1], Z))
    assert concept_accuracy(estimator.fit(X, y, concepts=answers(picks, Z)), X, Z) > 0.98


def test_a_boolean_concept_that_no_target_reveals_is_named():
    Z = np.random.default_rng(0).integers(2, size=(600, 3))
    X, y = blobs(Z, 2).reshape(600, 6), (Z[:, 0] & Z[:, 2]).astype(bool)
    estimator = quick(load_kb(lambda z: z[0] and z[2], [False, True]), mlp(6), n_concepts=3)
    with pytest.warns(AbductionWarning, match=r"never reveal the concepts \[1\]"):
        estimator.fit(X, y)
    assert estimator.shortcuts_["maps"] == 4
    picks = estimator.suggest_labels(X)
    assert {position for _, position in picks} == {1}
    assert {Z[pick] for pick in picks} == {0, 1}
    estimator.fit(X, y, concepts=answers(picks, Z.astype(bool)))
    assert estimator.shortcuts_["unrevealed"] == []


@may_not_learn
def test_each_model_has_a_map_of_its_own():
    X, sums, _ = toy(600, 2, 3)
    kb = load_kb(lambda z: (z[0] + z[1]) % 3, range(3))
    assert quick(kb).fit(X, sums % 3).ambiguous_labels_ == []
    assert quick(kb, {0: mlp(3), 1: mlp(3)}).fit(X, sums % 3).shortcuts_["maps"] == 3


@may_not_learn
@pytest.mark.parametrize("route", ["auto", "search"])
def test_each_attribute_has_a_map_of_its_own(route):
    rng = np.random.default_rng(0)
    scenes = [rng.integers([3, 2, 2], size=(n, 3)) for n in rng.integers(1, 4, size=300)]
    X = [np.hstack([blobs(scene[:, i], 3) for i in range(3)]) for scene in scenes]
    y = [(len(set(scene[:, 0])), scene[:, 1].sum()) for scene in scenes]
    kb = load_kb(
        lambda z: (len({item["colour"] for item in z}), sum(item["big"] for item in z)),
        {"colour": list("rgb"), "big": [0, 1], "shiny": [0, 1]},
        route=route,
    )
    rows = [
        [{"colour": "rgb"[c], "big": b, "shiny": s} for c, b, s in scene.tolist()]
        for scene in scenes
    ]
    expected = {"ambiguous": [["r", "g", "b"], [0, 1]], "unrevealed": ["shiny"]}
    assert find_shortcuts(kb, rows[:60]).items() >= expected.items()
    if route == "auto":
        estimator = quick(kb, max_epochs=10).fit(X, y)
        assert estimator.shortcuts_.items() >= (expected | {"maps": 24}).items()
        assert estimator.label_shares_.sum() == pytest.approx(3)
        known = [[None] * len(scene) for scene in scenes]
        for example, instance in estimator.suggest_labels(X):
            known[example][instance] = rows[example][instance]
        assert estimator.fit(X, y, concepts=known).ambiguous_labels_ == []


@may_not_learn
@pytest.mark.parametrize("length", [1, 3, 12])
def test_a_transcript_raises_no_alarm_although_labels_are_missing(length):
    X, _, Z = toy(200, length, 5)
    estimator = quick(load_kb(tuple, range(9))).fit(X, list(map(tuple, Z)))
    assert estimator.shortcuts_ == {"maps": 1, "exact": True, "ambiguous": [], "unrevealed": []}
    assert estimator.suggest_labels(X) == []


@may_not_learn
def test_a_sample_of_many_labels_raises_no_alarm():
    Z = np.random.default_rng(0).integers(300, size=(600, 2))
    kb = load_kb(sum, range(300))
    assert quick(kb, max_epochs=1).fit(blobs(Z % 4, 4), Z.sum(axis=1)).ambiguous_labels_ == []


def test_past_its_budget_the_search_gives_a_bound_and_all_the_labels():
    rows = np.random.default_rng(0).integers(9, size=(300, 4)).tolist()
    found = find_shortcuts(load_kb(lambda z: len(set(z)), range(9)), rows)
    assert not found["exact"]
    assert 36 < found["maps"] <= 362_880
    assert found["ambiguous"] == [list(range(9))]


def test_swaps_bring_all_renamings_into_the_bound():
    observed = load_kb(lambda z: len(set(z)), range(9)).observe([1, 2, 3], 3)
    assert "at least 362,880 label maps" in shortcut_warning(observed)


def test_contexts_count():
    kb = load_kb(lambda z, wanted: z[0] == wanted, "abcd")
    rows, asked = zip(*itertools.product(["a", "b", "c", "d"], "ab"), strict=True)
    assert find_shortcuts(kb, rows, asked)["ambiguous"] == [["c", "d"]]
    X, _, Z = toy(300, 1, 4)
    with warnings.catch_warnings(action="ignore"):
        fitted = quick(kb).fit(Examples(X, context=["a", "b"] * 150), Z[:, 0] == np.arange(300) % 2)
    assert fitted.ambiguous_labels_ == [["c", "d"]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [([], "at least one"), ([[1, None]], "every label"), ([[1, 7]], "not a label")],
)
def test_bad_concepts_are_refused(four, rows, message):
    with pytest.raises(ValueError, match=message):
        find_shortcuts(four, rows)


def test_an_outlier_is_not_taken_for_a_class():
    rng = np.random.default_rng(0)
    kinds = rng.permutation(800) % 4  # The label 0 stands for two classes, the kinds 0 and 2.
    codes, views = kinds % 2, rng.normal(size=(800, 2))
    views[kinds == 2, 0] += 8
    views[np.flatnonzero(codes == 1)[:2], 1] += 300
    parts = parts_of_labels(codes, np.zeros(800, int), np.ones(800, int), [3], lambda: [views])
    assert not parts[codes == 1].any()
    assert abs(np.count_nonzero(parts) - 200) <= 4
