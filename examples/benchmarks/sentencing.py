"""Sentencing on the real judgments. FOLDER is the unpacked data set of AbductiveLearning/SS-ABL."""

import re

import numpy as np
import scipy.sparse
from common import header, row, run
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from ablkit import AbductiveEstimator, Examples
from ablkit.datasets import FACTORS, load_labelled_sentences, load_sentencing, sentencing_kb

RECOMMENDS_A_TERM = re.compile("量刑建议|建议.*(有期徒刑|拘役|管制)")
ROUNDS = 1
SURE = 0.8  # Rare factors are weighted up, so a doubtful text would do much harm.


class Features:
    """Which pairs of characters each line of a text holds, among those of the training texts."""

    def __init__(self, texts):
        self.words = CountVectorizer(analyzer="char", ngram_range=(2, 2), min_df=3, binary=True)
        self.words.fit([line for text in texts for line in text.split("\n")])
        self.known = {}

    def __call__(self, text):
        if text not in self.known:
            self.known[text] = self.words.transform(text.split("\n"))
        return self.known[text]

    def __deepcopy__(self, memo):
        return self


class BySentence(ClassifierMixin, BaseEstimator):
    """A sparse logistic regression on sentences. A text has a factor if any sentence does.

    Texts of one sentence train it first. Then a longer text with the factor adds its likeliest
    sentence, and one without adds them all.
    """

    def __init__(self, features=None):
        self.features = features

    def fit(self, texts, y, sample_weight=None):
        rows, starts, owner = self._sentences(texts)
        y, weights = (
            np.asarray(y)[owner],
            np.ones(len(texts)) if sample_weight is None else sample_weight,
        )
        is_single = (np.bincount(owner) == 1)[owner]
        self.classes_, self.model_ = np.arange(2), None
        if self._learn(rows, y, weights[owner], is_single) and not is_single.all():
            scores = self.model_.decision_function(rows)
            is_best = scores == np.maximum.reduceat(scores, starts)[owner]
            self._learn(rows, y, weights[owner], (is_best | (y == 0)) & (weights[owner] > SURE))
        return self

    def _learn(self, rows, y, weights, used):
        if len(set(y[used])) == 2:
            model = LogisticRegression(
                solver="liblinear", l1_ratio=1, class_weight="balanced", random_state=0
            )
            self.model_ = model.fit(rows[used], y[used], weights[used])
        return self.model_

    def predict_proba(self, texts):
        rows, starts, _ = self._sentences(texts)
        own = self.model_.predict_proba(rows)[:, 1] if self.model_ else np.zeros(rows.shape[0])
        chances = np.maximum.reduceat(own, starts)
        return np.stack([1 - chances, chances], axis=1)

    def _sentences(self, texts):
        parts = list(map(self.features, texts))
        sizes = np.array([part.shape[0] for part in parts])
        owner = np.repeat(np.arange(len(parts)), sizes)
        return scipy.sparse.vstack(parts, "csr"), np.cumsum(sizes) - sizes, owner


def cases(folder, part, keeps):
    split, sentences = load_sentencing(folder, part), load_labelled_sentences(folder, part)
    kept = [[pair for pair in zip(*case, strict=True) if keeps(pair[0])] for case in sentences]
    texts = ["\n".join(text for text, _ in case) for case in kept]
    return Examples(texts, context=split.X.context), split.y, split.concepts, kept


def scores(predicted, kb, X, months, factors):
    """Return the factors' micro F1, and the error of the formula, which takes any factors."""
    terms = (1 + predicted @ kb.params["w"]) * (
        kb.params["a"] * np.array(X.context) + kb.params["b"]
    )
    return f1_score(factors, predicted, average="micro"), np.abs(terms - months).mean()


def compare(model, train, chosen, test, seed):
    """Return the scores from the chosen cases' labels alone, and from abduction on all cases."""
    X, y, factors, sentences = train
    texts, stated = zip(
        *(pair for case in np.flatnonzero(chosen) for pair in sentences[case]), strict=True
    )
    alone = [model.fit(texts, own).predict_proba(test[0].instances) for own in np.transpose(stated)]
    formula = sentencing_kb().refit(factors[chosen].tolist(), X[chosen].context, y[chosen])
    ours = AbductiveEstimator(
        model, sentencing_kb(), n_concepts=len(FACTORS), max_epochs=ROUNDS, random_state=seed
    )
    ours.fit(X, y, np.where(chosen[:, None], factors, None), (list(texts), np.array(stated)))
    return (
        scores(np.argmax(alone, axis=2).T, formula, *test),
        scores(ours.predict_concepts(test[0]), ours.kb_, *test),
    )


def judgments(args):
    """Micro F1 of the factors; MAE in months. Each seed draws the labelled cases, whose single
    sentences are labelled too.
    """
    header("Texts", "Labelled", "The labels alone", "Abduction")
    for name, keeps in (
        ("Whole", lambda _: True),
        ("No recommended term", lambda text: not RECOMMENDS_A_TERM.search(text)),
    ):
        train, test = (cases(args.folder, part, keeps) for part in ("train", "test"))
        model, count = BySentence(Features(train[0].instances)), len(train[0])
        for share in (0.1, 0.5):
            results = []
            for seed in args.seeds:
                chosen = np.random.default_rng(seed).permutation(count) < share * count
                results.append(compare(model, train, chosen, test[:3], seed))
            cells = (f"{f1:.3f}; {mae:.3f}" for f1, mae in np.mean(results, axis=0))
            row(name, f"{share:.0%}", *cells)


if __name__ == "__main__":
    run(__doc__, judgments, seeds=5)
