"""Small, quick stand-ins for real tasks."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

from ablkit import AbductiveEstimator
from ablkit.perception import mlp

ROOT = Path(__file__).parents[1]

may_not_learn = pytest.mark.filterwarnings("ignore::ablkit.exceptions.AbductionWarning")


def blobs(codes, n_labels, seed=0, noise=0.15):
    """Return a noisy one-hot vector for each label index."""
    codes = np.asarray(codes)
    return np.eye(n_labels)[codes] + noise * np.random.default_rng(seed).normal(
        size=(*codes.shape, n_labels)
    )


def toy(count=300, length=2, n_labels=4, seed=0):
    """Return X, the sums y, and the labels Z."""
    Z = np.random.default_rng(seed).integers(n_labels, size=(count, length))
    return blobs(Z, n_labels, seed), Z.sum(axis=1), Z


def quick(kb, perception=None, **params):
    """Return an estimator that learns blobs in a tenth of a second."""
    net = mlp(len(kb.labels), module__width=24, lr=0.02) if perception is None else perception
    return AbductiveEstimator(net, kb, **{"max_epochs": 5, "random_state": 0, **params})


def python(script, *arguments, check=True, **environment):
    """Run a script in a new process that can import these helpers."""
    path = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    env = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | environment
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)],
        env=env,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 or not check, done.stderr
    return done
