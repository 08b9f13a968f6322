"""Each option of a skorch net works as in skorch, or is refused by name.

With the labels themselves as targets and one batch an epoch, a fit must equal skorch's own.
"""

import pickle
import signal

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier, callbacks
from skorch.dataset import ValidSplit
from skorch.hf import AccelerateMixin
from torch import nn

import ablkit
from ablkit import AbductiveEstimator, load_kb, metrics
from ablkit.perception import OneCycle, mlp
from helpers import blobs, may_not_learn, quick, toy

pytestmark = may_not_learn

X, y, Z = toy(120)
CODES = Z[:, 0]
ROWS = blobs(CODES, 4).astype(np.float32)
WEIGHT = torch.tensor([1.0, 2, 3, 4])


def layers(n_outputs=4, ending=None, input_dim=4):
    torch.manual_seed(0)
    parts = [nn.Linear(input_dim, 8), nn.Tanh(), nn.Linear(8, n_outputs)]
    return nn.Sequential(*parts, *[ending()] if ending else [])


class TwoParts(NeuralNetClassifier):
    def initialize_module(self):
        super().initialize_module()
        self.head_ = nn.Linear(4, 4)
        return self

    def initialize_optimizer(self):
        self.optimizer_ = torch.optim.SGD(self.module_.parameters(), self.lr)
        self.second_ = torch.optim.Adam(self.head_.parameters(), 0.05)
        return self

    def infer(self, x, **params):
        return self.head_(self.module_(x))


class Accumulating(NeuralNetClassifier):
    def get_loss(self, *args, **kwargs):
        return super().get_loss(*args, **kwargs) / 2

    def train_step(self, batch, **params):
        step = self.train_step_single(batch, **params)
        if len(self.history) % 2 == 0:
            self.optimizer_.step()
            self.optimizer_.zero_grad()
        return step


class Accelerated(AccelerateMixin, NeuralNetClassifier):
    pass


class Tempered(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, logits, labels):
        return nn.functional.cross_entropy(self.scale * logits, labels)


def accelerator():
    from accelerate import Accelerator
    from accelerate.utils import GradientAccumulationPlugin

    plugin = GradientAccumulationPlugin(num_steps=2, sync_with_dataloader=False)
    return Accelerator(cpu=True, gradient_accumulation_plugin=plugin)


def make(kind=NeuralNetClassifier, **params):
    usual = {"criterion": nn.CrossEntropyLoss, "lr": 0.5, "batch_size": -1, "max_epochs": 4}
    return kind(layers, **usual | {"train_split": None, "verbose": 0} | params)


def calling(*given, **params):
    return make(callbacks=list(given), **params)


OPTIONS = {
    "probabilities": lambda: make(criterion=nn.NLLLoss, module__ending=lambda: nn.Softmax(1)),
    "plain net": lambda: make(NeuralNet, criterion=nn.NLLLoss, module__ending=lambda: nn.LogSoftmax(1)),
    "weights": lambda: make(criterion__weight=WEIGHT, criterion__label_smoothing=0.1),
    "ignored label": lambda: make(criterion__ignore_index=2),
    "sum": lambda: make(criterion=nn.CrossEntropyLoss(WEIGHT, reduction="sum"), lr=0.001),
    "learned criterion": lambda: make(criterion=Tempered),
    "groups": lambda: make(optimizer__momentum=0.9, optimizer__param_groups=[("0.*", {"lr": 0.1})]),
    "l-bfgs": lambda: make(optimizer=torch.optim.LBFGS, optimizer__max_iter=3, max_epochs=1),
    "two of each": lambda: make(TwoParts),
    "accumulation": lambda: make(Accumulating),
    "accelerate": lambda: make(Accelerated, accelerator=accelerator(), callbacks__print_log__sink=print),
    "compile": lambda: make(compile=True, compile__backend="eager", criterion__weight=WEIGHT),
    "no device": lambda: make(device=None),
    "no callbacks": lambda: make(callbacks="disable"),
    "loader": lambda: make(batch_size=7, iterator_train__batch_size=-1, iterator_valid__batch_size=5),
    "nonlinearity": lambda: make(predict_nonlinearity=lambda x: (x / 3).softmax(1)),
    "scheduler": lambda: calling(callbacks.LRScheduler("StepLR", step_size=1, step_every="batch")),
    "plateau": lambda: calling(callbacks.LRScheduler("ReduceLROnPlateau", mode="max", patience=0)),
    "clipping": lambda: calling(callbacks.GradientNormClipping(0.05)),
    "freezing": lambda: calling(callbacks.Freezer("0.*"), callbacks.Unfreezer("0.bias", at=3)),
    "initializer": lambda: calling(callbacks.Initializer("2.*", fn=nn.init.zeros_)),
    "input shape": lambda: calling(callbacks.InputShapeSetter(), module__input_dim=9),
    "a class": lambda: calling(("stop", callbacks.EarlyStopping), callbacks__stop__monitor="train_loss", callbacks__stop__threshold=0.9, callbacks__stop__patience=2, callbacks__stop__load_best=True),
    "scoring": lambda: calling(callbacks.BatchScoring("accuracy", on_train=True, name="a"), callbacks.EpochScoring("neg_log_loss", on_train=True, name="b", use_caching=False)),
    "progress": lambda: calling(callbacks.ProgressBar(), verbose=1),
}  # fmt: skip


def abduced(net, codes=CODES):
    kb = load_kb(lambda z: z[0], range(codes.max() + 1))
    return AbductiveEstimator(net, kb, random_state=0).fit(ROWS[:, None], codes)


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_works_as_in_skorch(name):
    ours, theirs = abduced(OPTIONS[name]()), OPTIONS[name]().fit(ROWS, CODES)
    expected = theirs.predict_proba(ROWS)
    expected = np.exp(expected) if name == "plain net" else expected
    if name == "learned criterion":  # skorch knows no nonlinearity for it.
        expected = torch.tensor(expected).softmax(1)
    np.testing.assert_allclose(ours.predict_concept_proba(ROWS[:, None])[:, 0], expected, atol=2e-4)
    if name not in ("accelerate", "nonlinearity"):
        np.testing.assert_allclose(ours.perception_.predict_proba(ROWS), expected, atol=2e-4)
    for key in theirs.history[-1].keys() & {"train_loss", "a", "b"}:
        assert ours.perception_.history[:, key] == pytest.approx(theirs.history[:, key], rel=1e-3)


@pytest.mark.parametrize(
    "params",
    [
        {"criterion": nn.BCEWithLogitsLoss, "criterion__pos_weight": torch.tensor(3.0)},
        {"criterion": nn.BCELoss, "module__ending": nn.Sigmoid},
    ],
)
def test_a_binary_net_works_as_in_skorch(params):
    net = make(NeuralNetBinaryClassifier, module__n_outputs=1, **params)
    expected = clone(net).fit(ROWS, np.float32(CODES % 2)).predict_proba(ROWS)
    ours = abduced(net, CODES % 2).predict_concept_proba(ROWS[:, None])[:, 0]
    np.testing.assert_allclose(ours, expected, atol=1e-5)


class OwnBatches(NeuralNetClassifier):
    def get_iterator(self, *args, **kwargs):
        return super().get_iterator(*args, **kwargs)


@pytest.mark.parametrize(
    ("net", "name"),
    [
        (make(iterator_train__shuffle=False), "iterator_train__shuffle"),
        (make(iterator_train__sampler=[0]), "iterator_train__sampler"),
        (make(iterator_valid__collate_fn=list), "iterator_valid__collate_fn"),
        (make(iterator_valid=list), "iterator_valid"),
        (make(dataset__length=3), "dataset__length"),
        (make(train_split=lambda data: (data, data)), "train_split"),
        (make(OwnBatches), "get_iterator"),
        (make(NeuralNetBinaryClassifier, threshold=0.3), "threshold"),
        (make(criterion=nn.MultiMarginLoss), "MultiMarginLoss"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_by_name(net, name):
    with pytest.raises(ValueError, match=name):
        abduced(net)


@pytest.mark.parametrize("caching", [True, False])
def test_validation_is_scored_against_abduced_labels(four, caching):
    scoring = callbacks.EpochScoring("accuracy", name="mine", use_caching=caching)
    net = calling(scoring, callbacks.BatchScoring("accuracy"), train_split=ValidSplit(5))
    fitted = quick(four, net, max_epochs=40).fit(X, y)
    last, own = fitted.perception_.history[-1], fitted.history_[-1]
    assert fitted.phases_[0]["examples"] == 96
    assert last["mine"] == last["accuracy"] > 0.9 > fitted.perception_.history[0, "mine"]
    assert (last["valid_loss"], last["valid_acc"]) == pytest.approx(
        (own["valid_loss"], own["valid_acc"])
    )


def test_skorchs_own_checkpoints(four, tmp_path):
    saver = callbacks.Checkpoint(dirname=tmp_path, load_best=True, f_pickle="net.pkl")
    ending = callbacks.TrainEndCheckpoint(dirname=tmp_path)
    first = quick(four, calling(saver, ending, train_split=ValidSplit(5)), max_epochs=30).fit(X, y)
    second = quick(four, calling(callbacks.LoadInitState(saver), lr=0), max_epochs=1).fit(X, y)
    assert second.history_[0]["consistent"] == pytest.approx(metrics.consistency(first, X, y))
    assert (tmp_path / "train_end_params.pt").exists()
    with pytest.raises(ValueError, match="n_init"):
        first.set_params(n_init=2).fit(X, y)


def test_a_real_ctrl_c_in_a_callback_is_not_taken_for_its_wish_to_stop(four):
    class Pressed(callbacks.Callback):
        def on_epoch_end(self, net, **kwargs):
            signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        quick(four, calling(Pressed())).fit(X, y)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def group(estimator):
    return estimator.perception_.optimizer_.param_groups[0]


def test_settings_that_change_between_calls_are_used_or_refused(four):
    estimator = quick(four, make()).partial_fit(X, y)
    estimator.set_params(perception__lr=0.001, perception__optimizer__momentum=0.5).partial_fit(
        X, y
    )
    assert (group(estimator)["lr"], group(estimator)["momentum"]) == (0.001, 0.5)
    estimator.perception.optimizer = torch.optim.RMSprop
    estimator.set_params(perception__callbacks=[callbacks.LRScheduler("StepLR", step_size=1)])
    estimator.set_params(perception__batch_size=60, selector="psp").partial_fit(X, y)
    assert isinstance(estimator.perception_.optimizer_, torch.optim.RMSprop)
    assert group(estimator)["lr"] < 0.001
    assert [row["step"] for row in estimator.history_] == [1, 2, 6]
    assert "queries" in estimator.history_[-1]
    with pytest.raises(ValueError, match="perception__module__input_dim"):
        estimator.set_params(perception__module__input_dim=3).partial_fit(X, y)


def test_a_built_in_net_takes_a_new_rate(four):
    estimator = quick(four, mlp(4)).fit(X, y)
    assert group(estimator.set_params(perception__lr=0.1).partial_fit(X, y))["lr"] == 0.1 / 4


@pytest.mark.parametrize(
    ("params", "count"),
    [
        ({"callbacks": [callbacks.EarlyStopping()]}, 1),
        ({"callbacks": [OneCycle(0.5)]}, 1),
        ({"callbacks": [callbacks.LRScheduler("StepLR", step_size=1)]}, 0),
        ({"callbacks__schedule": None}, 0),
    ],
)
def test_a_built_in_net_keeps_its_schedule_unless_given_another(four, params, count):
    for net in (mlp(4, **params), mlp(4).set_params(**params)):
        used = quick(four, net, max_epochs=1).fit(X, y).perception_.callbacks_
        assert sum(isinstance(callback, OneCycle) for _, callback in used) == count


def test_pretrained_weights_survive_a_clone_a_search_and_a_file(four, tmp_path):
    estimator = quick(four, mlp(4, max_epochs=20).fit(ROWS, CODES), max_epochs=1)
    search = GridSearchCV(estimator, {"perception__lr": [1e-9]}, cv=2).fit(X, y)
    assert search.best_score_ > 0.95
    expected = estimator.fit(X, y).predict_concept_proba(X)
    estimator.save(tmp_path / "model")
    for other in (clone(estimator), ablkit.load(tmp_path / "model")):
        np.testing.assert_allclose(other.fit(X, y).predict_concept_proba(X), expected)


@pytest.mark.parametrize("name", ["two of each", "learned criterion", "freezing", "compile"])
def test_every_part_of_a_net_comes_back(four, tmp_path, name):
    fitted = quick(four, OPTIONS[name]()).fit(X, y)
    fitted.save(tmp_path / "model")
    loaded = ablkit.load(tmp_path / "model", trusted=True)
    for estimator in (fitted, loaded):
        estimator.partial_fit(X, y).partial_fit(X, y)
    np.testing.assert_allclose(loaded.predict_concept_proba(X), fitted.predict_concept_proba(X))


@pytest.mark.parametrize("by_position", [False, True])
def test_plain_nets_survive_pickle_and_keep_loading_files_safely(four, by_position):
    X, y, Z = toy()
    net = NeuralNetClassifier(nn.Linear(4, 4), criterion=nn.CrossEntropyLoss, verbose=0)
    net.fit(np.float32(X[:, 0]), Z[:, 0])
    fitted = quick(four, {(0, 1): net} if by_position else net).fit(X, y)
    other = pickle.loads(pickle.dumps(fitted))
    assert np.array_equal(other.predict_concept_proba(X), fitted.predict_concept_proba(X))
    given, trained = (x[0, 1] if by_position else x for x in (other.perception, other.perception_))
    assert torch.equal(given.module_.weight, net.module_.weight)
    assert given.torch_load_kwargs is trained.torch_load_kwargs is None
    assert np.array_equal(*(x.partial_fit(X, y).predict_concept_proba(X) for x in (other, fitted)))
