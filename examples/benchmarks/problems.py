"""Formulas, a random forest, and sentencing."""

import csv

import numpy as np
from common import accuracy, header, percent, row, run, supervised, timed, warm_up
from judgments import write_judgments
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


def tf_idf():
    words = TfidfVectorizer(analyzer="char", ngram_range=(2, 3))
    return make_pipeline(words, LogisticRegression(C=100, solver="liblinear"))


def frozen_bert(texts):
    """Return an untrained net that has already read every sentence."""
    net = text_encoder(2 * len(FACTORS), lr=5e-3)
    net.adapt(np.array(texts, object))
    net.initialize().module_(texts)
    return net


def sentencing(args):
    """Real amounts, factors and terms, with synthetic texts: micro F1 of the factors; MAE in
    months. Each test case is written ten ways. TF-IDF gets 3 rounds and BERT 18 epochs; the net
    that sees only the labelled share gets as many steps.
    """
    (factors, amounts, months), test = cases(args.folder, "train"), cases(args.folder, "test")
    fitted = sentencing_kb().refit(factors.tolist(), amounts, months)
    print(f"MAE with the true factors: {error(fitted, *test):.3f}\n")
    test = [np.repeat(part, 10, axis=0) for part in test]
    header("Model", "Labelled", "The labelled share alone", "Abduction", "With `attributes`")
    for name in args.models:
        model = tf_idf() if name == "TF-IDF" else frozen_bert(write_judgments(factors, 0))
        epochs = 3 if name == "TF-IDF" else 18
        for share in (0.1, 0.5):
            results = []
            for seed in args.seeds:
                X = Examples(write_judgments(factors, [seed, 0]), context=amounts)
                X_test = Examples(write_judgments(test[0], [seed, 1]), context=test[1])
                labelled = np.random.default_rng(seed).permutation(len(X)) < share * len(X)
                known = np.where(labelled[:, None], factors, None)
                alone = {"max_epochs": 1 if name == "TF-IDF" else round(epochs / share)}
                results.append([])
                for rows, params in (
                    (labelled, alone),
                    (slice(None), {}),
                    (slice(None), {"curriculum": "attributes"}),
                ):
                    params = {"n_concepts": 9, "max_epochs": epochs, "random_state": seed} | params
                    estimator = AbductiveEstimator(model, sentencing_kb(), **params)
                    estimator.fit(X[rows], months[rows], concepts=known[rows])
                    predicted = estimator.predict_concepts(X_test)
                    f1 = f1_score(test[0], predicted, average="micro")
                    results[-1].append((f1, error(estimator.kb_, predicted, *test[1:])))
            row(
                name,
                f"{share:.0%}",
                *(f"{f1:.3f}; {mae:.3f}" for f1, mae in np.mean(results, axis=0)),
            )


if __name__ == "__main__":
    models = {"nargs": "+", "default": ["TF-IDF", "BERT"], "choices": ["TF-IDF", "BERT"]}
    run(__doc__, formulas, forest, sentencing, seeds=5, extra=[("--models", models)])
