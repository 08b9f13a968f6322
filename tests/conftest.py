import itertools
import os

# Tests run side by side, and on tiny arrays. Libraries read this as they are imported.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import pytest

from ablkit import load_kb
from ablkit.solvers.compile import _check


@pytest.fixture
def rules(tmp_path):
    """Load rule text from a fresh file."""
    numbers = itertools.count()

    def load(text, labels, name=None, **options):
        path = tmp_path / (name or f"rules{next(numbers)}.pl")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_kb(path, labels, **options)

    return load


@pytest.fixture
def no_safety_net(monkeypatch):
    """Keep a wrong compile from being caught and replaced by a table."""
    for name in ("check_programs", "check_members", "check_empty"):
        monkeypatch.setattr(_check, name, lambda *_: None)


@pytest.fixture(scope="session")
def sums():
    from ablkit.datasets import load_digit_sums

    return load_digit_sums(n_examples=600, random_state=0)


@pytest.fixture(scope="session")
def named_sums():
    from ablkit.datasets import DIGITS, load_digit_sums

    return load_digit_sums(n_examples=600, labels=DIGITS, random_state=0)


@pytest.fixture
def sum_kb():
    return load_kb(sum, labels=range(10))


@pytest.fixture
def addition_kb():
    from ablkit.datasets import DIGITS, rule_file

    return load_kb(rule_file("addition"), DIGITS, query="addition")


@pytest.fixture
def four():
    return load_kb(sum, labels=range(4))
