"""Compiled spaces equal the real engine's brute force, with the safety net taken away."""

import os

import pytest

from brute import assert_fully_compiled, assert_matches_engine
from random_logic import LENGTH, PrologProgram

SCALE = int(os.environ.get("ABLKIT_FUZZ", "1"))


pytestmark = pytest.mark.usefixtures("no_safety_net")


@pytest.mark.parametrize("seed", range(150 * SCALE))
def test_prolog(rules, seed):
    print(source := PrologProgram(seed).source())
    kb = rules(source, range(4), route="compile")
    assert_matches_engine(kb, LENGTH, most=12)
    assert_fully_compiled(kb)


@pytest.mark.parametrize("seed", range(20 * SCALE))
def test_problog(rules, seed):
    print(source := PrologProgram(seed, problog=True).source())
    kb = rules(source, range(3), route="compile", backend="problog")
    assert_matches_engine(kb, 2)
    assert_fully_compiled(kb)
