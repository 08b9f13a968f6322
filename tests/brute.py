"""Brute force through the real engine, to compare spaces with."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pytest


def enumerate_spaces(kb, length, context=None):
    """Return {target: {sequence: weight}}."""
    sequences = [list(z) for z in itertools.product(kb.labels, repeat=length)]
    spaces = defaultdict(dict)
    for z, answers in zip(sequences, kb.solve(sequences, [context] * len(sequences)), strict=True):
        for target in answers:
            spaces[target][tuple(z)] = answers[target] if isinstance(answers, Mapping) else 1.0
    return spaces


def assert_matches_engine(kb, length, context=None, most=40):
    """Check counts, and totals under random scores, which differ if any member does."""
    expected = list(enumerate_spaces(kb, length, context).items())
    expected = [*expected[:: 1 + len(expected) // most], ("no such target", {})]
    kb.observe([target for target, _ in expected], length, [context] * len(expected))
    scores = np.random.default_rng(0).normal(size=(length, len(kb.labels)))
    for target, members in expected:
        space = kb.space(target, length, context)
        assert space.count() == len(members), target
        if members:
            codes = np.array([kb.encode(z) for z in members])
            total = np.exp(scores[np.arange(length), codes].sum(axis=1)) @ list(members.values())
            assert space.log_likelihood(scores) == pytest.approx(math.log(total), abs=1e-9), target


def assert_fully_compiled(kb):
    assert {(p.route, p.reason) for p in kb.plans.values()} == {
        ("compile", "the compiler follows the rules")
    }, kb.describe()


def posterior(rule, labels, target, scores):
    """Return the members, best first, their log total and the marginals, from the rule alone."""
    length, members = len(scores), []
    for codes in itertools.product(range(len(labels)), repeat=length):
        if rule([labels[code] for code in codes]) == target:
            members.append(codes)
    members = np.array(members, int).reshape(-1, length)
    totals = scores[np.arange(length), members].sum(axis=1)
    members, totals = members[totals > -np.inf], totals[totals > -np.inf]
    total, marginals = np.logaddexp.reduce(totals, initial=-np.inf), np.zeros(scores.shape)
    np.add.at(marginals, (np.arange(length), members), np.exp(totals - total)[:, None])
    return [[labels[code] for code in members[i]] for i in np.argsort(-totals)], total, marginals
