"""One recipe on strong and weak targets. The last third was held out while it was chosen."""

import contextlib
import itertools
import time
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from common import arguments, calibration_error, header, percent, row
from equations import splits
from problems import flattened, formula_splits
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from ablkit import AbductiveEstimator, datasets, load_kb
from ablkit.perception import lenet5


@dataclass
class Task:
    """What to fit, and single instances with the indices of their labels to test on.

    `truth` holds the label indices of the training instances, for the supervised floor alone.
    """

    kb: Any
    X: Any
    y: Any
    test: tuple
    params: dict = field(default_factory=dict)
    labelled: Any = None
    metric: str = "right"
    truth: Any = None

    def score(self, proba):
        truth = self.test[1]
        if self.metric == "AUC":
            return roc_auc_score(truth, proba[:, 1])
        if self.metric == "rate off by":
            return abs(proba.argmax(axis=1).mean() - truth.mean())
        return (proba.argmax(axis=1) == truth).mean()


def mnist(folder, below=10):
    data = datasets.fetch_images("mnist", folder)
    return *data[:2], (data.x_test[data.y_test < below], data.y_test[data.y_test < below])


def written(images, classes, digits, rng):
    """Return an image for each digit, using every image before any is used again."""
    picks = np.empty(np.shape(digits), int)
    for digit in np.unique(digits):
        places = np.equal(digits, digit)
        picks[places] = np.resize(rng.permutation(np.flatnonzero(classes == digit)), places.sum())
    return images[picks]


def addition(digits):
    def make(folder, rng):
        *train, test = mnist(folder)
        split = datasets.make_addition(*train, digits=digits, random_state=rng)
        return Task(load_kb(datasets.add, range(10)), split.X, split.y, test, truth=split.concepts)

    return make


def total(length, count=5000):
    def make(folder, rng):
        images, classes, test = mnist(folder)
        picks = rng.integers(len(images), size=(count, length))
        Z = classes[picks]
        return Task(load_kb(sum, range(10)), images[picks], Z.sum(axis=1), test, truth=Z)

    return make


def chess(folder, rng):
    *train, test = mnist(folder, below=6)
    boards = datasets.make_chess(*train, random_state=rng)
    kb = load_kb(datasets.any_attack, datasets.PIECES)
    return Task(kb, boards.X, boards.y, test, truth=kb.encode(boards.concepts.ravel()))


def is_iban(z):
    remainder = 0
    for digit in z:
        remainder = (10 * remainder + digit) % 97
    return remainder == 1


def is_isbn(z):
    return (sum(z[::2]) + 3 * sum(z[1::2])) % 10 == 0


def valid(rule, length, count):
    """Only valid numbers, and ten labelled images of each digit."""

    def make(folder, rng):
        images, classes, test = mnist(folder)
        drawn = rng.integers(10, size=(200 * count, length)).tolist()
        labels = np.repeat(np.arange(10), 10)
        both = [*np.ravel([z for z in drawn if rule(z)][:count]), *labels]
        X, own = np.split(written(images, classes, both, rng), [count * length])
        X = X.reshape(count, length, *X.shape[1:])
        kb, truth = load_kb(rule, range(10)), both[: count * length]
        return Task(kb, X, [True] * count, test, labelled=(own, labels), truth=truth)

    return make


def different(folder, rng):
    """Nine different digits, and one labelled image of each."""
    images, classes, test = mnist(folder, below=9)
    Z = [rng.permutation(9) for _ in range(2000)]
    X = written(images, classes, Z, rng)
    kb = load_kb(lambda z: len(set(z)) == len(z), range(9))
    labelled = written(images, classes, range(9), rng), range(9)
    return Task(kb, X, [True] * 2000, test, labelled=labelled, truth=Z)


def bags(folder, rng):
    """500 bags of 100 images. Half of them hold three nines."""
    images, classes, test = mnist(folder)
    positive = (np.arange(500)[:, None] < 250) & (np.arange(100) < 3)
    Z = rng.permuted(positive, axis=1)
    X = written(images, classes == 9, Z, rng)
    test = test[0], test[1] == 9
    return Task(load_kb(any, (0, 1)), X, positive.any(axis=1), test, metric="AUC", truth=Z)


def counts(table, positive, model):
    """The number of positives in each of 500 bags of 64 rows. Other rows are tested."""

    def make(folder, rng):
        rows, classes = table(return_X_y=True)
        train, test = np.split(rng.permutation(len(rows)), [len(rows) * 2 // 3])
        picks, labels = rng.choice(train, (500, 64)), classes == positive
        data = rows[picks], labels[picks].sum(axis=1), (rows[test], labels[test])
        return Task(load_kb(sum, (0, 1)), *data, {"perception": model}, metric="rate off by")

    return make


def weighted(z, weight):
    return sum(z[:2]) + weight * sum(z[2:])


def compared(rule, length):
    """Rules that only compare digits, on 24,000 images."""

    def make(folder, rng):
        images, classes, test = mnist(folder)
        Z = rng.integers(10, size=(24_000 // length, length))
        X, y = written(images, classes, Z, rng), list(map(rule, Z.tolist()))
        return Task(load_kb(rule, range(10)), X, y, test, truth=Z)

    return make


def peaks(z):
    return tuple(z[i - 1] < z[i] > z[i + 1] for i in range(1, len(z) - 1))


def rises(z):
    return sum(a < b for a, b in itertools.pairwise(z))


def inversions(z):
    return sum(a > b for a, b in itertools.combinations(z, 2))


def rare(folder, rng):
    """One image in twenty is a nine, and a weight in the rule is unknown."""
    images, classes, (test_images, test_classes) = mnist(folder)
    labels = rng.random((4000, 4)) < 0.05
    kb = load_kb(weighted, (0, 1), unknown={"weight": [1, 2, 3]})
    X, y = written(images, classes == 9, labels, rng), labels @ [1, 1, 2, 2]
    return Task(kb, X, y, (test_images, test_classes == 9))


def pretrained(make, count=6000):
    """The same task, for a net that has learned some labelled images. Scores are gains."""

    def remake(folder, rng):
        task, (images, classes, _) = make(folder, rng), mnist(folder)
        torch.manual_seed(0)
        task.params["perception"] = lenet5(10).fit(images[:count], classes[:count].astype(int))
        task.labelled, task.metric = None, "gain"
        return task

    return remake


def parity(folder, rng):
    task = addition(1)(folder, rng)
    return Task(
        load_kb(lambda z: sum(z) % 2, range(10)), task.X[:3000], task.y[:3000] % 2, task.test
    )


def formulas(folder, rng):
    train, test = formula_splits(folder, rng)
    kb = load_kb(datasets.evaluate_formula, datasets.FORMULA_SYMBOLS)
    return Task(kb, train.X, train.y, flattened(test), truth=flattened(train)[1])


def equations(folder, rng):
    train, _, test = splits(folder, "DBA", int(rng.integers(2**31)))
    codes = np.array([datasets.SYMBOLS.index(symbol) for z in test.concepts for symbol in z])
    test = np.concatenate(test.X), codes
    return Task(datasets.equation_kb(), train.X, train.y, test, {"n_init": 4})


def cifar(folder, rng):
    data = datasets.fetch_images("cifar10_20k", folder)
    split = datasets.make_addition(*data[:2], random_state=rng)
    return Task(
        load_kb(sum, range(10)),
        split.X,
        split.y,
        data[2:],
        {"perception": None},
        truth=split.concepts,
    )


TREES = HistGradientBoostingClassifier(max_bins=32)  # With weights, each bin costs a sort.
CHOSEN_ON = {
    "addition1": addition(1),
    "addition100": addition(100),
    "chess": chess,
    "sum64": total(64),
    "iban": valid(is_iban, 20, 300),
    "different": different,
    "bags": bags,
    "cancer-trees": counts(load_breast_cancer, 0, TREES),
    "cancer-net": counts(load_breast_cancer, 0, None),
    "rare": rare,
    "peaks": compared(peaks, 8),
    "pretrained-sum64": pretrained(total(64, 200)),
    "pretrained-parity": pretrained(parity),
    "weak-iban": pretrained(valid(is_iban, 20, 300), 100),
}
HELD_OUT = {
    "formulas": formulas,
    "equations": equations,
    "cifar": cifar,
    "isbn": valid(is_isbn, 13, 500),
    "rises": compared(rises, 6),
    "inversions": compared(inversions, 4),
    "sum256": total(256),
    "eights-trees": counts(load_digits, 8, TREES),
    "eights-net": counts(load_digits, 8, None),
}
WITHOUT = {
    "nothing": contextlib.nullcontext(),
    "smoothing": patch("ablkit.estimator._fitting._SMOOTHING", 0),
    "hints": patch("ablkit.training.find_hints", lambda *_: None),
    "naming": patch("ablkit.estimator._fitting._FEW_EACH", 0),
    "balance": patch("ablkit.estimator._fitting.Fit._balance", lambda *_: (0, 0.0)),
    "scaling": patch("ablkit.perception._nets._step_scale", lambda _: 1),
    "damping": patch(
        "ablkit.training._net_learner.NetLearner._damped", lambda _, labels, __: labels
    ),
    "recalibration": patch("ablkit.training._loop.recalibrated", lambda batch, _: batch),
}


def measure(task, seed, **params):
    """Return the task's score, the calibration error and the processor's seconds."""
    params = {"perception": lenet5(len(task.kb.labels))} | task.params | params
    estimator, started = (
        AbductiveEstimator(kb=task.kb, random_state=seed, **params),
        time.process_time(),
    )
    model = estimator.fit(task.X, task.y, labelled=task.labelled).perception_
    seconds, (instances, truth) = time.process_time() - started, task.test
    proba = model.predict_proba(instances.astype(np.float32))
    start = params["perception"].score(instances, truth) if task.metric == "gain" else 0
    return task.score(proba) - start, calibration_error(proba, truth), seconds


def main():
    tasks = CHOSEN_ON | HELD_OUT
    options = {
        "--without": {"choices": WITHOUT, "default": "nothing", "help": "a mechanism to ablate"},
        "--selector": {"default": "posterior"},
    }
    args = arguments(__doc__, tasks, seeds=5, extra=options.items())
    header("Task", "Metric", "Score, %", "Most calibration error", "Seconds")
    for name in args.parts or tasks:
        results = []
        for seed in args.seeds:
            task = tasks[name](args.folder, np.random.default_rng(seed))
            with WITHOUT[args.without]:
                results.append(measure(task, seed, selector=args.selector))
        scores, errors, seconds = np.transpose(results)
        row(name, task.metric, percent(scores), f"{errors.max():.3f}", round(np.median(seconds)))


if __name__ == "__main__":
    main()
