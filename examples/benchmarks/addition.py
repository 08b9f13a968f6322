"""Addition of handwritten numbers, against a bare supervised loop."""

import numpy as np
from common import (
    accuracy,
    header,
    median,
    peak_megabytes,
    percent,
    row,
    run,
    supervised,
    timed,
    warm_up,
)

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import DIGITS, HEX_DIGITS, add, fetch_images, make_addition, rule_file
from ablkit.perception import LeNet5, lenet5

EPOCHS = 6


def rules(backend):
    if backend == "python":
        return load_kb(add, range(10))
    return load_kb(rule_file("addition"), DIGITS, query="addition", backend=backend)


def fit(backend, train, seed, epochs=EPOCHS, **params):
    """Load the rules and fit, so that the time includes the compile."""
    return AbductiveEstimator(
        lenet5(10), rules(backend), max_epochs=epochs, random_state=seed, **params
    ).fit(train.X, train.y)


def floor(args):
    """MNIST with LeNet-5 for 6 epochs. Each fit is timed against the floor runs on either side
    of it, which take as many images a step as it does.
    """
    data = fetch_images("mnist", args.folder)
    warm_up(data.x_train, data.y_train)
    results, floors = {tuple(case.split(":")): [] for case in args.cases}, []
    for seed in args.seeds:
        size = None
        for (backend, digits), runs in results.items():
            if size != (size := max(LeNet5.largest_batch, 4 * int(digits))):
                floors.append(supervised(lenet5(10, batch_size=size), *data, EPOCHS, seed))
            train = make_addition(data.x_train, data.y_train, digits=int(digits), random_state=seed)
            estimator, seconds = timed(fit, backend, train, seed)
            floors.append(supervised(lenet5(10, batch_size=size), *data, EPOCHS, seed))
            share = sum(epoch["abduction_time"] for epoch in estimator.history_) / seconds
            ratio = 2 * seconds / (floors[-1][1] + floors[-2][1])
            runs.append((accuracy(estimator, data.x_test, data.y_test), seconds, ratio, share))
    header(
        "Rules", "Digits", "Digits right, %", "Seconds", "Times the floor", "Abduction, % of time"
    )
    scores, seconds = np.transpose(floors)
    row("supervised floor", "", percent(scores), median(seconds, 1), "1", "")
    for (backend, digits), runs in results.items():
        scores, seconds, ratios, shares = np.transpose(runs)
        row(
            backend,
            digits,
            percent(scores),
            f"{np.median(seconds):.1f}",
            median(ratios, 2),
            f"{100 * shares.mean():.1f}",
        )
    print(f"\nPeak memory of all the runs: {peak_megabytes()} MB")


def small(args):
    """Fewer MNIST images at 1 digit, with Prolog rules and LeNet-5's own number of epochs."""
    data = fetch_images("mnist", args.folder)
    warm_up(data.x_train, data.y_train)
    header("Images", "Digits right, %", "Supervised, %", "Seconds", "Times the floor")
    for count in (600, 6_000, 20_000):
        few, runs = (data.x_train[:count], data.y_train[:count]), []
        for seed in args.seeds:
            train = make_addition(*few, random_state=seed)
            estimator, seconds = timed(fit, "prolog", train, seed, epochs=None)
            score, bare = supervised(lenet5(10), *few, *data[2:], len(estimator.history_), seed)
            runs.append((accuracy(estimator, *data[2:]), score, seconds, seconds / bare))
        ours, theirs, seconds, ratios = np.transpose(runs)
        row(
            f"{count:,}",
            percent(ours),
            percent(theirs),
            f"{np.median(seconds):.1f}",
            median(ratios, 2),
        )


def selectors(args):
    """MNIST at 1 digit, with Prolog rules and each selector's defaults."""
    data = fetch_images("mnist", args.folder)
    header("Selector", "Digits right, %")
    for selector in ("confidence", "a3bl"):
        trains = [
            make_addition(data.x_train, data.y_train, random_state=seed) for seed in args.seeds
        ]
        fits = [fit("prolog", train, seed, selector=selector) for seed, train in enumerate(trains)]
        row(
            selector, percent([accuracy(estimator, data.x_test, data.y_test) for estimator in fits])
        )


def hexadecimal(args):
    """EMNIST digits and letters with LeNet-5 for 6 epochs."""
    data = fetch_images("emnist_hex", args.folder)
    kb = load_kb(rule_file("hex_addition"), HEX_DIGITS, query="addition")
    header("Digits", "Symbols right, %")
    row(
        "supervised",
        percent([supervised(lenet5(16), *data, EPOCHS, seed)[0] for seed in args.seeds]),
    )
    for digits in (1, 2, 3):
        scores = []
        for seed in args.seeds:
            train = make_addition(
                data.x_train, data.y_train, digits=digits, base=16, random_state=seed
            )
            estimator = AbductiveEstimator(
                lenet5(16), kb, max_epochs=EPOCHS, random_state=seed
            ).fit(train.X, train.y)
            scores.append(accuracy(estimator, data.x_test, data.y_test))
        row(digits, percent(scores))


def noisy(args):
    """MNIST at 1 digit, with a fifth of the sums replaced by random ones."""
    data = fetch_images("mnist", args.folder)
    ways = {
        "deterministic rules": {"kb": rules("python")},
        "ProbLog noisy sum": {
            "kb": load_kb(
                rule_file("noisy_addition"), range(10), query="addition", backend="problog"
            )
        },
        "deterministic rules, `target_noise=0.2`": {"kb": rules("python"), "target_noise": 0.2},
    }
    header("Rules", "Digits right, %")
    for name, params in ways.items():
        scores = []
        for seed in args.seeds:
            train, rng = (
                make_addition(data.x_train, data.y_train, random_state=seed),
                np.random.default_rng(seed),
            )
            y = np.where(
                rng.random(len(train.y)) < 0.2,
                (train.y + rng.integers(1, 19, len(train.y))) % 19,
                train.y,
            )
            estimator = AbductiveEstimator(
                lenet5(10), max_epochs=EPOCHS, random_state=seed, **params
            ).fit(train.X, y)
            scores.append(accuracy(estimator, data.x_test, data.y_test))
        row(name, percent(scores))


def default_net(args):
    """MNIST at 15 digits, with Prolog rules and all defaults."""
    data = fetch_images("mnist", args.folder)
    header("Seed", "Digits right, %", "Sums right, %", "Seconds")
    for seed in args.seeds:
        train, test = (
            make_addition(x, y, digits=15, random_state=seed) for x, y in (data[:2], data[2:])
        )
        estimator, seconds = timed(
            AbductiveEstimator(kb=rules("prolog"), random_state=seed).fit, train.X, train.y
        )
        row(
            seed,
            percent(accuracy(estimator, data.x_test, data.y_test)),
            percent(estimator.score(test.X, test.y)),
            round(seconds),
        )


if __name__ == "__main__":
    cases = [
        *(f"prolog:{d}" for d in (1, 2, 4, 15, 100)),
        *(f"python:{d}" for d in (4, 15, 100)),
        "problog:4",
    ]
    option = {
        "nargs": "+",
        "default": cases,
        "metavar": "BACKEND:DIGITS",
        "help": "for the floor part",
    }
    run(
        __doc__,
        floor,
        small,
        selectors,
        hexadecimal,
        noisy,
        default_net,
        extra=[("--cases", option)],
    )
