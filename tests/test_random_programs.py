"""Traces and compiled spaces equal what plain CPython gives, with the self-check taken away."""

import collections
import itertools
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ablkit import load_kb
from ablkit import symbolic as sym
from ablkit.exceptions import LimitError
from cpython_oracle import RAISES, flat
from random_programs import program

PROGRAMS = 400 * int(os.environ.get("ABLKIT_FUZZ", "1"))
BATCH = 200

pytestmark = [
    pytest.mark.usefixtures("no_safety_net"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::SyntaxWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


def ask_cpython(paths):
    command = [sys.executable, Path(__file__).with_name("cpython_oracle.py"), *paths]
    return pickle.loads(
        subprocess.run(command, capture_output=True, check=True, timeout=120).stdout
    )


def is_same(found, expected):
    """Compare answers; NaN is itself."""
    return found == expected or repr(found) == repr(expected)


def check_trace(kb, length, answers):
    """Compare the trace with the answers, and return the share of sequences that it follows."""
    pool = sym.Pool(length, len(kb.labels))
    pool.budget = kb.limits.early_work
    traced = kb.trace(pool, [pool.table(i, kb.labels) for i in range(length)], None)
    rows = list(itertools.product(range(len(kb.labels)), repeat=length))
    picks = range(0, len(rows), 1 if len(rows) < 100 else 7)
    followed = 0
    for pick in picks:
        if (found := traced.evaluate(rows[pick])) is not None:
            followed += 1
            assert is_same([*found] or [None], [answers[pick]]), f"{found} at {rows[pick]}"
    return followed / len(picks)


def check_spaces(kb, length, answers):
    """Compare the spaces of the rarest and the commonest target, member by member."""
    counts = collections.Counter(x for x in answers if x is not None)
    targets = [x for x, _ in counts.most_common()]
    targets = list(dict.fromkeys(targets[:1] + targets[-2:]))
    if not targets:
        return
    kb.observe(targets, length)
    scores = np.random.default_rng(0).normal(size=(length, len(kb.labels)))
    rows = np.array(list(itertools.product(range(len(kb.labels)), repeat=length)))
    weights = np.exp(scores[np.arange(length), rows].sum(axis=1))
    for target in targets:
        members = np.array([answer == target for answer in answers])
        found = kb.space(target, length).log_likelihood(scores)
        assert found == pytest.approx(np.log(weights[members].sum()), abs=1e-9), f"for {target!r}"


@pytest.mark.parametrize("first", range(0, PROGRAMS, BATCH))
def test_random_programs(first, tmp_path):
    paths = [tmp_path / f"seed{seed}.py" for seed in range(first, first + BATCH)]
    for seed, path in enumerate(paths, first):
        path.write_text(program(seed))
    differences, shares = [], []
    for path, answers in zip(paths, ask_cpython(paths), strict=True):
        if answers is None:
            continue
        names = runpy.run_path(str(path))
        kb = load_kb(names["f"], names["LABELS"], route="compile", tolerance=0)
        try:
            shares.append(check_trace(kb, names["LENGTH"], answers))
            has_nan = any(x != x for x in flat(tuple(answers)))
            if shares[-1] and RAISES not in answers and not has_nan:
                check_spaces(kb, names["LENGTH"], answers)
        except LimitError:
            shares.append(0)
        except AssertionError as error:
            differences.append(f"{path}\n{path.read_text()}\n{error}")
    assert not differences, "\n\n".join(differences)
    assert np.mean(shares) > 0.5, "Too little is followed for the comparison to mean much."
