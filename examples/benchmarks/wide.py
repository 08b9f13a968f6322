"""Every call that users make, on each backend and selector, with little data and much."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from common import accuracy, header, peak_megabytes, percent, row, run, supervised, timed, warm_up
from hard_tasks import TASKS, Task, examples, uniform
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from torch.nn.utils.rnn import pad_sequence

from ablkit import AbductiveEstimator, datasets, load_kb
from ablkit.extension import registry
from ablkit.metrics import log_likelihood
from ablkit.nn import AbductiveLoss
from ablkit.perception import lenet5, mlp

BACKENDS = "python", "prolog", "problog"


def rules(backend):
    if backend == "python":
        return load_kb(datasets.add, range(10))
    return load_kb(
        datasets.rule_file("addition"), datasets.DIGITS, query="addition", backend=backend
    )


ROUTES = {
    "tabulate": Task(sum, 10, uniform(10, 2), 2000),
    "compile": Task(datasets.add, 10, uniform(10, 16), 250),
    "infer": TASKS["eval8"]._replace(n_examples=500),
    "factor, a tree": TASKS["counts"]._replace(n_examples=60),
    "factor, loops": TASKS["sudoku"]._replace(n_examples=50),
    "search, parts": TASKS["order"]._replace(n_examples=500),
    "search, a number": TASKS["receipts"]._replace(n_examples=300),
}


def user_calls(task, count):
    """Yield each call as a function. A tenth of the bundled digits are labelled."""
    images, classes = load_digits(return_X_y=True)
    images, classes = images[classes < task.n_labels], classes[classes < task.n_labels]
    X, y, Z = examples(task, images, classes, np.random.default_rng(0), count)
    kb, known = load_kb(task.rule, range(task.n_labels)), (images[::10], classes[::10])
    net = mlp(task.n_labels, batch_size=128)
    estimator = AbductiveEstimator(net, kb, max_epochs=4, random_state=0, verbose=False)
    yield lambda: estimator.fit(X, y, labelled=known)
    yield lambda: estimator.predict(X)
    yield lambda: estimator.abduce(X, y)
    yield lambda: estimator.score_samples(X, y)
    scores = [torch.tensor(np.log(rows)) for rows in estimator.predict_concept_proba(X)]
    logits, lengths = pad_sequence(scores, batch_first=True), list(map(len, Z))
    loss, parts = AbductiveLoss(kb), [slice(i, i + 32) for i in range(0, count, 32)]
    yield lambda: [loss(logits[part], y[part], lengths=lengths[part]) for part in parts]
    grid = {"selector": ["posterior", "confidence"], "max_epochs": [1]}
    search = GridSearchCV(estimator, grid, cv=2, refit=False, scoring=log_likelihood)
    yield lambda: search.fit(X, y, labelled=known)


def measure_calls(name, factor):
    """Return the processor's seconds for each call, and the growth of the peak memory."""
    warnings.simplefilter("ignore")
    for call in user_calls(ROUTES["tabulate"], 64):
        call()
    seconds, before = [], peak_megabytes()
    for call in user_calls(ROUTES[name], factor * ROUTES[name].n_examples):
        started = time.process_time()
        call()
        seconds.append(time.process_time() - started)
    return seconds, peak_megabytes() - before


def calls(args):
    """Seconds for each call on about 4,000 of the bundled digits and on ten times as many, with an
    MLP for 4 epochs. The search makes 4 fits of one epoch. Each size has a process of its own.
    """
    header("Route", "fit", "predict", "abduce", "score_samples", "The loss", "Search", "MB")
    for name in args.routes or ROUTES:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            (small, little), (large, much) = pool.map(measure_calls, [name] * 2, [1, 10])
        cells = (f"{a:.2f}; {b:.2f}" for a, b in zip(small, large, strict=True))
        row(name, *cells, f"{little}; {much}")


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
    run(
        __doc__,
        calls,
        selectors,
        unseen,
        prediction,
        cold,
        seeds=1,
        extra=[("--routes", {"nargs": "*", "choices": list(ROUTES)})],
    )
