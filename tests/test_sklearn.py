"""scikit-learn's own checks, searches, and training across processes."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import is_classifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

from ablkit import AbductiveEstimator, Examples, Gaussian, load_kb, metrics
from ablkit.perception import mlp
from ablkit_python import PythonKB
from ablkit_selectors import A3BL
from helpers import ROOT, may_not_learn, quick, toy

X, y, Z = toy()

EXEMPT = {
    "check_n_features_in": "the columns of X are positions, and their number may differ between examples",
    "check_n_features_in_after_fitting": "as for check_n_features_in",
    "check_sample_weight_equivalence_on_sparse_data": "it fits on sparse rows and predicts on dense ones, which are sequences",
    "check_estimators_partial_fit_n_features": "as for check_n_features_in",
}


@may_not_learn
# The ids are numbered, because a skorch net's repr holds a set and differs between workers.
@pytest.mark.parametrize(
    ("estimator", "check"),
    list(
        estimator_checks_generator(
            AbductiveEstimator(
                mlp(3, module__width=4), load_kb(max, range(3), noise=Gaussian(9.0)), max_epochs=1
            ),
            expected_failed_checks=EXEMPT,
            mark="xfail",
        )
    ),
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_checks_are_not_hollow_and_splits_are_not_stratified(four):
    assert len(list(estimator_checks_generator(quick(four)))) >= 40
    assert not is_classifier(quick(four))


@pytest.mark.slow
def test_a_grid_over_tau_selectors_and_rates_in_two_workers(named_sums, addition_kb):
    train, _ = named_sums
    grid = [
        {"tau": [2, 5], "selector": ["confidence", "a3bl", "psp"]},
        {"selector": [A3BL(top_k=4)], "perception__lr": [2e-3, 8e-3]},
    ]
    search = GridSearchCV(
        quick(addition_kb, mlp(10), max_epochs=12), grid, n_jobs=2, cv=2, error_score="raise"
    ).fit(train.X, train.y)
    assert search.cv_results_["mean_test_score"].min() > 0.8


@may_not_learn
@pytest.mark.slow
def test_a_search_compiles_at_most_once_in_each_worker(tmp_path):
    class Logged(PythonKB):
        def trace(self, *args):
            with (tmp_path / "traces").open("a") as file:
                print(os.getpid(), file=file)
            return super().trace(*args)

    X, y, _ = toy(60, 8)
    grid = {"selector": ["posterior", "confidence", "a3bl"]}
    estimator = quick(Logged(sum, range(4)), max_epochs=1)
    GridSearchCV(estimator, grid, n_jobs=2, cv=3, refit=False, error_score="raise").fit(X, y)
    workers = (tmp_path / "traces").read_text().split()
    assert 1 <= len(workers) == len(set(workers)) < 9  # joblib replaces workers that grow much.


@pytest.mark.slow
def test_a_dask_cluster_gives_the_local_scores(addition_kb, named_sums):
    from distributed import Client, LocalCluster

    train, _ = named_sums
    search = GridSearchCV(
        quick(addition_kb, max_epochs=8),
        {"selector": ["posterior", "a3bl"]},
        cv=2,
        refit=False,
        error_score="raise",
    )
    local = search.fit(train.X, train.y).cv_results_["mean_test_score"]
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = search.set_params(n_jobs=2).fit(train.X, train.y).cv_results_["mean_test_score"]
    assert remote.tolist() == local.tolist()


@pytest.mark.slow
def test_two_processes_train_as_well_as_one(tmp_path):
    script = ROOT / "examples/data_parallel.py"
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    outputs = [
        subprocess.run(
            [*start, script], capture_output=True, text=True, check=False, cwd=tmp_path, timeout=250
        )
        for start in ([sys.executable], launcher)
    ]
    assert [done.returncode for done in outputs] == [0, 0], outputs[1].stderr[-3000:]
    (one, alone), (two, shared) = (
        (int(done.stdout.split()[0]), float(done.stdout.split()[-1])) for done in outputs
    )
    assert (one, two) == (1, 2)
    assert shared > 0.95
    assert abs(alone - shared) < 0.015


@may_not_learn
def test_pipelines_and_other_searches_slice_examples_with_context():
    kb = load_kb(lambda z, shift: sum(z) + shift, range(4))
    shifts = np.arange(len(X)).astype(object) * 10**20
    examples, targets = Examples(X, context=shifts), y + shifts
    grid = {"label_smoothing": [0, 0.1]}
    for search in (
        RandomizedSearchCV(quick(kb), grid, n_iter=2, cv=2),
        HalvingGridSearchCV(quick(kb), grid, cv=2, factor=2, min_resources=150),
    ):
        assert search.fit(examples, targets).best_score_ > 0.9


def test_pipelines_and_scorers(four):
    pipeline = make_pipeline(FunctionTransformer(np.tanh), quick(four))
    scores = cross_validate(
        pipeline,
        X,
        y,
        cv=2,
        scoring={"consistent": metrics.consistency, "likely": metrics.log_likelihood},
    )
    assert scores["test_consistent"].min() > 0.9
    assert -0.3 < scores["test_likely"].min() < 0


def test_concepts_are_routed_to_the_scorer_and_only_on_request_to_fit(four):
    with sklearn.config_context(enable_metadata_routing=True):
        options = {
            "cv": 2,
            "scoring": metrics.concept_accuracy_scorer,
            "params": {"concepts": 3 - Z},
            "error_score": "raise",
        }
        unseen = cross_validate(quick(four).set_fit_request(concepts=False), X, y, **options)
        taught = cross_validate(
            quick(four).set_fit_request(concepts=True), X, [None] * len(X), **options
        )
    assert unseen["test_score"].max() < 0.05
    assert taught["test_score"].min() > 0.95


def test_routing_leaves_the_soft_labels_of_a_pipeline_alone(four):
    inner = make_pipeline(StandardScaler(), make_pipeline(LogisticRegression()))
    expected = quick(four, inner).fit(X, y).predict_concept_proba(X)
    with sklearn.config_context(enable_metadata_routing=True):
        outer = make_pipeline(FunctionTransformer(), quick(four, inner)).fit(X, y)
        assert outer.score(X, y) > 0.95
        assert cross_validate(quick(four), X, y, cv=2)["test_score"].min() > 0.9
    assert np.array_equal(outer[-1].predict_concept_proba(X), expected)
