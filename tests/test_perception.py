"""skorch nets as users configure them, the built-in nets, and scikit-learn classifiers."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNet, NeuralNetClassifier, callbacks
from skorch.dataset import ValidSplit
from torch import nn

from ablkit import AbductiveEstimator, load_kb, perception
from ablkit.metrics import concept_accuracy
from encoders import tiny_encoder
from helpers import blobs, may_not_learn, quick, toy

X, y, Z = toy()


def net(*ending, kind=NeuralNetClassifier, **params):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 4), *ending)
    return kind(
        module,
        **{"optimizer": torch.optim.Adam, "lr": 0.03, "batch_size": 32, "verbose": 0, **params},
    )


def test_logits_log_probabilities_and_probabilities_train_alike(four):
    fits = [
        quick(four, net(*ending)).fit(X, y.astype(np.int32))
        for ending in ([], [nn.LogSoftmax(1)], [nn.Softmax(1)])
    ]
    assert fits[0].score(X, y) > 0.97
    for other in fits[1:]:
        np.testing.assert_allclose(
            other.predict_concept_proba(X), fits[0].predict_concept_proba(X), atol=1e-3
        )


def test_one_forward_pass_a_step_on_all_the_data_and_the_users_object_is_untouched(four):
    sizes, given = [], net(max_epochs=3)
    given.module.register_forward_hook(
        lambda module, args, output: sizes.append(len(output)) if module.training else None
    )
    weights = given.module[0].weight.detach().clone()
    fitted = quick(four, given, max_epochs=None).fit(X, y)
    assert sum(sizes) == 3 * 600
    assert (
        len(sizes)
        == fitted.history_[-1]["step"]
        == sum(fitted.perception_.history[:, "train_batch_count"])
    )
    assert max(sizes) <= 32
    assert torch.equal(weights, given.module[0].weight)
    assert fitted.perception_.history[:, "train_loss"] == pytest.approx(
        [row["loss"] for row in fitted.history_], rel=1e-5
    )


def test_a_pretrained_net_is_the_start(four):
    pretrained = perception.mlp(4, max_epochs=5).fit(X[:, 0].astype(np.float32), Z[:, 0])
    assert quick(four, pretrained, max_epochs=1).fit(X, y).history_[0]["consistent"] > 0.95


def test_schedulers_clipping_scoring_and_the_log(four, capsys):
    norms = []

    class Norm(callbacks.Callback):
        def on_grad_computed(self, net, named_parameters, **kwargs):
            norms.append(float(torch.cat([p.grad.ravel() for _, p in named_parameters]).norm()))

    extras = [
        callbacks.LRScheduler("StepLR", step_size=1, gamma=0.5),
        callbacks.GradientNormClipping(0.01),
        Norm(),
        callbacks.EpochScoring("accuracy", on_train=True, name="agreement", lower_is_better=False),
    ]
    history = (
        quick(four, net(callbacks=extras, verbose=1), max_epochs=3).fit(X, y).perception_.history
    )
    assert history[:, "event_lr"] == pytest.approx([0.03, 0.015, 0.0075])
    assert max(norms) < 0.0101
    assert history[-1, "agreement"] > 0.9
    assert "train_loss" in capsys.readouterr().out


def test_a_callback_that_watches_validation_gets_a_split_and_can_stop(four):
    stopping = callbacks.EarlyStopping(patience=2, threshold=0.5, sink=lambda _: None)
    fitted = quick(four, net(callbacks=[stopping]), max_epochs=50).fit(X, y)
    assert len(fitted.history_) < 15
    assert fitted.phases_[0]["examples"] == 240
    assert quick(four, net(train_split=ValidSplit(0.5))).fit(X, y).phases_[0]["examples"] == 150


def test_other_optimizers_and_criteria(four):
    for params in (
        {"optimizer": torch.optim.LBFGS, "lr": 0.5, "batch_size": -1, "optimizer__max_iter": 5},
        {"kind": NeuralNet, "criterion": nn.KLDivLoss, "criterion__reduction": "batchmean"},
    ):
        assert quick(four, net(**params), max_epochs=10).fit(X, y).score(X, y) > 0.95


@may_not_learn
def test_a_nets_own_loss_is_kept_and_its_own_loader_refused(four):
    class Sparse(NeuralNetClassifier):
        def get_loss(self, *args, **kwargs):
            return super().get_loss(*args, **kwargs) + 0.1 * self.module_[0].weight.abs().sum()

    plain, sparse = (
        quick(four, net(nn.Softmax(1), kind=kind)).fit(X, y)
        for kind in (NeuralNetClassifier, Sparse)
    )
    assert (
        sparse.perception_.module_[0].weight.abs().sum()
        < plain.perception_.module_[0].weight.abs().sum() / 3
    )
    with pytest.raises(ValueError, match="collate_fn"):
        quick(four, net(iterator_train__collate_fn=list)).fit(X, y)
    with pytest.raises(ValueError, match="no effect"):
        quick(four, GaussianNB(), label_smoothing=0.1).fit(X, y)


def test_monitoring_does_not_change_a_run(four):
    monitor = perception.ConceptMonitor(X[:, 0], Z[:, 0], every=7)
    watched = quick(four, perception.mlp(4, callbacks=[perception.OneCycle(), monitor])).fit(X, y)
    assert np.array_equal(
        watched.predict_concept_proba(X),
        quick(four, perception.mlp(4)).fit(X, y).predict_concept_proba(X),
    )
    assert watched.perception_.callbacks_[-2][1].records_[-1]["accuracy"] > 0.95


@pytest.mark.parametrize(
    "form",
    [
        lambda x: (x * 15).astype(np.uint8),
        lambda x: x.astype(np.float64) / 16,
        lambda x: x[:, :, None] * 1000,
        lambda x: np.stack([x] * 3, axis=-1).astype(np.uint8),
        lambda x: x.reshape(len(x), 2, 64).astype(np.int64),
    ],
)
@pytest.mark.parametrize("model", [None, perception.lenet5(10)])
def test_the_built_in_nets_take_any_layout_and_little_data(sums, sum_kb, form, model):
    train, test = sums
    estimator = AbductiveEstimator(model, sum_kb, max_epochs=12, random_state=0).fit(
        form(train.X[:400]), train.y[:400]
    )
    assert concept_accuracy(estimator, form(test.X), test.concepts) > 0.88


@pytest.mark.parametrize("make", [perception.convnet, perception.resnet18, perception.lenet5])
def test_the_built_in_nets_are_ordinary_skorch_classifiers(make):
    classes = np.arange(32) % 2
    images = (
        np.random.default_rng(0).integers(100, size=(32, 24, 24, 3))
        + 120 * classes[:, None, None, None]
    ).astype(np.uint8)
    model = make(2, max_epochs=12, **({"module__stride": 4} if make is perception.resnet18 else {}))
    assert model.fit(images, classes).score(images, classes) > 0.9


def test_augmentation_only_moves_pixels():
    from ablkit.perception._modules import Augment, Jitter

    images = torch.zeros(64, 3, 20, 20)
    images[:, :, 8, 5] = torch.tensor([1.0, 2, 3])
    for layer, columns in (
        (Augment(0.1, flip=True), {3, 4, 5, 6, 7, 12, 13, 14, 15, 16}),
        (Jitter(1), {4, 5, 6}),
    ):
        moved = layer(images)
        assert torch.equal(moved.sum(dim=(2, 3)), images.sum(dim=(2, 3)))
        assert set(moved[:, 0].nonzero()[:, 2].tolist()) <= columns
        assert torch.equal(layer.eval()(images), images)


# scikit-learn classifiers


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(15),
        KNeighborsClassifier(),
        GaussianNB(),
        make_pipeline(StandardScaler(), LogisticRegression()),
        SGDClassifier("log_loss"),
    ],
)
def test_any_classifier_learns_by_fit_and_by_partial_fit(four, model):
    assert quick(four, model).fit(X, y).score(X, y) > 0.95
    assert not hasattr(model, "classes_")
    online = quick(four, model)
    for rows in np.array_split(np.argsort(y > 1, kind="stable"), 6) * 2:
        online.partial_fit(X[rows], y[rows])
    assert online.score(X, y) > 0.9


@may_not_learn
def test_classes_may_be_missing_from_a_round(four):
    rows = y <= 1
    proba = quick(four, LogisticRegression()).fit(X[rows], y[rows]).predict_concept_proba(X)
    assert proba.shape == (300, 2, 4)
    assert proba[..., 2:].max() < 1e-6
    assert (
        quick(four, LogisticRegression()).fit(X[y == 0], y[y == 0]).predict_concepts(X) == 0
    ).all()


def test_strings_as_instances(four):
    words = np.array(["nothing at all", "a single one", "just a pair", "three of them"])[Z]
    for texts in (words, words.tolist()):
        assert (
            quick(four, make_pipeline(TfidfVectorizer(), LogisticRegression()))
            .fit(texts, y)
            .score(texts, y)
            == 1
        )


def test_rows_of_a_frame_or_a_sparse_matrix_with_several_concepts(four):
    flat = X.reshape(300, 8)
    frame = pd.DataFrame(flat, columns=list("abcdefgh")).assign(note="unused")
    by_name = make_pipeline(
        make_column_transformer((StandardScaler(), list("abcdefgh"))), LogisticRegression()
    )
    for given, model in (
        (frame, by_name),
        (scipy.sparse.coo_matrix(flat), LogisticRegression()),
        (flat, None),
        (scipy.sparse.csr_array(flat), None),
    ):
        estimator = AbductiveEstimator(model, four, n_concepts=2, max_epochs=12, random_state=0)
        known = np.where(np.arange(300)[:, None] < 30, Z, None)
        assert concept_accuracy(estimator.fit(given, y, concepts=known), given, Z) > 0.95


def test_positions_with_their_own_labels_and_models():
    rng = np.random.default_rng(0)
    a, sign, b = rng.integers(4, size=400), rng.integers(2, size=400), rng.integers(4, size=400)
    kb = load_kb(
        lambda z: z[0] + z[2] if z[1] == "+" else z[0] - z[2], [range(4), ["+", "-"], range(4)]
    )
    assert kb.space(0, 3).count() == 5
    targets, truth = (
        np.where(sign, a - b, a + b),
        [[x, "+-"[s], w] for x, s, w in zip(a, sign, b, strict=True)],
    )
    shared = blobs(np.stack([a, 4 + sign, b], axis=1), 6)
    assert quick(kb).fit(shared, targets).predict_concepts(shared).tolist() == truth
    mixed = [
        [x, ["plus", "minus"][s], w]
        for x, s, w in zip(blobs(a, 4, 1), sign, blobs(b, 4, 2), strict=True)
    ]
    models = {(0, 2): perception.mlp(4), 1: make_pipeline(TfidfVectorizer(), LogisticRegression())}
    fitted = quick(kb, models, max_epochs=15).fit(mixed, targets)
    assert concept_accuracy(fitted, mixed, truth) > 0.98
    assert set(fitted.perception_) == {(0, 2), 1}
    with pytest.raises(ValueError, match="each of the positions 0 to 2 once"):
        quick(kb, {0: None, 1: None}).fit(shared, targets)


def test_one_model_that_sees_the_whole_sequence(four):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix, self.head = nn.Conv1d(4, 8, 3, padding=1), nn.Linear(12, 4)

        def forward(self, x):
            return self.head(torch.cat([x, self.mix(x.mT).mT], dim=2))

    model = NeuralNetClassifier(
        Reader, optimizer=torch.optim.Adam, lr=0.05, batch_size=32, verbose=0
    )
    assert quick(four, model, n_concepts=2, max_epochs=20).fit(X, y).score(X, y) > 0.9


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_hugging_face_encoder(tmp_path, fine_tune):
    start, words = tiny_encoder(tmp_path)
    flags = np.random.default_rng(0).integers(2, size=(200, 3))
    texts = [
        " ".join(f"{word}." for word, on in zip(words[5:9], [*row, 1], strict=True) if on)
        for row in flags
    ]
    kb = load_kb(lambda z: z[0] + 2 * z[1] + 4 * z[2], (0, 1))
    model = perception.text_encoder(3, str(tmp_path), module__fine_tune=fine_tune, lr=0.05)
    fitted = quick(kb, model, n_concepts=3, max_epochs=10).fit(texts, flags @ [1, 2, 4])
    assert concept_accuracy(fitted, texts, flags) > 0.95
    assert fitted._fitted.learner.features(fitted._read(texts).instances(np.arange(5))).shape == (
        15,
        16,
    )
    embeddings = fitted.perception_.module_.encoder.embeddings.word_embeddings.weight
    assert torch.equal(embeddings, start.embeddings.word_embeddings.weight) != fine_tune
