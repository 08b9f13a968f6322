"""A table that composes relations, learned with the labels of MNIST images from short chains."""

import itertools
import time

import numpy as np
from common import accuracy, header, median, percent, row, run, warm_up

from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.datasets import fetch_images
from ablkit.perception import lenet5

NONE = 9
PROLOG = """
logic_forward([First|Rest], Y) :- chain(Rest, First, Y).
chain([], R, R).
chain([_|_], 9, 9).
chain([Next|Rest], R, Y) :- compose(R, Next, S), chain(Rest, S, Y).
"""


def chain(z, table):
    """Compose nine relations from the left. The tenth value says that nothing follows."""
    relation = z[0]
    for step in z[1:]:
        if relation != NONE:
            relation = table[relation, step]
    return relation


def wrapped_chain(z, table):
    """Compose three relations by a table of digits, each of which stands for one of them."""
    value = z[0]
    for step in z[1:]:
        value = table[value % 3, step]
    return value


def directions(rng):
    """The compass points and "here". Opposite steps leave the direction open."""
    points = list(itertools.product((-1, 0, 1), repeat=2))
    table = np.full((9, 9), NONE)
    for (i, a), (j, b) in itertools.product(enumerate(points), repeat=2):
        if min(np.multiply(a, b)) >= 0:
            table[i, j] = points.index(tuple(np.sign(np.add(a, b))))
    return table


TASKS = {
    "9x9, directions": (chain, directions),
    "9x9, sums modulo 9": (chain, lambda rng: np.add.outer(range(9), range(9)) % 9),
    "9x9, random": (chain, lambda rng: rng.integers(10, size=(9, 9))),
    "3x3, random": (wrapped_chain, lambda rng: rng.integers(10, size=(3, 3))),
}


def rules(rule, size, backend):
    pairs = list(itertools.product(range(size), repeat=2))
    if backend == "python":
        return load_kb(rule, range(size), unknown={f"table[{a}, {b}]": range(10) for a, b in pairs})
    unknown = {f"compose({a}, {b})": range(10) for a, b in pairs}
    return load_kb({"chain.pl": PROLOG}, range(size), backend=backend, unknown=unknown)


def short_chains(images, classes, rule, table, rng):
    """Use each image once, in chains of two and three by turns."""
    order = rng.permutation(np.flatnonzero(classes < len(table)))
    rows = np.split(order, np.cumsum([2, 3] * (len(order) // 5)))[:-1]
    return Examples([images[r] for r in rows]), [int(rule(classes[r], table)) for r in rows]


def long_chains(images, classes, rule, table, rng, count=1000):
    """Draw chains of ten. Most random ones have no answer, so each step keeps one if it can."""
    members = [np.flatnonzero(classes == label) for label in range(len(table))]
    rows = []
    for _ in range(count):
        z = []
        while len(z) < 10:
            steps = rng.permutation(len(table)).tolist()
            z.append(next((x for x in steps if rule([*z, x], table) != NONE), steps[0]))
        rows.append([rng.choice(members[label]) for label in z])
    return images[rows], [int(rule(classes[r], table)) for r in rows]


def tables(args):
    """Every entry is unknown, with ten values. Training has chains of 2 and 3 images with their
    results, and one labelled image of each relation. The test chains have 10 test images.
    """
    images, classes, test_images, test_classes = fetch_images("mnist", args.folder)
    warm_up(images, classes)
    header("Table", "Whole table right", "Entries, %", "Images, %", "Chains of 10, %", "Seconds")
    for name, (rule, make_table) in TASKS.items():
        if args.backend != "python" and rule is not chain:
            continue
        results = []
        for seed in args.seeds:
            rng = np.random.default_rng(seed)
            table = make_table(rng)
            X, y = short_chains(images, classes, rule, table, rng)
            few = [rng.choice(np.flatnonzero(classes == label)) for label in range(len(table))]
            started = time.process_time()
            est = AbductiveEstimator(
                lenet5(len(table)),
                rules(rule, len(table), args.backend),
                max_epochs=args.epochs,
                random_state=seed,
                verbose=False,
            ).fit(X, y, labelled=(images[few], classes[few]))
            seconds, seen = time.process_time() - started, test_classes < len(table)
            results.append(
                (
                    np.mean(list(est.facts_.values()) == table.ravel()),
                    accuracy(est, test_images[seen], test_classes[seen]),
                    est.score(*long_chains(test_images, test_classes, rule, table, rng)),
                    seconds,
                )
            )
        entries, labels, chains, seconds = np.transpose(results)
        whole = f"{np.sum(entries == 1)} of {len(entries)}"
        row(name, whole, percent(entries), percent(labels), percent(chains), median(seconds, 0))


if __name__ == "__main__":
    options = [("--backend", {"default": "python"}), ("--epochs", {"type": int})]
    run(__doc__, tables, extra=options)
