"""The manual's recipe gives the estimator's own probabilities, for every kind of net.

The page itself checks `lenet5`.
"""

import contextlib
import runpy

import numpy as np
import pytest
import torch
from skorch import NeuralNetClassifier

from ablkit import AbductiveEstimator, load_kb, perception
from encoders import tiny_encoder
from helpers import ROOT, may_not_learn, python

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = may_not_learn
rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("page")):
        run_page = runpy.run_path(str(ROOT / "examples" / "pages.py"))["run_page"]
        return run_page(ROOT / "docs" / "serving.md")


def check(name, inputs, expected):
    (by_onnx,) = onnxruntime.InferenceSession(f"{name}.onnx").run(None, inputs)
    by_torch = torch.export.load(f"{name}.pt2").module()(*map(torch.tensor, inputs.values()))
    for served in (by_onnx, by_torch.detach().numpy()):
        np.testing.assert_allclose(served.ravel(), expected.ravel(), atol=1e-4)


def own_net():
    return NeuralNetClassifier(
        torch.nn.Sequential(torch.nn.Linear(5, 3), torch.nn.Softmax(1)), lr=1e-5, verbose=0
    )


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: perception.convnet(3, module__width=4), (12, 12, 3)),
        (lambda: perception.resnet18(3), (8, 8)),
        (lambda: None, (5,)),
        (own_net, (5,)),
    ],
    ids=["convnet", "resnet18", "default", "own"],
)
def test_each_net(recipe, tmp_path, make, shape):
    X = rng.integers(256, size=(8, 2, *shape)).astype(np.uint8)
    fitted = AbductiveEstimator(make(), load_kb(sum, range(3)), max_epochs=2, random_state=0)
    expected = fitted.fit(X, rng.integers(5, size=8)).predict_concept_proba(X)[:, 0]
    recipe["export_net"](fitted.perception_, X[0], tmp_path / "net")
    for count in (1, 8):
        check(tmp_path / "net", {"instances": X[:count, 0].astype(np.float32)}, expected[:count])


def test_concepts_with_attributes_are_served_with_no_ablkit(recipe, tmp_path):
    X = 100 + rng.normal(size=(20, 6)).astype(np.float32)
    kb = load_kb(lambda z: sum(item["a"] + item["b"] for item in z), {"a": [0, 1, 2], "b": [0, 1]})
    fitted = AbductiveEstimator(perception.mlp(10), kb, n_concepts=2, max_epochs=5, random_state=0)
    parts = fitted.fit(X, rng.integers(7, size=20)).predict_concept_proba(X)
    recipe["export_net"](fitted.perception_, X[:2], tmp_path / "net")
    check(tmp_path / "net", {"instances": X}, np.concatenate(list(parts.values()), axis=2))
    script = """
        import sys, torch
        sys.modules["ablkit"] = sys.modules["skorch"] = None
        assert torch.export.load(sys.argv[1]).module()(torch.zeros(3, 6)).shape == (6, 5)
    """
    python(script, tmp_path / "net.pt2")


def test_text(recipe, tmp_path):
    tiny_encoder(tmp_path)
    texts = ["Red.", "Round. Heavy red plain. Red", "", "plain heavy " * 400]
    net = perception.text_encoder(2, str(tmp_path), module__pooling="first", lr=0.05)
    fitted = AbductiveEstimator(net, load_kb(sum, [0, 1]), max_epochs=3, random_state=0)
    expected = fitted.fit(texts, [0, 1, 0, 1]).predict_concept_proba(texts)
    recipe["export_text"](fitted.perception_, tmp_path / "net")
    tokenise = recipe["tokenise_with"](tmp_path / "net")
    for text, own in zip(texts, expected, strict=True):
        check(tmp_path / "net", tokenise(text), own)
