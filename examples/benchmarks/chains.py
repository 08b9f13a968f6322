"""ProbLog programs with a random choice at every position. Times are processor seconds."""

import time

import numpy as np
from common import accuracy, header, percent, row, run, supervised, warm_up

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import fetch_images
from ablkit.perception import lenet5

MARKOV = """
0.7::move(T, dry, dry); 0.3::move(T, dry, wet).
0.4::move(T, wet, dry); 0.6::move(T, wet, wet).
0.9::emit(T, dry, 0); 0.1::emit(T, dry, 1).
0.2::emit(T, wet, 0); 0.8::emit(T, wet, 1).
run([], _, S, S).
run([X|Xs], T, S, End) :- move(T, S, R), emit(T, R, X), U is T + 1, run(Xs, U, R, End).
logic_forward(Z, End) :- run(Z, 0, dry, End).
"""
COUNT = r"""
0.9::noticed(Place).
seen([], _, 0).
seen([0|T], I, N) :- J is I + 1, seen(T, J, N).
seen([1|T], I, N) :- J is I + 1, seen(T, J, M), (noticed(I), N is M + 1 ; \+ noticed(I), N = M).
logic_forward(Bits, N) :- seen(Bits, 0, N).
"""
LENGTH, EPOCHS = 100, 4


def loaded(text):
    return load_kb({"rules.plp": text}, [0, 1], backend="problog")


def clocked(function, *args):
    started = time.process_time()
    result = function(*args)
    return result, time.process_time() - started


def markov(args):
    """A hidden Markov model with two states, compiled and checked for both of its last states."""
    header("Length", "Seconds", "Diagram")
    loaded(MARKOV).describe(4)
    for length in (50, 100, 200, 400):
        kb = loaded(MARKOV)
        _, seconds = clocked(kb.observe, ["dry", "wet"], length)
        row(length, f"{seconds:.1f}", kb.describe().rpartition("diagram: ")[2])


def bags(classes, rng):
    """Deal every image into a bag. The bags differ in their share of ones."""
    order = np.argsort(classes + rng.normal(size=len(classes)))
    return rng.permuted(order.reshape(-1, LENGTH), axis=1)


def count(args):
    """Odd digits in 600 bags of 100, of which each is noticed with probability 0.9. Both loops
    train LeNet-5 for 4 epochs.
    """
    header(
        "Seed", "Right, %", "Supervised, %", "Compile", "Fit", "Supervised", "Ratio", "With compile"
    )
    images, digits, test_images, test_digits = fetch_images("mnist", args.folder)[:4]
    odd, test = digits % 2, (test_images, test_digits % 2)
    warm_up(images, digits)
    loaded(COUNT).describe(4)
    for seed in args.seeds:
        rng, kb = np.random.default_rng(seed), loaded(COUNT)
        picks = bags(odd, rng)
        y = rng.binomial(odd[picks].sum(axis=1), 0.9)
        _, compiling = clocked(kb.observe, y, LENGTH)
        estimator = AbductiveEstimator(
            lenet5(2), kb, max_epochs=EPOCHS, random_state=seed, verbose=0
        )
        _, fitting = clocked(estimator.fit, images[picks], y)
        (floor, _), bare = clocked(supervised, lenet5(2), images, odd, *test, EPOCHS, seed)
        seconds = (f"{x:.1f}" for x in (compiling, fitting, bare))
        ratios = (f"{x / bare:.2f}" for x in (fitting, fitting + compiling))
        row(seed, percent(accuracy(estimator, *test)), percent(floor), *seconds, *ratios)


if __name__ == "__main__":
    run(__doc__, markov, count)
