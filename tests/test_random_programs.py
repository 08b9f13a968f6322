"""Compiled spaces equal the real engine's brute force, with the safety net taken away."""

import os

import pytest

from ablkit import load_kb
from brute import assert_fully_compiled, assert_matches_engine
from random_programs import LENGTH, NumpyProgram, PythonProgram

SCALE = int(os.environ.get("ABLKIT_FUZZ", "1"))


pytestmark = pytest.mark.usefixtures("no_safety_net")


@pytest.mark.parametrize("seed", range(150 * SCALE))
def test_python(seed):
    source, namespace = PythonProgram(seed).source(), {}
    print(source)
    exec(source, namespace)
    kb = load_kb(namespace["f"], range(4), route="compile")
    assert_matches_engine(kb, LENGTH, most=12)


@pytest.mark.parametrize("seed", range(150 * SCALE))
def test_numpy(seed):
    source, namespace = NumpyProgram(seed).source(), {}
    print(source)
    exec(source, namespace)
    kb = load_kb(namespace["f"], range(4), route="compile")
    assert_matches_engine(kb, LENGTH, most=12)
    assert_fully_compiled(kb)
