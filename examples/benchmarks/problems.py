"""Formulas, a random forest, and sentencing."""

import csv

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline

from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.datasets import (
    FACTORS,
    FORMULA_SYMBOLS,
    evaluate_formula,
    fetch_images,
    load_digit_sums,
    make_formulas,
    sentencing_kb,
)
from ablkit.metrics import concept_accuracy
from ablkit.perception import lenet5, text_encoder
from common import accuracy, header, percent, row, run, supervised, timed, warm_up
from judgments import write_judgments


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


def cases(folder, split):
    rows = table(folder / "sentencing.csv", split)
    factors = np.array([[int(entry[name]) for name in FACTORS] for entry in rows])
    return (
        factors,
        np.array([float(entry["amount"]) for entry in rows]),
        np.array([float(entry["months"]) for entry in rows]),
    )


def error(kb, factors, amounts, months):
    """Return the mean absolute error of the learned formula, which takes any factors."""
    return np.abs(
        (1 + factors @ kb.params["w"]) * (kb.params["a"] * amounts + kb.params["b"]) - months
    ).mean()


def sentencing(args):
    """Real amounts, factors and terms, with synthetic texts: micro F1 of the factors; MAE in months."""
    (factors, amounts, months), test = cases(args.folder, "train"), cases(args.folder, "test")
    print(
        f"MAE with the true factors: {error(sentencing_kb().refit(factors.tolist(), amounts, months), *test):.3f}\n"
    )
    models = {
        "TF-IDF": lambda: make_pipeline(
            TfidfVectorizer(analyzer="char", ngram_range=(2, 3)),
            LogisticRegression(C=100, solver="liblinear"),
        ),
        "frozen BERT": lambda: text_encoder(2 * len(FACTORS)),
    }
    header(
        "Model",
        "Labelled",
        "The labelled share alone",
        "Abduction",
        "Abduction, `attributes` curriculum",
    )
    for name in args.models:
        for share in (0.1, 0.5):
            results = []
            for seed in args.seeds:
                X, X_test = (
                    Examples(write_judgments(z, [seed, len(z)]), context=m)
                    for z, m, _ in ((factors, amounts, months), test)
                )
                labelled = np.random.default_rng(seed).permutation(len(X)) < share * len(X)
                known, results = np.where(labelled[:, None], factors, None), [*results, []]
                for rows, curriculum in (
                    (labelled, None),
                    (slice(None), None),
                    (slice(None), "attributes"),
                ):
                    estimator = AbductiveEstimator(
                        models[name](),
                        sentencing_kb(),
                        n_concepts=9,
                        curriculum=curriculum,
                        max_epochs=args.epochs,
                        random_state=seed,
                    )
                    predicted = estimator.fit(
                        X[rows], months[rows], concepts=known[rows]
                    ).predict_concepts(X_test)
                    results[-1].append(
                        (
                            f1_score(test[0], predicted, average="micro"),
                            error(estimator.kb_, predicted, *test[1:]),
                        )
                    )
            row(
                name,
                f"{share:.0%}",
                *(f"{f1:.3f}; {mae:.3f}" for f1, mae in np.mean(results, axis=0)),
            )


if __name__ == "__main__":
    options = {
        "--models": {"nargs": "+", "default": ["TF-IDF", "frozen BERT"]},
        "--epochs": {"type": int, "default": 8, "help": "for sentencing"},
    }
    run(__doc__, formulas, forest, sentencing, seeds=5, extra=options.items())
