import gc
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

from ablkit import load_kb
from ablkit.datasets import DIGITS, add, rule_file
from helpers import may_not_learn, quick, toy


def work(kb, seed):
    """Return wrong answers, of which there should be none."""
    rng, wrong = np.random.default_rng(seed), []
    for digits in rng.integers(1, 5, size=6).tolist():
        z = rng.integers(10, size=2 * digits).tolist()
        space, y = kb.space(add(z), len(z)), add(z)
        best = space.best(rng.normal(size=(len(z), 10)))
        if kb.deduce(best) != y or space.count() != min(y, 2 * 10**digits - 2 - y) + 1:
            wrong.append(z)
    return wrong


@pytest.fixture(scope="module")
def kbs():
    return [
        load_kb(add, range(10)),
        *(
            load_kb(rule_file("addition"), DIGITS, query="addition", backend=b)
            for b in ("prolog", "problog")
        ),
    ]


def test_eight_threads_share_kbs(kbs):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, kbs * 8, range(24))) == [[]] * 24


def test_threads_fit_at_once(four):
    X, y, _ = toy()
    with ThreadPoolExecutor(8) as pool:
        assert (
            min(
                pool.map(
                    lambda seed: quick(four, random_state=seed).fit(X, y).score(X, y), range(8)
                )
            )
            > 0.95
        )


@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_forked_and_spawned_workers(kbs, method):
    assert work(kbs[1], 0) == []
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert list(pool.map(work, kbs * 2, range(6))) == [[]] * 6


@may_not_learn
@pytest.mark.slow
def test_two_hundred_fits_keep_memory_flat():
    X, y, _ = toy(20, 4, 10)

    def fits(count):
        for _ in range(count):
            quick(load_kb(rule_file("addition"), DIGITS, query="addition"), max_epochs=1).fit(X, y)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    fits(160)
    tracemalloc.start()
    try:
        # A leak shows in every window; a table that is resized, in only one.
        assert np.diff([fits(10) for _ in range(4)]).min() < 60_000
    finally:
        tracemalloc.stop()
