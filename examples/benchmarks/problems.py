"""Formulas, and a random forest."""

import csv

import numpy as np
from common import accuracy, header, percent, row, run, supervised, timed, warm_up
from sklearn.ensemble import RandomForestClassifier

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import (
    FORMULA_SYMBOLS,
    evaluate_formula,
    fetch_images,
    load_digit_sums,
    make_formulas,
)
from ablkit.metrics import concept_accuracy
from ablkit.perception import lenet5


def table(path, split):
    with path.open(encoding="utf-8") as file:
        return [entry for entry in csv.DictReader(file) if entry["split"] == split]


def formula_splits(folder, seed):
    data = fetch_images("crohme_symbols", folder)
    formulas = (
        [entry["expr"] for entry in table(folder / "hwf_formulas.csv", split)]
        for split in ("train", "test")
    )
    return [
        make_formulas(*images, texts, random_state=seed)
        for images, texts in zip((data[:2], data[2:]), formulas, strict=True)
    ]


def flattened(split):
    return np.concatenate(split.X), np.array(
        [FORMULA_SYMBOLS.index(symbol) for z in split.concepts for symbol in z]
    )


def formulas(args):
    """10,000 formulas of length 1 to 7, from a Python evaluator, with LeNet-5 for 6 epochs."""
    header(
        "Seed", "Symbols right, %", "Supervised, %", "Formulas right, %", "Seconds with the compile"
    )
    for seed in args.seeds:
        train, test = formula_splits(args.folder, seed)
        warm_up(*flattened(train))
        estimator = AbductiveEstimator(
            lenet5(14), load_kb(evaluate_formula, FORMULA_SYMBOLS), max_epochs=6, random_state=seed
        )
        _, seconds = timed(estimator.fit, train.X, train.y)
        floor = supervised(lenet5(14), *flattened(train), *flattened(test), 6, seed)[0]
        row(
            seed,
            percent(accuracy(estimator, *flattened(test))),
            percent(floor),
            percent(estimator.score(test.X, test.y)),
            f"{seconds:.1f}",
        )


def forest(args):
    """A random forest on 1,500 sums of the bundled digits, with 2% of the concepts labelled."""
    scores = []
    for seed in args.seeds:
        train, test = load_digit_sums(random_state=seed)
        known = np.where(
            np.random.default_rng(seed).random(train.concepts.shape) < 0.02, train.concepts, None
        )
        estimator = AbductiveEstimator(
            RandomForestClassifier(), load_kb(sum, range(10)), random_state=seed
        )
        scores.append(
            concept_accuracy(estimator.fit(train.X, train.y, concepts=known), test.X, test.concepts)
        )
    print(f"Digits right, %: {percent(scores)}")


if __name__ == "__main__":
    run(__doc__, formulas, forest, seeds=5)
