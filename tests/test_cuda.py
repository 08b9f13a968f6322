"""What must hold on a GPU. Without one, these are skipped."""

import warnings

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

import ablkit
from ablkit import AbductiveEstimator, load_kb
from ablkit.nn import AbductiveLoss
from ablkit.perception import convnet, mlp
from helpers import python, quick, toy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def small(device, **params):
    return mlp(4, module__width=24, module__dropout=0.0, lr=0.02, device=device, **params)


@pytest.mark.parametrize("selector", ["posterior", "psp", "similarity"])
def test_a_net_learns(sums, sum_kb, selector):
    train, test = sums
    estimator = AbductiveEstimator(convnet(10, device="cuda"), sum_kb, selector=selector)
    estimator.set_params(random_state=0).fit(train.X, train.y)
    assert next(estimator.perception_.module_.parameters()).is_cuda
    assert estimator.score(test.X, test.y) > 0.85


def test_a_fit_has_the_losses_that_it_has_on_the_cpu(four):
    X, y, _ = toy()
    fits = [quick(four, small(device), early_stopping=True).fit(X, y) for device in ("cpu", "cuda")]
    for key in ("loss", "valid_loss"):
        on_cpu, on_gpu = ([row[key] for row in fit.history_] for fit in fits)
        assert on_gpu == pytest.approx(on_cpu, rel=0.02)


def test_the_host_does_not_wait_for_the_backward_pass(four):
    """It waits twice in a step, for the probabilities and the loss, and both come before."""
    events = []

    class Watch(Callback):
        def on_epoch_begin(self, net, **_):
            events.clear()
            torch.cuda.set_sync_debug_mode("warn")

        def on_grad_computed(self, net, *_, **__):
            events.append("backward")

        def on_epoch_end(self, net, **_):
            torch.cuda.set_sync_debug_mode("default")

    X, y, _ = toy()
    with warnings.catch_warnings():
        warnings.filterwarnings("always", "called a synchronizing")
        warnings.showwarning = lambda *_: events.append("wait")
        quick(four, small("cuda", callbacks=[Watch()])).fit(X, y)
    assert events == ["wait", "wait", "backward"] * max(1, events.count("backward"))


def test_a_fit_leaves_the_generator_as_it_was(four):
    before = torch.cuda.get_rng_state()
    quick(four, mlp(4, device="cuda")).fit(*toy()[:2])
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_a_saved_model_loads_with_and_without_a_gpu(four, tmp_path):
    X, y, _ = toy()
    estimator = quick(four, small("cuda")).fit(X, y)
    estimator.save(path := tmp_path / "model")
    loaded = ablkit.load(path)
    assert np.array_equal(loaded.predict_concept_proba(X), estimator.predict_concept_proba(X))
    assert loaded.partial_fit(X, y).score(X, y) > 0.95
    script = """
        import sys, ablkit, helpers
        X, y, _ = helpers.toy()
        print(ablkit.load(sys.argv[1]).partial_fit(X, y).score(X, y))
    """
    assert float(python(script, path, CUDA_VISIBLE_DEVICES="").stdout) > 0.95


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16])
def test_the_loss_equals_that_on_the_cpu(kind):
    loss = AbductiveLoss(load_kb(sum, range(4)))
    logits = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(0)).to(kind)
    results = []
    for device in ("cpu", "cuda"):
        x = logits.to(device, copy=True).requires_grad_()
        y, lengths = torch.tensor([[3, 7, 0], [2, 5, 1]], device=device)
        value = loss(x, y, lengths=lengths)
        value.backward()
        assert value.device == x.device
        results.append((value.detach().cpu(), x.grad.cpu()))
    torch.testing.assert_close(*results)
