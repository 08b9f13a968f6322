"""The torch loss, against sums over every sequence."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch

from ablkit import Gaussian, Limits, load_kb
from ablkit.exceptions import AbductionWarning
from ablkit.extension import registry
from ablkit.nn import AbductiveLoss
from ablkit.solvers.compile import _solver
from helpers import toy


def brute_force(weight, logits, y, lengths):
    losses = []
    for own, target, length in zip(logits, y, lengths, strict=True):
        proba = own[:length].softmax(dim=1)
        sequences = itertools.product(range(own.shape[1]), repeat=length)
        losses.append(
            -sum(weight(z, target) * proba[range(length), z].prod() for z in sequences).log()
        )
    return torch.stack(losses)


def logits_of(*shape):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(*shape, dtype=torch.float64, generator=generator, requires_grad=True)


def assert_equals_brute_force(kb, weight, y=(2, 3, 1), lengths=(3, 2, 1)):
    logits, loss = logits_of(3, 3, 3), AbductiveLoss(kb, reduction="none")
    ours, expected = loss(logits, y, lengths=lengths), brute_force(weight, logits, y, lengths)
    torch.testing.assert_close(ours, expected)
    outer = torch.tensor([1.0, -2.0, 0.5]).double()
    torch.testing.assert_close(*(torch.autograd.grad(x, logits, outer) for x in (ours, expected)))
    assert torch.autograd.gradcheck(lambda x: loss(x, y, lengths=lengths), logits)


@pytest.mark.parametrize("route", registry().entries["solver"])
def test_every_route(route):
    assert_equals_brute_force(load_kb(sum, range(3), route=route), lambda z, y: sum(z) == y)


def test_prolog(rules):
    kb = rules("logic_forward(Z, Y) :- sum_list(Z, Y).", range(3))
    assert_equals_brute_force(kb, lambda z, y: sum(z) == y)


def test_problog(rules):
    text = """0.25::slip.
    total([], 0).
    total([H|T], S) :- total(T, R), S is R + H.
    logic_forward(Z, Y) :- total(Z, Y), \\+ slip.
    logic_forward(Z, Y) :- total(Z, S), slip, Y is S + 1."""
    kb = rules(text, range(3), backend="problog")
    assert_equals_brute_force(kb, lambda z, y: {0: 0.75, 1: 0.25}.get(y - sum(z), 0))


def test_noise_and_unknown_facts():
    kb = load_kb(sum, range(3), noise=Gaussian(2.0))
    assert_equals_brute_force(kb, lambda z, y: math.exp(-((sum(z) - y) ** 2) / 8))
    kb = load_kb(lambda z, k: sum(z) + k, range(3), unknown={"k": [0, 1]})
    assert_equals_brute_force(kb, lambda z, y: (y - sum(z) in (0, 1)) / 2)


def test_tensors_context_and_reductions():
    kb, logits = load_kb(lambda z, bonus: sum(z) + bonus, range(3)), logits_of(2, 3, 3)
    expected = brute_force(lambda z, y: sum(z) == y, logits, [2, 1], [3, 2])
    arguments = torch.tensor([7, 1]), torch.tensor([5, 0]), torch.tensor([3, 2])
    torch.testing.assert_close(AbductiveLoss(kb)(logits, *arguments), expected.mean())
    torch.testing.assert_close(
        AbductiveLoss(kb, "sum")(logits, *map(list, arguments)), expected.sum()
    )
    half = AbductiveLoss(kb)(logits.bfloat16(), *arguments)
    assert half.item() == pytest.approx(expected.mean().item(), abs=0.02)


def test_what_a_data_loader_collates():
    def rule(z, context):
        return sum(z) * context["rate"], context["name"], 2 * context["byte"]

    loss, logits = AbductiveLoss(load_kb(rule, range(3)), "none"), logits_of(2, 2, 3)
    contexts = [{"rate": np.float32(0.3), "name": name, "byte": np.uint8(200)} for name in "ab"]
    y = [(np.float32(0.9), "a", 400), (np.float32(0.3), "b", 400)]
    expected = brute_force(lambda z, y: sum(z) == y, logits, [3, 1], [2, 2])
    torch.testing.assert_close(
        loss(logits, *map(torch.utils.data.default_collate, (y, contexts))), expected
    )
    with pytest.raises(ValueError, match="rows or, from a DataLoader"):
        loss(logits, torch.utils.data.default_collate([(1, 2), (0, 1)]))


def test_an_empty_batch_has_no_loss():
    assert AbductiveLoss(load_kb(sum, range(3)), "sum")(torch.zeros(0, 2, 3), [], lengths=[]) == 0


def test_padding_is_ignored_whatever_it_holds():
    logits = torch.zeros(2, 3, 3)
    logits[0, 1:] = math.nan
    loss = AbductiveLoss(load_kb(sum, range(3)), "none")(
        logits.requires_grad_(), [1, 0], lengths=[1, 3]
    )
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([math.log(3), math.log(27)])
    assert not logits.grad[0, 1:].any()


def test_each_position_is_normalised_over_its_own_labels():
    kb = load_kb(lambda z: z[0] if z[1] == "+" else -z[0], [range(3), ["+", "-"]])
    logits = torch.zeros(1, 2, 5, requires_grad=True)
    (loss := AbductiveLoss(kb)(logits, [-2])).backward()
    assert loss.item() == pytest.approx(math.log(6))
    assert logits.grad[0, 1].tolist() == pytest.approx([0, 0, 0, 0.5, -0.5])


def test_an_impossible_target_has_an_infinite_loss_and_no_gradient():
    logits = logits_of(2, 2, 3)
    with pytest.warns(AbductionWarning, match="No 2 labels entail the target 9"):
        losses = AbductiveLoss(load_kb(sum, range(3)), "none")(logits, [9, 1])
    losses.sum().backward()
    assert losses.isinf().tolist() == [True, False]
    assert logits.grad.abs().sum(dim=(1, 2)).sign().tolist() == [0, 1]


def test_each_target_is_compiled_once(monkeypatch):
    loss = AbductiveLoss(load_kb(sum, range(10), limits=Limits(nodes=150)))
    logits = logits_of(1, 6, 10)
    first = [loss(logits, [y]).item() for y in range(20, 30)]
    monkeypatch.setattr(_solver, "compile_into", lambda *_: pytest.fail("It compiled again."))
    assert [copy.deepcopy(loss)(logits, [y]).item() for y in range(20, 30)] == first


@pytest.mark.parametrize(
    ("logits", "y", "lengths", "message"),
    [
        (torch.zeros(2, 3), [1, 1], None, "shape"),
        (torch.zeros(2, 2, 4), [1, 1], None, "shape"),
        (torch.zeros(2, 2, 3), None, None, "an entry for each"),
        (torch.zeros(2, 2, 3), [1], None, "y has 1"),
        (torch.zeros(2, 2, 3), [1, 1], [1, 3], "lengths"),
        (torch.zeros(2, 2, 3), [1, math.nan], None, "NaN"),
        (torch.full((2, 2, 3), math.nan), [1, 1], None, "NaN"),
    ],
)
def test_bad_input_is_named(logits, y, lengths, message):
    with pytest.raises(ValueError, match=message):
        AbductiveLoss(load_kb(sum, range(3)))(logits, y, lengths=lengths)


@pytest.mark.parametrize("route", ["auto", "search"])
def test_a_loop_of_ones_own_learns(route):
    X, y, Z = toy(400, 5)
    torch.manual_seed(0)
    net, loss = torch.nn.Linear(4, 4), AbductiveLoss(load_kb(sum, range(4), route=route))
    optimizer, X = torch.optim.Adam(net.parameters(), 0.1), torch.tensor(X).float()
    for index in np.tile(np.arange(400), 3).reshape(-1, 20):
        optimizer.zero_grad()
        loss(net(X[index]), y[index]).backward()
        optimizer.step()
    assert (net(X).argmax(dim=2).numpy() == Z).mean() > 0.98
