"""The solver protocol, and solvers that others write."""

import gc
import itertools
import sys
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import ablkit
from ablkit import load_kb
from ablkit.exceptions import LimitError
from ablkit.extension import registry
from ablkit.knowledge import planner_of
from ablkit.solvers import LostTrackError, TooLargeError
from ablkit.testing import check_solver
from ablkit_python import PythonKB


@dataclass
class Listed(ablkit.Space):
    codes: np.ndarray
    log_weights: np.ndarray

    def totals(self, scores):
        return scores[range(len(scores)), self.codes].sum(axis=1) + self.log_weights

    def sweep(self, scores):
        totals, marginals = self.totals(scores), np.zeros(scores.shape)
        total = np.logaddexp.reduce(totals)
        if total > -np.inf:
            np.add.at(marginals, (range(len(scores)), self.codes), np.exp(totals - total)[:, None])
        return total, marginals

    def top_k(self, scores, k):
        order = np.argsort(-self.totals(scores))[:k]
        return self.codes[order], self.totals(scores)[order]


class Listing(ablkit.Solver):
    space = Listed

    def solve(self, goals):
        if self.engine.length > 3:
            raise ablkit.DeclinedError("it lists short sequences only")
        codes = np.array(list(itertools.product(*self.engine.domains)))
        return [self.space(codes, self.engine.log_weights(goal, codes)) for goal in goals]


class OwnKB(PythonKB):
    solvers = {"listing": Listing}  # noqa: RUF012


@pytest.mark.parametrize("name", [*registry().entries["solver"], "listing"])
def test_solvers_pass_their_check(name):
    check_solver(registry().entries["solver"].get(name, Listing))


class Flat(Listed):
    def sweep(self, scores):
        return super().sweep(scores)[0], super().sweep(np.where(scores > -np.inf, 0, scores))[1]


class Unweighted(Listed):
    def totals(self, scores):
        return Listed(self.codes, np.where(self.log_weights > -np.inf, 0, -np.inf)).totals(scores)


class Lax(Listed):
    exact = False

    def top_k(self, scores, k):
        return self.codes[:k], np.zeros(k)


@pytest.mark.parametrize(
    ("space", "message"), [(Flat, "marginals"), (Unweighted, "wrong"), (Lax, "no candidate")]
)
def test_the_check_finds_a_wrong_solver(space, message):
    with pytest.raises(AssertionError, match=message):
        check_solver(type("Wrong", (Listing,), {"space": space}))


def test_a_backend_brings_its_own_solver_and_falls_back_from_it():
    kb = OwnKB(sum, range(4))
    kb.observe([3, 3], [2, 9])
    assert [plan.route for plan in kb.plans.values()] == ["listing", "compile"]
    assert "short sequences only" in kb.plans[9].reason
    with pytest.raises(LimitError, match="short sequences only"):
        OwnKB(sum, range(4), route="listing").space(3, 9)
    with pytest.raises(ValueError, match="route must be one of"):
        load_kb(sum, range(4), route="listing")


def offset_sum(z, offset=0):
    return sum(z) + offset


@pytest.mark.parametrize("unknown", [None, {"offset": [0, 1, 3]}])
@pytest.mark.parametrize("seed", range(8))
def test_a_batch_is_the_same_whichever_solvers_answered(seed, unknown):
    rng = np.random.default_rng(seed)
    lengths, targets = rng.integers(1, 6, size=7), rng.integers(7, size=7)
    scores = rng.normal(size=(lengths.sum(), 3))
    mask, labels = rng.random(scores.shape) < 0.85, rng.integers(3, size=len(scores))
    priors = rng.choice([-np.inf, -1.0, -2.5], (7, 3))
    results = []
    for backend in (OwnKB, PythonKB):
        observed = backend(offset_sum, range(3), unknown=unknown).observe(targets, lengths)
        spaces = (observed.weighted(priors) if unknown else observed).spaces(scores, mask)
        near = spaces.near(labels, seed % 2, 3)
        results.append(
            [
                *spaces.sweep(scores),
                *spaces.top_k(scores, 3),
                spaces.count(),
                spaces.log_weight(labels),
                near.marginals(scores),
                observed.log_sizes,
                observed.evidence(scores, mask),
                observed.evidence(scores, mask, best=True),
            ]
        )
    for mixed, diagrams in zip(*results, strict=True):
        np.testing.assert_allclose(mixed, diagrams, atol=1e-6)


@pytest.mark.parametrize("backend", [OwnKB, PythonKB])
def test_samples_follow_the_posterior(backend):
    rng, count = np.random.default_rng(0), 1500
    scores = rng.normal(size=(3, 3))
    spaces = backend(sum, range(3)).observe([3] * count + [9], 3).spaces()
    drawn = spaces.sample(np.tile(scores, (count + 1, 1)), rng).reshape(-1, 3)
    members = [z for z in itertools.product(range(3), repeat=3) if sum(z) == 3]
    weights = np.exp([scores[range(3), z].sum() for z in members])
    shares = [(drawn[:-1] == z).all(axis=1).mean() for z in members]
    assert sum(shares) == pytest.approx(1)
    assert shares == pytest.approx(weights / weights.sum(), abs=0.04)
    assert drawn[-1].tolist() == [-1] * 3


def test_reasons_are_types():
    kb = load_kb(lambda z: hash(tuple(z)), range(10))
    kb.space(1, 12)
    assert type(kb.plans[12].declined["compile"]) is LostTrackError
    assert type(kb.plans[12].declined["tabulate"]) is TooLargeError


def test_a_front_end_that_crashes_falls_back():
    class Crashing(PythonKB):
        def trace(self, pool, labels, context):
            return [][0]

    kb = Crashing(sum, range(10))
    assert kb.space(1, 4).count() == 4
    assert "IndexError" in kb.plans[4].reason


def test_the_rules_run_with_the_process_as_the_user_left_it():
    seen = set()

    class Watching(PythonKB):
        def solve(self, sequences, contexts):
            seen.add((gc.isenabled(), sys.getrecursionlimit()))
            return super().solve(sequences, contexts)

    Watching(sum, range(10)).observe([5, 5, 999], [2, 12, 12])
    assert seen == {(True, sys.getrecursionlimit())}


def test_compiled_work_ends_with_its_knowledge_base():
    kb = load_kb(sum, range(10))
    kb.space(20, 9)
    planner = weakref.ref(planner_of(kb))
    del kb
    gc.collect()
    assert planner() is None
