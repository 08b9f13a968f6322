"""The torch loss, and prediction with the rules."""

import runpy
from pathlib import Path

import numpy as np
import torch
from common import header, median, percent, row, run, timed, warm_up
from hard_tasks import Task, examples, uniform

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import add, fetch_images, make_addition
from ablkit.nn import AbductiveLoss
from ablkit.perception import lenet5

LOOP = runpy.run_path(str(Path(__file__).parents[1] / "own_loop.py"))


def loss(args):
    """The loop of examples/own_loop.py on 15-digit sums, against itself with every label."""
    images, classes, test_images, test_classes = fetch_images("mnist", args.folder)
    warm_up(images, classes)

    def cross_entropy(logits, labels):
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), torch.tensor(labels).ravel())

    def trained(sums, seed, supervision):
        torch.manual_seed(seed)
        kb = load_kb(add, range(10))
        if supervision == "labels":
            return LOOP["train"](LOOP["convnet"](), X, sums.concepts.astype(int), cross_entropy)
        if supervision == "sums, compiled first":
            kb.observe(sums.y, 30)
        return LOOP["train"](LOOP["convnet"](), X, sums.y, AbductiveLoss(kb))

    results = {"labels": [], "sums, compiled first": [], "sums, compiled batch by batch": []}
    for seed in args.seeds:
        sums = make_addition(images, classes, digits=15, random_state=seed)
        X = LOOP["scaled"](sums.X)
        for name, own in results.items():
            net, seconds = timed(trained, sums, seed, name)
            right = net(LOOP["scaled"](test_images)).argmax(dim=1).numpy() == test_classes
            own.append((right.mean(), seconds))
    header("Trained on", "Digits, %", "Times the labels' loop")
    for name, own in results.items():
        right, seconds = np.transpose(own)
        row(name, percent(right), median(seconds / np.transpose(results["labels"])[1], 2))


def isbn(z):
    """Return the digits if the check digit is right."""
    return tuple(z) if (sum(z[::2]) + 3 * sum(z[1::2])) % 10 == 0 else None


def valid_isbn(rng):
    z = np.append([9, 7, 8], rng.integers(10, size=10))
    z[-1] = -(z[:-1:2].sum() + 3 * z[1::2].sum()) % 10
    return z


def reader(task, images, classes, count, seed):
    """Return an estimator that leaves alone a net that has seen `count` labelled images."""
    torch.manual_seed(seed)
    few = np.random.default_rng(seed).choice(np.flatnonzero(classes < task.n_labels), count)
    net = lenet5(task.n_labels).fit(images[few], classes[few].astype(int))
    X, y, _ = examples(task, images, classes, np.random.default_rng(seed), 8)
    kb = load_kb(task.rule, range(task.n_labels))
    return AbductiveEstimator(net.set_params(lr=0.0), kb, max_epochs=1, verbose=False).fit(X, y)


def least_seconds(function, X):
    return min(timed(function, X)[1] for _ in range(5))


def prediction(args):
    """Nets that were trained on some labels, on MNIST's test images. Times are the best of five."""
    images, classes, *test = fetch_images("mnist", args.folder)
    sevens = [(c == 7).astype(int) for c in (classes, test[1])]
    cases = {
        "Sums of 2 digits": (Task(add, 10, uniform(10, 2), 5000), classes, test[1], 20_000),
        "Sums of 30 digits": (Task(add, 10, uniform(10, 30), 333), classes, test[1], 20_000),
        "Counts of 64": (Task(sum, 2, uniform(2, 64), 156), *sevens, 1000),
        "ISBNs": (Task(isbn, 10, valid_isbn, 770), classes, test[1], 1200),
    }
    header("Task", "Concepts, %", "Labels alone, %", "predict, %", "Times perception", "Further")
    for name, (task, train_classes, test_classes, count) in cases.items():
        rows = []
        for seed in args.seeds:
            fitted = reader(task, images, train_classes, count, seed)
            X, y, Z = examples(task, test[0], test_classes, np.random.default_rng(seed))
            read, predicted = fitted.predict_concepts(X), fitted.predict(X)
            alone = [task.rule(z) == target for z, target in zip(read.tolist(), y, strict=True)]
            right = [ours == target for ours, target in zip(predicted, y, strict=True)]
            ratio = least_seconds(fitted.predict, X) / least_seconds(fitted.predict_concepts, X)
            if task.rule is sum:
                summed = fitted.predict_concept_proba(X)[..., 1].sum(axis=1)
                further = np.abs(predicted - y).mean() / np.abs(summed - y).mean()
            else:
                labels, proba = fitted.abduce(X, return_proba=True)
                further = proba.mean() - (labels == Z).all(axis=1).mean()
            rows.append(((read == Z).mean(), np.mean(alone), np.mean(right), ratio, further))
        *shares, ratios, further = np.transpose(rows)
        row(name, *map(percent, shares), median(ratios, 2), median(further, 3))


if __name__ == "__main__":
    run(__doc__, loss, prediction)
