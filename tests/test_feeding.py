"""Weights, Datasets, validation sets and the log."""

import collections
import logging
import os

import numpy as np
import pytest
import torch
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import EarlyStopping
from skorch.helper import predefined_split
from torch.utils.data import Dataset, TensorDataset

import ablkit
from ablkit import Examples, Gaussian, load_kb
from ablkit.metrics import concept_accuracy, log_likelihood
from ablkit.perception import mlp
from helpers import blobs, may_not_learn, quick, toy

KB = load_kb(sum, range(4))


def net(**params):
    return mlp(4, module__width=24, lr=0.02, **params)


class Counted(Dataset):
    def __init__(self, rows):
        self.rows, self.reads = rows, collections.Counter()

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, i):
        self.reads[i] += 1
        return self.rows[i]


def rivals():
    """Return examples of which two thirds have the targets of reversed labels."""
    X, y, Z = toy(600)
    is_true = np.arange(600) % 3 == 0
    return X, np.where(is_true, y, 6 - y), Z, is_true


@may_not_learn
@pytest.mark.parametrize("perception", [None, LogisticRegression()])
@pytest.mark.parametrize("light", [0, 0.02])
def test_weights_decide_between_targets_that_disagree(perception, light):
    X, y, Z, is_true = rivals()
    est = quick(KB, perception)
    assert concept_accuracy(est.fit(X, y), X, Z) < 0.1
    assert concept_accuracy(est.fit(X, y, sample_weight=np.where(is_true, 1, light)), X, Z) > 0.98


def test_equal_weights_change_nothing_and_only_ratios_matter():
    X, y, _ = toy()
    weights = 1 + np.arange(300) % 4

    def fitted(sample_weight):
        return quick(KB).fit(X, y, sample_weight=sample_weight).predict_concept_proba(X)

    np.testing.assert_array_equal(fitted(None), fitted([3] * 300))
    np.testing.assert_array_equal(fitted(weights), fitted(weights / 8))


def test_an_example_is_visited_as_often_as_its_weight_says():
    X, y, _ = toy(90)
    dataset = Counted(X)
    quick(KB, max_epochs=40).fit(dataset, y, sample_weight=[0, 1, 3] * 30)
    visits = np.array([dataset.reads[i] - 1 for i in range(90)]).reshape(30, 3)
    assert not visits[:, 0].any()
    np.testing.assert_allclose(visits.mean(axis=0), [0, 20, 60], atol=2.5)


def test_a_weight_of_zero_hides_the_target_and_the_known_labels():
    X, y, Z = toy()
    y[:50], known = 99, np.full(Z.shape, None)
    known[:50] = 3 - Z[:50]
    est = quick(KB).fit(X, y, concepts=known, sample_weight=np.arange(300) >= 50)
    assert len(est.impossible_) == 0
    assert concept_accuracy(est, X, Z) > 0.98


@may_not_learn
def test_weights_reach_what_the_rules_learn():
    X, y, Z = toy(600)
    is_heavy = np.arange(600) % 3 == 0
    weights = np.where(is_heavy, 1, 0.001)
    kb = load_kb(lambda z, k: z[0] + k * z[1], range(4), unknown={"k": [1, 5]})
    est = quick(kb).fit(X, np.where(is_heavy, Z @ [1, 5], y), concepts=Z, sample_weight=weights)
    assert est.facts_ == {"k": 5}
    kb = load_kb(lambda z, rate: rate * sum(z), range(4), noise=Gaussian(), params={"rate": 1.0})
    est = quick(kb).fit(X, np.where(is_heavy, 3.0, 1.0) * y, concepts=Z, sample_weight=weights)
    assert est.kb_.params["rate"] == pytest.approx(3, abs=0.05)


@may_not_learn
@pytest.mark.parametrize("routing", [False, True])
def test_a_search_slices_the_weights(routing):
    X, y, Z, is_true = rivals()
    with config_context(enable_metadata_routing=routing):
        est = quick(KB)
        if routing:
            est.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(est, {"max_epochs": [8]}, cv=2).fit(X, y, sample_weight=1.0 * is_true)
    assert search.best_score_ > 0.95
    assert concept_accuracy(search, X, Z) > 0.98


@pytest.mark.parametrize(
    "weights", [[1, 2], [-1, 1, 1], [0, 0, 0], [1, np.nan, 1], [[1], [1], [1]]]
)
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        quick(KB).fit(*toy(3)[:2], sample_weight=weights)


@pytest.mark.parametrize("ragged", [False, True])
def test_a_dataset_is_read_once_an_epoch_and_gives_the_same_fit(ragged):
    X, y, Z = toy(length=3)
    if ragged:
        X, y = zip(
            *(
                (x[: 1 + i % 3], z[: 1 + i % 3].sum())
                for i, (x, z) in enumerate(zip(X, Z, strict=True))
            ),
            strict=True,
        )
    dataset = Counted(X)
    lazy = quick(KB).fit(dataset, y)
    assert set(dataset.reads.values()) == {5 + 1}
    np.testing.assert_array_equal(lazy.score_samples(X, y), quick(KB).fit(X, y).score_samples(X, y))


class OnlyInWorkers(Counted):
    def __init__(self, rows):
        super().__init__(rows)
        self.home = os.getpid()

    def __getitem__(self, i):
        assert os.getpid() != self.home
        return torch.tensor(self.rows[i]) + 0.05 * torch.randn(2, 4), "ignored"


def test_workers_load_and_their_augmentation_is_repeatable():
    X, y, Z = toy()
    forked = {f"iterator_{use}__multiprocessing_context": "fork" for use in ("train", "valid")}
    model = net(iterator_train__num_workers=2, iterator_valid__num_workers=1, **forked)
    est = quick(KB, model, max_epochs=3)
    first = est.fit(OnlyInWorkers(X), y).predict_concept_proba(X)
    np.testing.assert_array_equal(first, est.fit(OnlyInWorkers(X), y).predict_concept_proba(X))
    assert concept_accuracy(est, OnlyInWorkers(X), Z) > 0.95


class SignedByReader(Counted):
    def __init__(self, rows, folder):
        super().__init__(rows)
        self.folder = folder

    def __getitem__(self, i):
        (self.folder / str(os.getpid())).touch()
        return super().__getitem__(i)


@pytest.mark.parametrize(("n_init", "start"), [(1, None), (2, "fork")])
def test_persistent_workers_serve_every_epoch(tmp_path, n_init, start):
    X, y, _ = toy()
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    model = net(**{f"iterator_train__{name}": value for name, value in options.items()})
    fitted = quick(KB, model, n_init=n_init).fit(SignedByReader(X, tmp_path), y)
    expected = quick(KB, net(), n_init=n_init).fit(X, y).predict_concept_proba(X)
    np.testing.assert_array_equal(fitted.predict_concept_proba(X), expected)
    readers = {int(path.name) for path in tmp_path.iterdir()} - {os.getpid()}
    assert 2 <= len(readers) <= 1 + n_init  # One more finds the lengths.


def test_a_dataset_too_large_to_keep_gives_the_same_fit(monkeypatch):
    X, y, _ = toy()
    expected = quick(KB).fit(X, y).predict_concept_proba(X)
    monkeypatch.setattr("ablkit.training._data._KEPT_BYTES", 5000)
    np.testing.assert_array_equal(
        quick(KB).fit(Counted(X), y).predict_concept_proba(Counted(X)), expected
    )


def test_an_example_whose_length_changes_is_named():
    class Cropped(Counted):
        def __getitem__(self, i):
            return super().__getitem__(i)[: 1 if i == 7 and self.reads[i] > 1 else 2]

    X, y, _ = toy()
    with pytest.raises(ValueError, match="Example 7 has another length"):
        quick(KB).fit(Cropped(X), y)


@pytest.mark.parametrize("perception", [None, LogisticRegression()])
def test_a_validation_set_is_scored_and_nothing_is_held_out(perception):
    (X, y, _), Z = toy(), np.random.default_rng(1).integers(4, size=(50, 3))
    X_val, y_val = blobs(Z, 4, noise=0.3), Z.sum(axis=1)
    est = quick(KB, perception, early_stopping=True).fit(X, y, X_val=X_val, y_val=y_val)
    assert est.phases_[0]["examples"] == 300
    best = min(row["valid_loss"] for row in est.history_)
    assert best == pytest.approx(-log_likelihood(est, X_val, y_val), abs=0.02)


def test_a_validation_set_has_its_own_context_and_the_rules_as_learned():
    X, y, Z = toy()
    kb = load_kb(
        lambda z, c, rate: rate * sum(z) + c, range(4), noise=Gaussian(), params={"rate": 1.0}
    )
    X_val = Examples(X[:20], context=[7] * 20)
    est = quick(kb).fit(
        Examples(X, context=[1] * 300), 3.0 * y + 1, Z, X_val=X_val, y_val=3.0 * y[:20] + 7
    )
    assert est.history_[-1]["valid_loss"] < 0.1


@may_not_learn
def test_skorchs_predefined_split_is_watched_by_its_callbacks(tmp_path):
    X, y, _ = toy()
    contrary = TensorDataset(torch.tensor(X[:40]), torch.tensor(6 - y[:40]))
    model = net(train_split=predefined_split(contrary), callbacks=[EarlyStopping(patience=2)])
    est = quick(KB, model, max_epochs=30).fit(X, y)
    assert len(est.history_) < 10
    assert est.history_[-1]["valid_acc"] == est.score(X[:40], 6 - y[:40]) < 0.5
    est.save(tmp_path / "model")
    np.testing.assert_array_equal(
        ablkit.load(tmp_path / "model", trusted=True).predict(X), est.predict(X)
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X_val": np.zeros((2, 2, 4))}, "both X_val and y_val"),
        ({"X_val": np.zeros((2, 2, 4)), "y_val": [1]}, "X_val and y_val have inconsistent"),
        ({"X_val": np.zeros((2, 2, 5)), "y_val": [1, 1]}, "X_val has instances of shape"),
    ],
)
def test_a_bad_validation_set_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        quick(KB).fit(*toy()[:2], **given)


@pytest.mark.parametrize("changed", ["sample_weight", "y_val"])
def test_a_checkpoint_knows_its_weights_and_validation_set(changed, tmp_path):
    X, y, _ = toy()
    given = {"sample_weight": 1 + np.arange(300) % 2, "X_val": X[:9], "y_val": y[:9]}
    est = quick(KB, checkpoint=tmp_path / "checkpoint").fit(X, y, **given).fit(X, y, **given)
    with pytest.raises(ValueError, match="data differ"):
        est.fit(X, y, **given | {changed: given[changed][::-1]})


def test_progress_is_logged(caplog):
    with caplog.at_level(logging.INFO, "ablkit"):
        est = quick(KB).fit(*toy()[:2])
    routes, *epochs = caplog.records
    assert "length 2" in routes.getMessage()
    assert [record.history for record in epochs] == est.history_
    assert epochs[-1].getMessage().startswith("epoch 5 of 5: loss ")
