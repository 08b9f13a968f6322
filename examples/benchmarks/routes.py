"""The routes that are not a compiled diagram, beside supervised training on the same images."""

import numpy as np
import torch
from common import accuracy, header, percent, row, run, timed
from hard_tasks import TASKS, TERRAIN, examples

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import fetch_images
from ablkit.perception import lenet5

PRETRAINING_IMAGES = 100


def images_of(folder, n_labels):
    """Return the training and test images of the first digits, with their classes."""
    x, classes, x_test, test_classes = fetch_images("mnist", folder)
    train, test = classes < n_labels, test_classes < n_labels
    return x[train], classes[train], (x_test[test], test_classes[test])


def fit(task, net, images, classes, seed, count=None):
    X, y, Z = examples(task, images, classes, np.random.default_rng(seed), count)
    known = [np.flatnonzero(classes == c)[seed] for c in range(task.n_labels * task.labels_each)]
    labelled = (images[known], classes[known]) if known else None
    estimator = AbductiveEstimator(net, load_kb(task.rule, range(task.n_labels)), verbose=False)
    estimator.set_params(random_state=seed)
    return *timed(estimator.fit, X, y, labelled=labelled), X, Z


def route_of(estimator):
    return ", ".join(sorted({plan.route for plan in estimator.kb.plans.values()}))


def paths(args):
    """The share of 500 grids of test images whose predicted path is as cheap as the true one."""
    task = TASKS["paths"]
    images, classes, test = images_of(args.folder, task.n_labels)
    header("Seed", "Tiles, %", "Optimal paths, %", "Supervised, %", "Seconds")
    for seed in args.seeds:
        estimator, seconds, X, Z = fit(task, lenet5(task.n_labels), images, classes, seed)
        net = lenet5(task.n_labels, max_epochs=2).fit(np.concatenate(X), np.concatenate(Z))
        grids, y, tiles = examples(task, *test, np.random.default_rng(seed), 500)
        costs, shares = np.take(TERRAIN, tiles), []
        for model in (estimator.perception_, net):
            found = list(map(task.rule, model.predict(np.concatenate(grids)).reshape(500, -1)))
            shares.append(np.mean((costs * found).sum(axis=1) == (costs * y).sum(axis=1)))
        row(seed, percent(accuracy(estimator, *test)), *map(percent, shares), f"{seconds:.0f}")


def pretrained(args):
    """From a net that was trained on 100 labelled images, with a tenth of the examples."""
    header("Task", "Route", "Before, %", "After, %")
    for name in args.tasks or ["eval32", "counts", "order", "hash", "hashed_bit"]:
        task, before, after = TASKS[name], [], []
        images, classes, test = images_of(args.folder, task.n_labels)
        for seed in args.seeds:
            torch.manual_seed(seed)
            few = np.random.default_rng(seed).choice(len(images), PRETRAINING_IMAGES)
            net = lenet5(task.n_labels, max_epochs=60).fit(images[few], classes[few].astype(int))
            before.append((net.predict(test[0]) == test[1]).mean())
            estimator = fit(
                task, net.set_params(max_epochs=6), images, classes, seed, task.n_examples // 10
            )[0]
            after.append(accuracy(estimator, *test))
        row(name, route_of(estimator), percent(before), percent(after))


if __name__ == "__main__":
    run(
        __doc__,
        paths,
        pretrained,
        extra=[("--tasks", {"nargs": "*", "choices": list(TASKS)})],
    )
