"""Long tables."""

import io

import numpy as np
import pandas as pd
import pytest

import ablkit
from ablkit import AbductiveEstimator, group_rows, load_kb

TABLE = "bag,age,total,extra\nb,1,,7\na,2,5,8\nb,3,4,7\nc,4,,9\n"


def test_rows_become_examples_and_results_map_back():
    frame = pd.read_csv(io.StringIO(TABLE)).set_axis(["w", "x", "x", "z"])
    X, y = group_rows(frame, by="bag", target="total", context="extra")
    assert [bag.to_dict("list") for bag in X.instances] == [
        {"age": [1, 3]},
        {"age": [2]},
        {"age": [4]},
    ]
    assert (list(X.names), y.tolist(), X.context) == (["b", "a", "c"], [4, 5, None], [7, 8, 9])
    ages = [bag["age"].to_numpy() for bag in X.instances]
    pd.testing.assert_series_equal(X.to_rows(ages), frame["age"], check_names=False)
    assert X.to_rows(np.array([10, 20, 30]), per_example=True).tolist() == [10, 20, 10, 30]
    assert list(X[[2, 0]].to_rows([ages[2], ages[0]]).items()) == [("w", 1), ("x", 3), ("z", 4)]


def test_results_for_examples_are_not_mistaken_for_those_of_rows():
    X, _ = group_rows(pd.read_csv(io.StringIO(TABLE)), by="bag")
    assert X.to_rows(np.ones((3, 2)), per_example=True).shape == (4, 2)
    with pytest.raises(ValueError, match="per_example"):
        X.to_rows(np.ones((3, 2)))


@pytest.mark.parametrize("target", ["t", ["t"]])
def test_float32_targets_keep_their_allowance_beside_gaps(target):
    frame = pd.DataFrame({"g": [0, 1], "x": [0, 1], "t": np.float32([0.1, np.nan])})
    kb = load_kb(lambda z: z[0] / 10 if target == "t" else (z[0] / 10,), [0, 1])
    assert kb.observe(group_rows(frame, "g", target)[1], 1).spaces().count() == [1, 2]


@pytest.mark.parametrize("kind", ["int64", "Int64", "category"])
def test_one_index_picks_the_same_examples_of_all(kind):
    frame = pd.DataFrame({"bag": [3, 1, 2, 1], "size": [30, 10, 20, 11], "total": [6, 2, 4, 2]})
    X, y = ablkit.group_rows(frame.astype({"bag": kind, "total": kind}), "bag", "total")
    picks = np.array([2, 1])
    assert (list(X[picks].names), y[picks].tolist()) == ([2, 1], [4, 2])
    assert [rows["size"].tolist() for rows in X[picks].instances] == [[20], [10, 11]]


def test_several_columns():
    frame = pd.read_csv(io.StringIO(TABLE))[:3]
    X, y = group_rows(frame, by=["bag"], target=["total", "extra"], context=["extra"])
    assert (y.tolist(), X.context) == ([(4, 7), (5, 8)], [{"extra": 7}, {"extra": 8}])
    assert group_rows(frame, by="bag")[1] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "bags"}, "no column 'bags'"),
        ({"by": "total"}, "Row 0 has no value"),
        ({"by": "bag", "target": "age"}, "'b' disagree on 'age'"),
        ({"by": "bag", "target": ["total", "extra"]}, "'c' has only some"),
        ({"by": "bag", "context": ["age", "total", "extra"]}, "columns other than"),
    ],
)
def test_bad_tables_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        group_rows(pd.read_csv(io.StringIO(TABLE)), **options)


def share(z):
    return round(sum(z) / len(z), 2)


@pytest.mark.parametrize("backend", [{}, {"dtype_backend": "numpy_nullable"}])
def test_from_a_csv_file_with_text_and_gaps_to_a_saved_model(tmp_path, backend):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"bag": rng.integers(150, size=900), "age": rng.integers(18, 80, 900)})
    frame["plan"] = rng.choice(["basic", "plus", "pro", None], 900)
    truth = ((frame["plan"] == "pro") | (frame["age"] > 70)).astype(int)
    frame["share"] = truth.groupby(frame["bag"]).transform(lambda z: share(z.tolist()))
    frame.loc[frame["age"] < 25, "age"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)

    X, y = group_rows(pd.read_csv(tmp_path / "rows.csv", **backend), by="bag", target="share")
    fitted = AbductiveEstimator(kb=load_kb(share, [0, 1]), max_epochs=4, random_state=0).fit(X, y)
    assert (X.to_rows(fitted.predict_concepts(X)) == truth).mean() > 0.97
    fitted.save(tmp_path / "model")
    loaded = ablkit.load(tmp_path / "model", trusted=[share])
    assert np.array_equal(loaded.predict(X), fitted.predict(X))
    assert loaded.set_params(warm_start=True, max_epochs=1).fit(X, y).score(X, y) > 0.85


def test_the_default_model_places_a_threshold_finely_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"bag": np.arange(1500) // 3, "kind": "a", "size": rng.random(1500)})
    table.loc[::50, "size"] = np.nan
    is_large = table["size"] > table["size"].quantile(0.5 + 1 / 64)
    table["count"] = is_large.groupby(table["bag"]).transform("sum")
    X, y = group_rows(table, by="bag", target="count")
    est = AbductiveEstimator(kb=load_kb(sum, [0, 1]), max_epochs=3, random_state=0).fit(X, y)
    assert (np.ravel(est.predict_concepts(X)) == is_large).mean() > 0.995
    est.save(tmp_path / "model")
    assert (ablkit.load(tmp_path / "model").predict(X) == est.predict(X)).all()
