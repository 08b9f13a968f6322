"""Every sweep equals brute force, on random weighted tables under random masks."""

import itertools
import math

import numpy as np
import pytest

from ablkit import load_kb


class Case:
    """A random KB, a ragged batch, and each example's candidates with their log weights."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.n_labels, weighted = int(rng.integers(1, 5)), seed % 2
        table = {}
        for length in range(1, 5):
            for z in itertools.product(range(self.n_labels), repeat=length):
                targets = rng.choice(4, rng.integers(3), replace=False).tolist()
                table[z] = {
                    y: rng.choice([0.5, 0.25, rng.random() / 2]) if weighted else 1.0
                    for y in targets
                }
        self.kb = load_kb(lambda z: table[tuple(z)], range(self.n_labels))
        self.lengths, self.targets = rng.integers(1, 5, size=5), rng.integers(5, size=5).tolist()
        self.observed = self.kb.observe(self.targets, self.lengths)
        shape = self.lengths.sum(), self.n_labels
        self.scores = rng.normal(size=shape) * rng.choice([0.1, 1, 300])
        self.mask = rng.random(shape) < rng.choice([0.7, 1.0])
        self.rows = [slice(*self.observed.offsets[i : i + 2]) for i in range(5)]
        self.members = [
            {
                z: math.log(answers[y])
                for z, answers in table.items()
                if len(z) == n and y in answers and self.mask[rows][range(n), z].all()
            }
            for y, n, rows in zip(self.targets, self.lengths, self.rows, strict=True)
        ]

    def assert_sweeps(self, spaces, members):
        assert spaces.count() == list(map(len, members))
        marginals, best = spaces.marginals(self.scores), spaces.best(self.scores)
        top, totals = spaces.top_k(self.scores, 7)
        for i, (rows, own) in enumerate(zip(self.rows, members, strict=True)):
            scores = self.scores[rows]
            values = {z: weight + scores[range(len(z)), z].sum() for z, weight in own.items()}
            total = np.logaddexp.reduce([-np.inf, *values.values()])
            expected, ranked = (
                np.zeros_like(scores),
                sorted(values, key=values.get, reverse=True)[:7],
            )
            for z, value in values.items():
                expected[range(len(z)), z] += math.exp(value - total)
            np.testing.assert_allclose(marginals[rows], expected, atol=1e-9)
            assert spaces.log_total(self.scores)[i] == pytest.approx(total)
            assert math.exp(spaces.log_count()[i]) == pytest.approx(len(own))
            assert tuple(best[rows]) == (ranked[0] if ranked else (-1,) * len(scores))
            assert list(map(tuple, top[: len(ranked), rows])) == ranked
            assert totals[:, i] == pytest.approx(
                [values[z] for z in ranked] + [-np.inf] * (7 - len(ranked))
            )


@pytest.mark.parametrize("seed", range(60))
def test_batched_sweeps(seed):
    case = Case(seed)
    spaces = case.observed.spaces(allowed=case.mask)
    case.assert_sweeps(spaces, case.members)
    labels = case.rng.integers(case.n_labels, size=len(case.scores))
    weights = [
        own.get(tuple(labels[rows]), -np.inf)
        for rows, own in zip(case.rows, case.members, strict=True)
    ]
    assert spaces.log_weight(labels) == pytest.approx(weights)
    assert spaces.contains(labels).tolist() == np.isfinite(weights).tolist()


@pytest.mark.parametrize("seed", range(60))
def test_sweeps_within_a_revision_bound(seed):
    case = Case(seed)
    labels = case.rng.integers(case.n_labels, size=len(case.scores))
    slack, limit = [None, 0, 1, 2][seed % 4], [None, 0, 1, 2, 3][seed % 5]
    members = []
    for rows, own in zip(case.rows, case.members, strict=True):
        changes = {z: (labels[rows] != z).sum() for z in own}
        most = min(
            min(changes.values(), default=0) + (9 if slack is None else slack),
            9 if limit is None else limit,
        )
        members.append({z: weight for z, weight in own.items() if changes[z] <= most})
    case.assert_sweeps(case.observed.spaces(allowed=case.mask).near(labels, slack, limit), members)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("route", ["tabulate", "search"])
def test_one_space(seed, route):
    case = Case(seed)
    for y, rows, own in zip(case.targets, case.rows, case.members, strict=True):
        scores, mask = case.scores[rows], case.mask[rows]
        space = case.kb.variant(route=route).space(y, len(scores))
        ranked = sorted(
            map(list, own), key=lambda z: -own[tuple(z)] - scores[range(len(z)), z].sum()
        )
        assert space.top_k(scores, 3, mask) == ranked[:3]
        assert space.best(scores, mask) == (ranked[0] if ranked else None)
        assert space.finished
        assert space.exact == (route != "search")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("centre", "spread"), [(-90, 5), (90, 5), (-5, 1), (0, 60), (-700, 300)])
def test_long_sums_keep_their_precision(sum_kb, seed, centre, spread):
    length, target = 120, 400
    scores = np.random.default_rng(seed).normal(centre, spread, (length, 10))

    def totals(rows):
        """Return the log total of each partial sum, after each number of rows."""
        table = np.full((len(rows) + 1, target + 10), -np.inf)
        table[0, 0] = 0
        for i, row in enumerate(rows):
            for digit, score in enumerate(row):
                reach = table[i, : target + 10 - digit] + score
                table[i + 1, digit:] = np.logaddexp(table[i + 1, digit:], reach)
        return table

    before, after = totals(scores), totals(scores[::-1])[::-1]
    expected = scores - before[-1, target]
    for digit in range(10):
        rest = before[:-1, : target - digit + 1] + after[1:, target - digit :: -1]
        expected[:, digit] += np.logaddexp.reduce(rest, axis=1)
    spaces = sum_kb.observe([target], length).spaces()
    assert spaces.log_total(scores)[0] == pytest.approx(before[-1, target], rel=1e-12)
    np.testing.assert_allclose(spaces.marginals(scores), np.exp(expected), atol=1e-9)


def test_ties_give_distinct_candidates(sum_kb):
    top = sum_kb.space(9, 3).top_k(np.zeros((3, 10)), 10_000)
    assert sorted(top) == [list(z) for z in itertools.product(range(10), repeat=3) if sum(z) == 9]


def test_nearly_flat_float32_scores_do_not_tie(sum_kb):
    proba = np.full((40, 10), 0.1, np.float32)
    proba[:, 3] = 0.1001
    assert sum_kb.space(120, 40).best(np.log(proba)) == [3] * 40


def test_counts_are_exact_integers(sum_kb):
    assert sum(sum_kb.observe(range(271), 30).spaces().count()) == 10**30


@pytest.mark.parametrize("scores", [np.zeros((3, 10)), np.zeros((2, 9)), np.full((2, 10), np.nan)])
def test_bad_scores_are_refused(sum_kb, scores):
    with pytest.raises(ValueError, match=r"shape|NaN"):
        sum_kb.space(3, 2).best(scores)
