import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.datasets import add
from ablkit.exceptions import AbductionWarning, KnowledgeError, PluginError
from ablkit.metrics import concept_accuracy, consistency, log_likelihood
from ablkit.perception import mlp
from ablkit_selectors import A3BL
from helpers import blobs, may_not_learn, quick, toy

X, y, Z = toy()


def test_digits_are_learned_from_sums_through_prolog(named_sums, addition_kb):
    train, test = named_sums
    estimator = AbductiveEstimator(kb=addition_kb, max_epochs=6, random_state=0).fit(
        train.X, train.y
    )
    assert (estimator.predict_concepts(test.X) == test.concepts).mean() > 0.95
    assert (
        estimator.score(test.X, test.y)
        == (estimator.predict(test.X) == test.y).mean()
        == consistency(estimator, test.X, test.y)
    )
    assert addition_kb.deduce_all(estimator.abduce(test.X, test.y).tolist()) == test.y.tolist()
    proba = estimator.predict_concept_proba(test.X)
    assert proba.shape == (len(test.y), 2, 10)
    np.testing.assert_allclose(proba.sum(axis=2), 1)
    assert proba.max(axis=2).mean() > 0.9
    first, last = estimator.history_[0], estimator.history_[-1]
    assert last["loss"] < first["loss"]
    assert last["consistent"] > 0.9 > first["consistent"]
    assert last["unexplained"] == 0
    assert min(last["perception_time"], last["abduction_time"]) > 0


def test_one_seed_gives_one_result_and_leaves_global_generators_alone(four):
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, second, other = (
        quick(four, random_state=seed).fit(X, y).predict_concept_proba(X) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, second)
    assert not np.array_equal(first, other)
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])


def test_clone_pickle_and_nested_parameters(four):
    estimator = quick(four, selector=A3BL()).set_params(perception__lr=0.03, selector__top_k=3)
    fitted = clone(estimator).fit(X, y)
    assert (fitted.perception_.lr, fitted.selector_.top_k) == (0.03, 3)
    assert not estimator.perception.initialized_
    assert np.array_equal(pickle.loads(pickle.dumps(fitted)).predict(X), fitted.predict(X))
    assert "perception" in fitted._repr_html_()
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_nested_parameters_of_names_and_defaults(four):
    estimator = AbductiveEstimator(kb=four, selector="a3bl", tau=2, max_epochs=3, random_state=0)
    fitted = estimator.set_params(
        perception__lr=0.01, selector__top_k=2, curriculum__share=0.5
    ).fit(X, y)
    assert (fitted.perception_.lr, fitted.selector_.top_k, fitted.phases_[0]["steps"]) == (
        0.01,
        2,
        28,
    )


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return torch.from_numpy(X[i])


def memmap(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


@pytest.mark.parametrize(
    "form",
    [
        lambda _: X.tolist(),
        lambda _: list(X),
        lambda _: torch.from_numpy(X),
        lambda _: [list(torch.from_numpy(row)) for row in X],
        lambda _: np.asfortranarray(X),
        lambda _: pd.Series(list(X), index=np.arange(len(X))[::-1]),
        lambda _: [scipy.sparse.csr_matrix(row) for row in X],
        lambda _: [pd.DataFrame(row) for row in X],
        lambda _: Items(),
        lambda _: torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(y)),
        lambda _: Examples(Items())[np.arange(len(X))],
        memmap,
    ],
)
def test_every_form_of_X_gives_the_same_model(four, tmp_path, form):
    expected, given = quick(four).fit(X, y).predict_concept_proba(X), form(tmp_path)
    np.testing.assert_allclose(
        quick(four).fit(given, pd.Series(y)).predict_concept_proba(given), expected, atol=1e-5
    )


def test_ragged_sequences(four):
    rows = [Z.ravel()[i : i + 1 + i % 4] for i in range(400)]
    ragged, sums = [blobs(row, 4, i) for i, row in enumerate(rows)], [row.sum() for row in rows]
    estimator = quick(four).fit(ragged, sums)
    assert [row.tolist() for row in estimator.abduce(ragged[:9], sums[:9])] == [
        row.tolist() for row in rows[:9]
    ]
    assert [p.shape for p in estimator.predict_concept_proba(ragged[:2])] == [(1, 4), (2, 4)]


def test_context_reaches_the_rules_and_follows_slices():
    offsets = np.arange(len(X)) % 7
    examples = Examples(X, context=pd.DataFrame({"offset": offsets}))
    estimator = quick(load_kb(lambda z, context: sum(z) + context["offset"], range(4))).fit(
        examples, y + offsets
    )
    assert estimator.score(examples[offsets > 3], (y + offsets)[offsets > 3]) > 0.97
    with pytest.raises(KnowledgeError, match="takes a context"):
        estimator.predict(X)


@pytest.mark.parametrize(
    "spell",
    [
        lambda s: 2**63 + 1 + s,
        lambda s: 10**400 * s,
        lambda s: s / 3,
        lambda s: f"n{s}",
        lambda s: (s, [s > 2]),
        lambda s: Fraction(s, 7),
        lambda s: s or "none",
    ],
)
def test_targets_of_any_kind_stay_exact(spell):
    targets = [spell(int(s)) for s in y]
    estimator = quick(load_kb(lambda z: spell(sum(z)), range(4))).fit(X, targets)
    assert estimator.score(X, targets) == 1
    assert estimator.predict(X[:9]).tolist() == [estimator.kb.deduce(z) for z in Z[:9]]


def test_float_targets_match_within_rounding_but_integers_exactly():
    assert load_kb(lambda z: sum(z) * 100 / 3, range(4)).space(np.float32(100 / 3), 2).count() == 2
    assert load_kb(lambda z: sum(z) + 10**8, range(4)).space(float(10**8 + 1), 2).count() == 2


def test_thirty_digit_sums():
    big, _, digits = toy(60, 60)
    sums = [add(row, base=4) for row in digits.tolist()]
    assert (
        quick(load_kb(lambda z: add(z, base=4), range(4))).fit(big, sums).predict(big[:3]).tolist()
        == sums[:3]
    )


def test_partial_fit_makes_one_pass_and_warm_start_goes_on(four):
    estimator = quick(four)
    for _ in range(8):
        estimator.partial_fit(X, y)
    assert [row["epoch"] for row in estimator.history_] == list(range(1, 9))
    assert estimator.score(X, y) > 0.97
    assert (
        estimator.set_params(warm_start=True, max_epochs=1).fit(X, y).history_[8]["consistent"]
        > 0.9
    )
    assert len(estimator.set_params(warm_start=False, max_epochs=4).fit(X, y).history_) == 4


@may_not_learn
def test_early_stopping_needs_no_concept_labels(four):
    wrong = np.where(np.arange(len(y)) % 3, y, np.roll(y, 1))
    estimator = quick(
        four,
        early_stopping=True,
        n_iter_no_change=2,
        max_epochs=200,
        validation_fraction=0.3,
        label_smoothing=0,
    )
    losses = [row["valid_loss"] for row in estimator.fit(X, wrong).history_]
    assert len(losses) == np.argmin(losses) + 3 < 200


@may_not_learn
def test_restarts_keep_the_likeliest(four):
    net = mlp(4, module__width=3, module__dropout=0, lr=0.05)
    gains = [
        [
            log_likelihood(quick(four, net, n_init=n, random_state=seed).fit(X, y), X, y)
            for n in (1, 6)
        ]
        for seed in range(4)
    ]
    assert np.mean(gains, axis=0).argmax() == 1


def test_the_progress_bar(four, capsys):
    quick(four, verbose=True).fit(X, y)
    assert "100%" in capsys.readouterr().err
    quick(four).fit(X, y)
    assert capsys.readouterr() == ("", "")


def test_explanations(named_sums, addition_kb):
    train, test = named_sums
    estimator = quick(addition_kb, mlp(10)).fit(train.X, train.y)
    sure = estimator.predict_concept_proba(test.X).max(axis=2).min(axis=1).argmax()
    with_error = test.y[sure] + (1 if test.y[sure] < 18 else -1)
    right, revised, impossible = explained = estimator.explain(
        test.X[[sure] * 3], [test.y[sure], with_error, "<b>"]
    )
    assert right.perceived == right.abduced == test.concepts[sure].tolist()
    assert (right.changed, impossible.abduced) == ([], None)
    assert revised.changed
    assert addition_kb.deduce(revised.abduced) == with_error
    chances = [chance for _, chance in revised.candidates]
    assert chances == sorted(chances, reverse=True)
    assert sum(chances) <= 1 + 1e-9
    assert {rule.head for rule in right.rules} == {"addition/2", "number/3", "digit/2"}
    assert set().union(*(rule.labels for rule in right.rules)) == set(right.abduced)
    page = explained._repr_html_()
    assert page.count("<img") == 6
    assert "&lt;b&gt;" in page
    assert "revised position" in str(explained)


def test_partial_fit_learns_from_one_example_at_a_time(four):
    estimator = AbductiveEstimator(kb=four, random_state=0)
    for i in range(300):
        estimator.partial_fit(X[i : i + 1], y[i : i + 1])
    assert estimator.score(X, y) > 0.9


# Errors and warnings


def test_data_unlike_that_of_the_fit_is_refused(four):
    frame = pd.DataFrame(X.reshape(300, 8), columns=list("abcdefgh"))
    estimator = quick(four, mlp(8), n_concepts=2).fit(frame, y)
    with pytest.raises(ValueError, match="has the columns"):
        estimator.predict(frame.iloc[:, ::-1])
    for wrong in (y[:, None], y.astype(str)):
        with pytest.raises(ValueError, match="was fitted on numbers"):
            estimator.score(frame, wrong)


@pytest.mark.parametrize(
    ("params", "data", "error", "message"),
    [
        ({}, (X, y[:-1]), ValueError, "300 examples and 299 targets"),
        ({}, (X[:0], y[:0]), ValueError, "no examples"),
        (
            {},
            (np.where(np.arange(300)[:, None, None] == 41, np.nan, X), y),
            ValueError,
            "NaN or inf in example 41",
        ),
        ({}, (X, np.where(np.arange(300) == 7, np.nan, y)), ValueError, r"y\[7\] is nan"),
        ({}, (X, [{}] * 300), ValueError, r"y\[0\] is \{\}"),
        ({}, (X, y.astype(str)), ValueError, r"y\[0\] is '\d' \(str\).* they give \d \(int\)"),
        ({}, ([X[0], X[1][:0]], y[:2]), ValueError, "Example 1 is empty"),
        ({}, ([X[0], X[1][:, :3]], y[:2]), ValueError, "one shape"),
        ({}, (X, y, np.where(Z == 3, -1, Z)), ValueError, r"concepts\[\d+\]\[\d\] is -1"),
        ({}, (X, y, Z[:, :1]), ValueError, "Example 0 has 2 positions"),
        ({}, (Examples(X, context=y), y), KnowledgeError, "takes only the labels"),
        ({}, (Examples(X, groups=y), y), ValueError, "has none"),
        ({"perception": mlp(5)}, (X, y), ValueError, "5 outputs, but it needs 4"),
        (
            {"perception": mlp(4, lr=1e30, optimizer=torch.optim.SGD)},
            (X, y),
            FloatingPointError,
            "learning rate",
        ),
        ({"perception": torch.nn.Linear(4, 4)}, (X, y), TypeError, "Wrap a torch module"),
        (
            {"selector": "postrior"},
            (X, y),
            PluginError,
            "Unknown selector 'postrior'. Known: a3bl.*posterior",
        ),
        ({"curriculum": "none"}, (X, y), PluginError, "Known: attributes, cabl"),
        ({"curriculum": None, "tau": 2}, (X, y), ValueError, "no effect"),
        ({"curriculum": "length", "tau": 2}, (X, y), ValueError, "no effect"),
        ({"curriculum": "cabl-paper"}, (X, y), ValueError, "concepts=Z"),
        ({"max_epochs": 0}, (X, y), ValueError, "max_epochs"),
        ({"kb": sum}, (X, y), TypeError, "load_kb"),
    ],
)
def test_bad_input_names_its_cause(four, params, data, error, message):
    with pytest.raises(error, match=message):
        quick(four).set_params(**params).fit(*data)


@pytest.mark.parametrize(
    ("labels", "message"),
    [([], "empty"), ([1, 1], "more than once"), ({"a", "b"}, "order"), ([None], "None")],
)
def test_bad_labels(labels, message):
    with pytest.raises(ValueError, match=message):
        load_kb(sum, labels)


def test_a_few_impossible_targets_are_listed_and_left_out(four):
    targets = np.where(np.isin(np.arange(300), [5, 9, 200]), 77, y)
    with pytest.warns(AbductionWarning, match=r"3 of 300.*y\[5\] = 77"):
        estimator = quick(four).fit(X, targets)
    assert estimator.impossible_.tolist() == [5, 9, 200]
    assert estimator.history_[-1]["unexplained"] == pytest.approx(0.01)
    assert estimator.abduce(X[4:6], targets[4:6]).tolist() == [Z[4].tolist(), [None, None]]


def test_labels_that_the_rules_cannot_tell_apart_are_named_and_can_be_settled():
    many, sums, truth = toy(900, 2, 6)
    kb = load_kb(lambda z: sum(z) % 2, range(6))
    with pytest.warns(AbductionWarning) as caught:
        estimator = quick(kb, max_epochs=12).fit(many, sums % 2)
    assert "cannot tell apart the labels [0, 2, 4] or [1, 3, 5]" in str(caught[0].message)
    assert estimator.ambiguous_labels_ == [[0, 2, 4], [1, 3, 5]]
    picks = estimator.suggest_labels(many)
    assert len({truth[pick] for pick in picks}) == len(picks) == 6
    known = np.full(truth.shape, None)
    for pick in picks:
        known[pick] = truth[pick]
    assert concept_accuracy(estimator.fit(many, sums % 2, concepts=known), many, truth) > 0.9
    assert estimator.ambiguous_labels_ == []


def test_a_mirrored_order_is_found_too():
    with pytest.warns(AbductionWarning, match=r"\[0, 3\] or \[1, 2\]: at least 2 label maps"):
        quick(load_kb(lambda z: abs(z[0] - z[1]), range(4)), max_epochs=15).fit(
            X, abs(Z[:, 0] - Z[:, 1])
        )


def test_collapse_and_low_consistency_are_reported(four):
    with pytest.warns(AbductionWarning, match="collapsed"):
        quick(four).fit(np.zeros_like(X), y)
    with pytest.warns(AbductionWarning, match="of predictions entailed|collapsed"):
        quick(four).fit(X, y[::-1])


def test_columns_are_matched_by_name_in_every_example(four):
    bags = [pd.DataFrame(bag, columns=list("abcd")) for bag in X]
    estimator = quick(four).fit(bags, y)
    mixed = [bags[0], *(bag[list("dcba")] for bag in bags[1:])]
    assert np.array_equal(estimator.predict(mixed), estimator.predict(bags))
    for wrong in (mixed[1:], [bags[0], bags[1].rename(columns={"a": "e"})]):
        with pytest.raises(ValueError, match="columns"):
            estimator.predict(wrong)
    with pytest.raises(ValueError, match="labelled has the columns"):
        estimator.fit(bags, y, labelled=(mixed[1], Z[1]))


@pytest.mark.parametrize(
    "form", [pd.DataFrame, lambda x: pd.DataFrame(x).astype("Float64"), scipy.sparse.csr_array]
)
def test_a_gap_in_a_table_is_named(four, form):
    rows = X.reshape(300, 8).copy()
    rows[41, 5] = np.nan
    with pytest.raises(ValueError, match="NaN or inf in example 41"):
        quick(four, mlp(8), n_concepts=2).fit(form(rows), y)


def test_a_gap_among_labelled_instances_is_named(four):
    with pytest.raises(ValueError, match="labelled holds NaN or inf in example 1"):
        quick(four).fit(X, y, labelled=([[0, 0, 0, 1], [np.nan] * 4], [3, 0]))


def test_each_column_of_targets_keeps_its_type():
    kb = load_kb(lambda z: (2**60 + sum(z), z[0] / 3), range(4))
    targets = pd.DataFrame({"big": 2**60 + y, "third": np.float32(Z[:, 0] / 3)})
    assert quick(kb).fit(X, targets).score(X, targets) == 1


def test_examples_without_a_target_count_in_no_score(four):
    fitted, some = quick(four).fit(X, y), [None] * 8 + [y[8], (y[9] + 3) % 7]
    assert consistency(fitted, X[:10], some) == fitted.score(X[:10], some) == 0.5
    assert log_likelihood(fitted, X[:10], some) == pytest.approx(
        log_likelihood(fitted, X[8:10], some[8:])
    )
    with pytest.raises(ValueError, match="at least one"):
        consistency(fitted, X[:2], [None, None])


@may_not_learn
def test_ten_thousand_labels_take_little_memory():
    kb, codes = (
        load_kb(lambda z: z[0] // 2, range(10_000), route="tabulate"),
        np.arange(0, 10_000, 4),
    )
    rows = np.random.default_rng(0).normal(size=(len(codes), 1, 3))
    kb.observe(codes // 2, 1)
    tracemalloc.start()
    quick(kb, max_epochs=1).fit(rows, codes // 2).predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # Less than the probabilities of all the examples.


def test_warnings_point_at_the_call_of_fit():
    X, y, _ = toy()
    with pytest.warns(AbductionWarning) as seen:
        quick(load_kb(lambda z: sum(z) % 2, range(4))).fit(X, [99, *y[1:] % 2])
    assert str(seen[0].message).endswith("y[0] = 99. They are listed in impossible_.")
    assert "cannot tell apart" in str(seen[1].message)
    assert {warning.filename for warning in seen} == {__file__}
