import itertools

import numpy as np
import pytest
import torch

from ablkit import Batch, Selector, Task, load_kb
from ablkit.datasets import add
from ablkit.extension import registry
from ablkit.perception import mlp
from ablkit.testing import check_selector
from ablkit_selectors import (
    A3BL,
    PSP,
    AverageConfidence,
    Confidence,
    CostFunction,
    FewestRevisions,
    Queries,
    Reflection,
    Rejection,
    Verification,
    top_masks,
)
from helpers import may_not_learn, quick, toy

QUERYING = ["psp", "reflection", "racos", "sracos", "ssracos", "poss", "ponss"]


@pytest.mark.parametrize("name", sorted(registry().entries["selector"]))
def test_conformance(name):
    check_selector(registry().find("selector", name)())


def test_the_conformance_check_can_fail():
    with pytest.raises(AssertionError, match="in no candidate"):
        check_selector(Credulous())


class Credulous(Selector):
    def select(self, batch):
        return np.exp(batch.log_proba)


class Example:
    """One sum of four labels, with its candidates listed by brute force."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.kb, self.proba = load_kb(sum, range(4)), self.rng.dirichlet(np.ones(4), 4)
        self.observed = self.kb.observe([target := int(self.rng.integers(13))], 4)
        self.candidates = np.array(
            [z for z in itertools.product(range(4), repeat=4) if sum(z) == target]
        )
        self.chances = self.proba[range(4), self.candidates]
        self.revisions = (self.candidates != self.proba.argmax(axis=1)).sum(axis=1)
        self.batch = Batch(
            np.log(self.proba), self.observed, None, np.zeros(1, int), self.rng, None, progress=0.0
        )

    def assert_selects(self, selector, weights):
        selector.start(Task(self.kb, self.observed, None, None, None), self.rng)
        expected = np.einsum("c,cij->ij", np.asarray(weights, float), np.eye(4)[self.candidates])
        np.testing.assert_allclose(selector.select(self.batch), expected, atol=1e-12)


def only_best(values, among=True):
    values = np.where(among, values, -np.inf)
    return (values == values.max()) & np.isfinite(values)


@pytest.mark.parametrize("seed", range(15))
def test_selectors_equal_their_definitions(seed):
    case = Example(seed)
    product, total, extra = (
        case.chances.prod(axis=1),
        case.chances.sum(axis=1),
        case.revisions - case.revisions.min(),
    )
    case.assert_selects(Confidence(), only_best(product))
    case.assert_selects(Confidence(max_revisions=0.25), only_best(product, case.revisions <= 1))
    case.assert_selects(AverageConfidence(slack=1), only_best(total, extra <= 1))
    case.assert_selects(
        FewestRevisions(max_revisions=2), only_best(product, (extra == 0) & (case.revisions <= 2))
    )
    cost = 0.7 * (1 - total / 4) + 0.3 * case.revisions / 4
    case.assert_selects(Rejection(alpha=0.3, threshold=0.5), only_best(-cost, cost <= 0.5))
    case.assert_selects(
        CostFunction(lambda z, proba, y: add([0] * 4 + z), top_k=99), np.arange(len(product)) == 0
    )
    kept = product * (product >= np.sort(product)[-2:][0])
    case.assert_selects(Verification(top_k=2), kept / kept.sum())
    weights = np.exp(total / 0.2) * (extra <= 1)
    weights /= weights.sum()
    case.assert_selects(A3BL(top_k=3, slack=1), weights * (weights >= np.sort(weights)[-3:][0]))
    case.assert_selects(PSP(n_queries=15, pretrain_steps=0), only_best(product))


@pytest.mark.parametrize("seed", range(100))
def test_top_masks_equal_exhaustive_sorting(seed):
    rng = np.random.default_rng(seed)
    p = rng.choice([0, 0.5, 1, 0.2, 0.8, rng.random(), rng.random()], size=rng.integers(8))
    k = int(rng.integers(2 ** len(p) + 3))
    everything = np.array(list(itertools.product([False, True], repeat=len(p))), bool).reshape(
        2 ** len(p), len(p)
    )
    masks = top_masks(p, k)
    assert masks.dtype == bool
    assert len(set(map(tuple, masks))) == len(masks) == min(k, len(everything))
    expected = np.sort(np.where(everything, p, 1 - p).prod(axis=1))[::-1][:k]
    np.testing.assert_allclose(np.where(masks, p, 1 - p).prod(axis=1), expected, rtol=1e-9)


def test_top_masks_of_the_paper_and_beyond_underflow():
    assert top_masks([0.1, 0.2, 0.6], 3).tolist() == [
        [False, False, True],
        [False, False, False],
        [False, True, True],
    ]
    p = np.random.default_rng(0).random(5000)
    scores = np.log(np.where(top_masks(p, 200), p, 1 - p)).sum(axis=1)
    assert (np.diff(scores) <= 1e-9).all()
    assert len(set(scores)) == 200


@may_not_learn
@pytest.mark.parametrize("route", ["auto", "search"])
@pytest.mark.parametrize("name", QUERYING)
def test_queries_are_counted_and_kept_within_the_budget(monkeypatch, name, route):
    asked, check = [], Queries.check
    monkeypatch.setattr(
        Queries,
        "check",
        lambda self, examples, masks: (
            asked.extend((self, e) for e, m in zip(examples, masks, strict=True) if m.any())
            or check(self, examples, masks)
        ),
    )
    X, y, _ = toy(30, 5)
    fitted = quick(load_kb(sum, range(4), route=route), selector=name, max_epochs=2).fit(X, y)
    assert (
        0
        < len(asked)
        == fitted.selector_.n_queries_
        == sum(row["queries"] for row in fitted.history_)
    )
    assert max(map(asked.count, set(asked))) <= fitted.selector_.n_queries


class Fixed(torch.nn.Module):
    """A sequence network whose chances of being wrong are known."""

    chances = torch.tensor([0.1, 0.25, 0.6, 0.45])

    def __init__(self, n_labels):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(4))

    def forward(self, proba):
        return (self.chances.logit() + self.shift).expand(len(proba), 4)


def best_answer(case, masks):
    """The likeliest candidate that changes the prediction only within one of the masks."""
    changes = case.candidates != case.proba.argmax(axis=1)
    reached = [any((change <= mask).all() for mask in [[False] * 4, *masks]) for change in changes]
    return only_best(case.chances.prod(axis=1), reached)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(("kind", "count"), [(PSP, 5), (Reflection, 1)])
def test_psp_asks_the_likeliest_masks_and_learns_the_winner(seed, kind, count):
    case, selector = Example(seed), kind(network=Fixed, pretrain_steps=0)
    masks = list(itertools.product([False, True], repeat=4))[1:]
    masks.sort(key=lambda mask: -np.where(mask, Fixed.chances, 1 - Fixed.chances).prod())
    chosen = best_answer(case, masks[:count])
    case.assert_selects(selector, chosen)
    assert selector.n_queries_ == (count if case.revisions.min() else 0)
    if chosen.any():
        change = case.candidates[chosen][0] != case.proba.argmax(axis=1)
        winner = min((m for m in [(False,) * 4, *masks[:count]] if (change <= m).all()), key=sum)
        assert tuple((selector.network_.shift > 0).tolist()) == winner


def test_a_baseline_trains_on_the_best_answer_to_its_own_queries(monkeypatch):
    ask, questions = Queries.ask, {name: [] for name in QUERYING[2:]}
    for (name, everything), seed in itertools.product(questions.items(), range(12)):
        case, asked = Example(seed), []
        monkeypatch.setattr(
            Queries, "ask", lambda q, e, m, asked=asked: asked.extend(m) or ask(q, e, m)
        )
        selector = registry().find("selector", name)()
        selector.start(Task(case.kb, case.observed, None, None, None), case.rng)
        labels = selector.select(case.batch)
        assert np.array_equal(
            labels, np.eye(4)[case.candidates[best_answer(case, asked)]].sum(axis=0)
        )
        everything += map(tuple, asked)
    assert len(set(map(tuple, questions.values()))) == len(questions)


@may_not_learn
@pytest.mark.parametrize(
    ("warm_up", "shares"), [(0, [0, 0, 0]), (1.5, [1, 0.5, 0]), ("auto", [1, 0, 0])]
)
def test_the_warm_up_is_the_posterior_and_all_else_is_the_selector(four, warm_up, shares):
    seen = []

    class Spy(Confidence):
        def select(self, batch):
            seen.append(len(batch.observations))
            return super().select(batch)

    X, y, _ = toy(64)
    history = quick(four, selector=Spy(), warm_up=warm_up, max_epochs=3).fit(X, y).history_
    assert [row["warm_up"] for row in history] == shares
    assert sum(seen) == 64 * (3 - sum(shares))
    if warm_up:
        assert history[0]["loss"] == quick(four, max_epochs=3).fit(X, y).history_[0]["loss"]


def test_a_query_on_an_opaque_kb_varies_only_the_masked_positions():
    calls = []
    kb = load_kb(lambda z: calls.append(z) or sum(z), range(4), route="search")
    scores = np.log(np.tile([0.7, 0.1, 0.1, 0.1], (12, 1)))
    batch = Batch(
        scores, kb.observe([5], 12), None, np.zeros(1, int), np.random.default_rng(0), None
    )
    calls.clear()
    (answer,) = Queries(batch, 1).ask([0], [np.arange(12) % 6 == 1])
    assert answer == pytest.approx(np.log(0.7**10 * 0.1**2))
    assert {i for z in calls for i in np.flatnonzero(z)} == {1, 7}


CONSTRAINED = """
:- use_module(library(clpfd)).
logic_forward(Z, Y) :- Z ins 0..9, foldl([D, A, B]>>(B #= 10 * A + D), Z, 0, Y).
"""


def query(kb, target, mask):
    scores = np.log(np.tile([0.55] + [0.05] * 9, (len(mask), 1)))
    observed = kb.observe([target], len(mask))
    batch = Batch(scores, observed, None, np.zeros(1, int), np.random.default_rng(0), None)
    return Queries(batch, 1).ask([0], [np.array(mask, bool)])[0]


def test_a_query_on_opaque_prolog_is_a_call_with_variables(rules):
    kb = rules(CONSTRAINED, range(10))
    # A million fillings are far more than a search may try.
    answer = query(kb, 9_870_654_000, [1, 1, 1, 0, 1, 1, 1, 0, 0, 0])
    assert kb.plans[10].route == "search"
    assert answer == pytest.approx(np.log(0.05**6 * 0.55**4))
    assert query(kb, 9_870_654_001, [1, 1, 1, 0, 1, 1, 1, 0, 0, 0]) == -np.inf


@pytest.mark.parametrize(
    "text",
    [
        "logic_forward(Z, Y) :- sum_list(Z, Y).",
        "logic_forward(Z, Y) :- ground(Z) -> sum_list(Z, Y) ; true.",
        "logic_forward(Z, Y) :- ground(Z) -> sum_list(Z, Y) ; logic_forward(Z, Y).",
    ],
    ids=["raises", "lies", "loops"],
)
def test_rules_that_do_not_work_backwards_still_answer_queries_rightly(rules, text):
    kb = rules(text, range(10), route="search")
    assert query(kb, 17, [0, 1, 1, 0]) == pytest.approx(np.log(0.05**2 * 0.55**2))
    assert query(kb, 19, [0, 1, 1, 0]) == -np.inf


def test_the_answer_to_the_winning_query_is_what_is_trained_on():
    kb = load_kb(lambda z: z == [9, 9] or None, range(10), route="search")
    observed, rng = kb.observe([True], 2), np.random.default_rng(0)
    scores = np.log(np.tile(np.arange(10, 0, -1) / 55, (2, 1)))
    selector = PSP(n_queries=3, pretrain_steps=0)
    selector.start(Task(kb, observed, None, None, None), rng)
    labels = selector.select(Batch(scores, observed, None, np.zeros(1, int), rng, None))
    assert np.nonzero(labels)[1].tolist() == [9, 9]


@pytest.mark.parametrize("seed", range(3))
def test_psp_improves_a_weak_model_on_opaque_rules(seed):
    # Masks that always win, such as a whole number's, must not teach it to free them.
    X, _, Z = toy(200, 8, 10, seed)
    X += 0.1 * np.random.default_rng(seed).normal(size=X.shape)
    torch.manual_seed(seed)
    net = mlp(10, lr=0.004, max_epochs=15).fit(
        X[:4].reshape(-1, 10).astype(np.float32), Z[:4].ravel()
    )
    before = np.mean(net.predict(X.reshape(-1, 10).astype(np.float32)) == Z.ravel())
    fitted = quick(load_kb(add, range(10), route="search"), net, selector=PSP(2))
    fitted.fit(X, [add(z) for z in Z.tolist()])
    assert np.mean(fitted.predict_concepts(X) != Z) < (1 - before) / 2


def test_psps_network_learns_structure_and_is_replaceable():
    kb = load_kb(lambda z: len(set(z)) == 1 or None, range(3))
    task, selector = Task(kb, kb.observe([True] * 9, 7), None, None, None), PSP()
    selector.start(task, np.random.default_rng(0))
    odd = torch.eye(3)[[1, 1, 1, 1, 2, 1, 1]] * 0.6 + 0.4 / 3
    assert selector.network_(odd[None]).argmax() == 4
    X, y, _ = toy()
    fitted = quick(
        load_kb(sum, range(4)), selector=PSP(network=lambda n: torch.nn.Linear(n, 1))
    ).fit(X, y)
    assert isinstance(fitted.selector_.network_, torch.nn.Linear)
    assert fitted.score(X, y) > 0.95
