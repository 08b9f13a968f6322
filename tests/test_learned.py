"""Distributions inside the rules, against sums over every draw."""

import functools
import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.special import log_softmax
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression

from ablkit import AbductiveEstimator, Gaussian, KnowledgeBase, load
from ablkit import symbolic as sym
from ablkit.exceptions import LimitError
from ablkit.knowledge import Distribution
from ablkit.nn import AbductiveLoss
from ablkit.solvers.compile import _expansion, _solver

FIXED = (0.3, 0.7)


class Automaton(KnowledgeBase):
    """Each position makes a draw, by turns from "a", "b" and a fixed coin, and moves a state."""

    def __init__(self, seed, is_learned=True, has_evidence=False, **options):
        super().__init__(range(3), **options)
        rng = np.random.default_rng(seed)
        self.moves = rng.integers(4, size=(4, 3, 3)).tolist()
        self.has_evidence = has_evidence
        self.start = {"a": (0.2, 0.5, 0.3), "b": (0.6, 0.4)}
        if is_learned:
            self.distributions = {
                "a": Distribution(("x", "y", "z"), self.start["a"]),
                "b": Distribution(("b", None), self.start["b"]),
            }

    def draws(self, length):
        priors = self.start | {name: d.probabilities for name, d in self.distributions.items()}
        names = itertools.islice(itertools.cycle(["a", "b", None]), length)
        return [(name, priors.get(name, FIXED)) for name in names]

    def runs(self, z):
        """Yield the target, the probability and the outcomes of each way to draw."""
        draws = self.draws(len(z))
        for row in itertools.product(*(range(len(prior)) for _, prior in draws)):
            state = 0
            for label, outcome in zip(z, row, strict=True):
                state = self.moves[state][label][outcome]
            if not self.has_evidence or row[0] != row[1]:
                yield state, math.prod(p[i] for (_, p), i in zip(draws, row, strict=True)), row

    def solve(self, sequences, contexts):
        answers = []
        for z in sequences:
            chances = Counter()
            for state, chance, _ in self.runs(z):
                chances[state] += chance
            answers.append({y: p / chances.total() for y, p in chances.items()})
        return answers

    def trace(self, pool, labels, context):
        draws = self.draws(len(labels))
        choices = [pool.choice(p, name if self.distributions else None) for name, p in draws]
        state = 0
        for label, choice in zip(labels, choices, strict=True):
            state = sym.lift(lambda s, x, c: self.moves[s][x][c], state, label, choice)[0]
        given = sym.not_(sym.equal(*choices[:2])) if self.has_evidence else True
        return sym.Program(((True, state),), given=given)


def posterior(kb, target, scores):
    """Return the log total and the marginals, by listing every sequence."""
    marginals = np.zeros(scores.shape)
    for z in itertools.product(range(3), repeat=len(scores)):
        (answers,) = kb.solve([z], [None])
        weight = sum(p * math.exp(kb.matcher.log_weight(y, target)) for y, p in answers.items())
        marginals[np.arange(len(z)), z] += weight * np.exp(scores[np.arange(len(z)), z].sum())
    return math.log(marginals[0].sum()), marginals / marginals[0].sum()


@pytest.fixture(params=["tabulate", "compile", "early"])
def route(request, monkeypatch):
    if request.param == "early":
        monkeypatch.setattr(_expansion, "_LATE_SUMS_FIRST", -(10**9))
    return "tabulate" if request.param == "tabulate" else "compile"


@pytest.mark.parametrize("has_evidence", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_spaces_follow_new_probabilities_without_compiling(route, seed, has_evidence, monkeypatch):
    rng, kb = np.random.default_rng(seed), Automaton(seed, True, has_evidence, route=route)
    kb.observe(range(4), 4)
    monkeypatch.setattr(_solver, "compile_into", lambda *_: pytest.fail("It compiled again."))
    monkeypatch.setattr(Automaton, "trace", lambda *_: pytest.fail("It traced again."))
    for weights in ({}, {"a": rng.random(3), "b": rng.random(2)}, {"a": [0, 1, 2]}):
        other, scores = kb.reweighed(weights), rng.normal(size=(4, 3))
        for target in range(4):
            total, marginals = posterior(other, target, scores)
            assert other.space(target, 4).log_likelihood(scores) == pytest.approx(total, abs=1e-9)
            assert other.space(target, 4).marginals(scores) == pytest.approx(marginals, abs=1e-9)


@pytest.mark.parametrize("has_evidence", [False, True])
def test_fixed_choices_are_summed_out(route, has_evidence):
    kb, scores = (
        Automaton(0, False, has_evidence, route=route),
        np.log(np.arange(1, 16)).reshape(5, 3),
    )
    total, marginals = posterior(kb, 2, scores)
    assert kb.space(2, 5).log_likelihood(scores) == pytest.approx(total, abs=1e-9)
    assert kb.space(2, 5).marginals(scores) == pytest.approx(marginals, abs=1e-9)


@pytest.mark.parametrize("has_evidence", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_expected_counts_are_the_slope_of_the_likelihood(route, seed, has_evidence):
    kb, targets = Automaton(seed, True, has_evidence, route=route), [1, 3]
    scores = np.random.default_rng(seed).normal(size=(2, 4, 3))
    counts = kb.observe(targets, 4).counts(np.concatenate(scores))
    for name, each in kb.distributions.items():
        chances = np.array(each.probabilities)
        for outcome, nudge in enumerate(1e-5 * np.eye(len(chances))):
            ends = [kb.reweighed({name: chances * np.exp(side * nudge)}) for side in (1, -1)]
            up, down = (
                sum(posterior(end, *pair)[0] for pair in zip(targets, scores, strict=True))
                for end in ends
            )
            slope = counts[name][outcome] - chances[outcome] * counts[name].sum()
            assert slope == pytest.approx((up - down) / 2e-5, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_sequences_are_ranked_by_all_their_paths(route, seed):
    kb, scores = Automaton(seed, route=route), 2 * np.random.default_rng(seed).normal(size=(4, 3))
    sequences = list(map(list, itertools.product(range(3), repeat=4)))
    weights = [answers.get(1, 0) for answers in kb.solve(sequences, None)]
    weights = np.array(weights) * np.exp(scores[range(4), sequences].sum(axis=1))
    space = kb.space(1, 4)
    assert space.count() == np.count_nonzero(weights)
    assert space.best(scores) == sequences[weights.argmax()]
    assert space.top_k(scores, 2) == [sequences[i] for i in np.argsort(-weights)[:2]]


def test_noise_on_random_answers_is_tabulated():
    kb, scores = Automaton(0, noise=Gaussian(1.0)).reweighed({"b": [1, 3]}), np.zeros((3, 3))
    assert kb.space(1.5, 3).log_likelihood(scores) == pytest.approx(posterior(kb, 1.5, scores)[0])


def test_the_loss_takes_the_present_probabilities():
    kb, logits = Automaton(1).reweighed({"a": [5, 1, 1]}), torch.arange(9.0).reshape(1, 3, 3).sin()
    total, _ = posterior(kb, 2, log_softmax(logits[0].double().numpy(), axis=1))
    assert AbductiveLoss(kb)(logits, [2]).item() == pytest.approx(-total, rel=1e-5)


@pytest.mark.parametrize("route", ["search", "infer", "factor"])
def test_other_routes_refuse(route):
    with pytest.raises(LimitError, match=r"learned probabilities.*only tabulate and compile"):
        Automaton(0, route=route).space(1, 3)


def test_fixed_outcomes_keep_their_probability():
    moved = Distribution("abc", (0.3, 0.35, 0.35), fixed=(0,)).proportional_to([9, 1, 6])
    assert moved.probabilities == pytest.approx((0.3, 0.1, 0.6))
    with pytest.raises(ValueError, match="sum to 1"):
        Distribution("ab", (0.3, 0.3))


class NoisyCount(KnowledgeBase):
    """The number of ones that are seen, each with a learned chance."""

    query_cost = 100

    def __init__(self, labels=(0, 1), **options):
        super().__init__(labels, **options)
        self.distributions = {"seen": Distribution(("seen", None), (0.5, 0.5))}

    def solve(self, sequences, contexts):
        chances = functools.cache(lambda n: binom.pmf(range(n + 1), n, self.params["seen"]))
        return [dict(enumerate(chances(sum(z)).tolist())) for z in sequences]

    def trace(self, pool, labels, context):
        prior = self.distributions["seen"].probabilities
        seen = [sym.and_(sym.equal(x, 1), sym.equal(pool.choice(prior, "seen"), 0)) for x in labels]
        return sym.Program(((True, sym.linear((x, 1) for x in seen)),))

    def dump(self):
        return {}


def test_a_choice_at_each_of_a_hundred_positions():
    kb, ones = NoisyCount().reweighed({"seen": [9, 1]}), np.random.default_rng(0).random(100)
    expected = functools.reduce(np.convolve, np.c_[1 - 0.9 * ones, 0.9 * ones])
    space, scores = kb.space(37, 100), np.log(np.c_[1 - ones, ones])
    assert space.log_likelihood(scores) == pytest.approx(math.log(expected[37]), abs=1e-9)
    assert kb.plans[100].route == "compile"
    assert sum(space.best(scores)) >= 37
    assert not space.finished


def counted(count, length=6, seed=0):
    rng = np.random.default_rng(seed)
    Z = (rng.random((count, length)) < rng.random((count, 1))).astype(int)
    X = np.eye(2)[Z] + 0.15 * rng.normal(size=(count, length, 2))
    return X.astype("float32"), rng.binomial(Z.sum(axis=1), 0.8)


@pytest.mark.parametrize("model", [None, LogisticRegression()])
def test_probabilities_are_learned_with_the_model_and_saved(model, tmp_path):
    X, y = counted(2000)
    est = AbductiveEstimator(model, NoisyCount(), label_smoothing=0, random_state=0).fit(X, y)
    assert est.kb_.params["seen"] == pytest.approx(0.8, abs=0.02)
    assert est.kb.params == {"seen": 0.5}
    assert f"seen = {est.kb_.params['seen']:.4g}" in est.kb_.describe()
    est.save(tmp_path / "model")
    loaded = load(tmp_path / "model", trusted=[NoisyCount])
    assert loaded.kb_.params == est.kb_.params
    assert loaded.score_samples(X, y) == pytest.approx(est.score_samples(X, y))
    ones = est.predict_concept_proba(X[:1])[0, :, 1] * est.kb_.params["seen"]
    expected = functools.reduce(np.convolve, np.c_[1 - ones, ones])
    assert est.predict_proba(X[:1])[0] == pytest.approx(expected, abs=1e-5)
