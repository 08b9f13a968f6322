"""Every call that users make, on each backend and selector, with little data and much."""

import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import accuracy, header, percent, row, run, supervised, timed, warm_up
from sklearn.model_selection import GridSearchCV

import ablkit
from ablkit import AbductiveEstimator, datasets, load_kb
from ablkit.extension import registry
from ablkit.perception import lenet5, mlp

BACKENDS = "python", "prolog", "problog"


def rules(backend):
    if backend == "python":
        return load_kb(datasets.add, range(10))
    return load_kb(
        datasets.rule_file("addition"), datasets.DIGITS, query="addition", backend=backend
    )


def calls(args):
    """Seconds, on 2-digit sums of the bundled digits with an MLP for one epoch. `explain` takes
    100 examples.
    """
    header(
        "Backend",
        "Examples",
        "fit, with the compile",
        "fit again",
        "predict",
        "abduce",
        "explain",
        "save",
        "load",
        "search of 4 fits",
    )
    warm_up(*datasets.fetch_images("mnist", args.folder)[:2])
    for backend in BACKENDS:
        for count in (100, 100_000):
            train, _ = datasets.load_digit_sums(n_examples=count, digits=2, random_state=0)
            X, y = train.X, train.y
            estimator = AbductiveEstimator(mlp(10), rules(backend), max_epochs=1, random_state=0)
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model.ablkit")
                search = GridSearchCV(
                    estimator, {"selector": ["posterior", "confidence"]}, cv=2, refit=False
                )
                steps = [
                    (estimator.fit, X, y),
                    (estimator.fit, X, y),
                    (estimator.predict, X),
                    (estimator.abduce, X, y),
                ]
                steps += [
                    (estimator.explain, X[:100], y[:100]),
                    (estimator.save, path),
                    (ablkit.load, path),
                    (search.fit, X, y),
                ]
                row(backend, f"{count:,}", *(f"{timed(*step)[1]:.2f}" for step in steps))


def selectors(args):
    """Seconds for one epoch on such sums, with rules that are compiled already."""
    train, _ = datasets.load_digit_sums(n_examples=100_000, digits=2, random_state=0)
    kb = rules("python")
    kb.observe(train.y.tolist(), 4)
    header("Selector", "100 examples", "100,000 examples")
    for name in registry().entries["selector"]:
        estimator = AbductiveEstimator(mlp(10), kb, selector=name, max_epochs=1, random_state=0)
        times = [timed(estimator.fit, train.X[:n], train.y[:n])[1] for n in (20, 100, 100_000)]
        row(name, *(f"{seconds:.2f}" for seconds in times[1:]))


def check_digit(z):
    return -sum(digit * (3 if i % 2 else 1) for i, digit in enumerate(z)) % 10, max(z)


def duration(z):
    start, end = (60 * (10 * a + b) + 10 * c + d for a, b, c, d in (z[:4], z[4:]))
    return abs(end - start)


def dot_product(z):
    return sum(a * b for a, b in zip(z[:3], z[3:], strict=True))


def climb(z):
    return sum(max(0, b - a) for a, b in itertools.pairwise(z))


def unseen(args):
    """Other rules on MNIST, with LeNet-5 for 6 epochs, against the supervised loop."""
    data = datasets.fetch_images("mnist", args.folder)
    warm_up(*data[:2])
    header("Rules", "Length", "Route", "Digits right, %", "Times the floor")
    floor = supervised(lenet5(10), *data, 6, 0)[1]
    for function, length in ((check_digit, 6), (duration, 8), (dot_product, 6), (climb, 6)):
        X = data.x_train.reshape(-1, length, *data.x_train.shape[1:])
        y = list(map(function, data.y_train.reshape(-1, length).tolist()))
        estimator = AbductiveEstimator(lenet5(10), load_kb(function, range(10)), random_state=0)
        _, seconds = timed(estimator.fit, X, y)
        before, floor = floor, supervised(lenet5(10), *data, 6, 0)[1]
        route, score = estimator.kb.plans[length].route, accuracy(estimator, *data[2:])
        row(
            function.__name__,
            length,
            route,
            percent(score),
            f"{2 * seconds / (before + floor):.2f}",
        )


def prediction(args):
    """`predict` on the 10,000 MNIST test images, as a multiple of LeNet-5's forward pass; the
    best of twenty.
    """
    data = datasets.fetch_images("mnist", args.folder)
    header("Backend", "1 digit", "4 digits")
    for backend in BACKENDS:
        ratios = []
        for digits in (1, 4):
            train, test = (
                datasets.make_addition(x[:10_000], y[:10_000], digits=digits, random_state=0)
                for x, y in (data[:2], data[2:])
            )
            estimator = AbductiveEstimator(
                lenet5(10), rules(backend), max_epochs=2, random_state=0
            ).fit(train.X, train.y)

            @torch.no_grad()
            def forward(module=estimator.perception_.module_):
                return [module(part) for part in torch.from_numpy(data.x_test).split(512)]

            ours, floor = np.min(
                [(timed(estimator.predict, test.X)[1], timed(forward)[1]) for _ in range(20)],
                axis=0,
            )
            ratios.append(f"{ours / floor:.2f}")
        row(backend, *ratios)


def cold(args):
    """Seconds for a new process."""
    header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as cache:
        for name, arguments in {
            "`import sklearn.base`": ["-c", "import sklearn.base"],
            "`import ablkit`": ["-c", "import ablkit"],
            "the demo, with numba's first compile": ["-m", "ablkit", "demo"],
            "the demo again": ["-m", "ablkit", "demo"],
        }.items():
            options = {
                "env": os.environ | {"NUMBA_CACHE_DIR": cache},
                "check": True,
                "capture_output": True,
            }
            command, repeats = [sys.executable, *arguments], 5 if "import" in name else 1
            seconds = min(timed(subprocess.run, command, **options)[1] for _ in range(repeats))
            row(name, f"{seconds:.2f}")


if __name__ == "__main__":
    run(__doc__, calls, selectors, unseen, prediction, cold, seeds=1)
