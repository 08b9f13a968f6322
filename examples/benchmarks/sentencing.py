"""Sentencing on the real judgments. FOLDER is the unpacked data set of AbductiveLearning/SS-ABL."""

import re

import numpy as np
import scipy.sparse
import torch
from common import header, row, run
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from skorch import NeuralNetClassifier

from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.datasets import FACTORS, load_labelled_sentences, load_sentencing, sentencing_kb
from ablkit.perception import OneCycle

RECOMMENDS_A_TERM = re.compile("量刑建议|建议.*(有期徒刑|拘役|管制)")
STEPS, BATCH = 280, 16


class Features:
    """TF-IDF of each line's characters, pairs and triples, fitted on the training texts."""

    def __init__(self, texts):
        self.words = TfidfVectorizer(
            analyzer="char", ngram_range=(1, 3), min_df=5, dtype=np.float32
        )
        self.words.fit([line for text in texts for line in text.split("\n")])
        self.known = {}

    def __call__(self, text):
        if text not in self.known:
            self.known[text] = self.words.transform(text.split("\n"))
        return self.known[text]

    def __deepcopy__(self, memo):
        return self


class Reader(torch.nn.Module):
    """Scores each sentence linearly. A factor holds as much as its likeliest sentence says."""

    def __init__(self, features):
        super().__init__()
        self.features = features
        self.weight = torch.nn.Parameter(torch.zeros(len(features.words.idf_), len(FACTORS)))
        self.bias = torch.nn.Parameter(torch.zeros(len(FACTORS)))

    def forward(self, texts):
        parts = list(map(self.features, texts))
        rows = scipy.sparse.vstack(parts, "csr")
        with torch.no_grad():
            scores = torch.from_numpy(rows @ self.weight.numpy(force=True))
            sizes = [part.shape[0] for part in parts]
            best = torch.stack([part.argmax(dim=0) for part in scores.split(sizes)]).numpy()
        # Only each factor's best sentence gets a gradient.
        chosen = rows[(best + (np.cumsum(sizes) - sizes)[:, None]).ravel()].tocoo()
        cells = torch.from_numpy(chosen.col.astype(int) * len(FACTORS) + chosen.row % len(FACTORS))
        terms = self.weight.view(-1).index_select(0, cells) * torch.from_numpy(chosen.data)
        logits = torch.zeros(chosen.shape[0]).index_add(
            0, torch.from_numpy(chosen.row).long(), terms
        )
        return logits.view(len(texts), -1) + self.bias


def cases(folder, part, keeps):
    split, sentences = load_sentencing(folder, part), load_labelled_sentences(folder, part)
    kept = [[pair for pair in zip(*case, strict=True) if keeps(pair[0])] for case in sentences]
    texts = ["\n".join(text for text, _ in case) for case in kept]
    return Examples(texts, context=split.X.context), split.y, split.concepts, kept


def fit(features, kb, X, y, known, sentences, seed):
    net = NeuralNetClassifier(
        Reader,
        module__features=features,
        optimizer=torch.optim.Adam,
        lr=0.1,
        batch_size=BATCH,
        callbacks=[OneCycle()],
        verbose=0,
    )
    epochs = STEPS // -(-len(y) // BATCH)
    estimator = AbductiveEstimator(
        net, kb, n_concepts=len(FACTORS), max_epochs=epochs, random_state=seed
    )
    texts, stated = zip(*sentences, strict=True)
    return estimator.fit(X, y, concepts=known, labelled=(list(texts), np.array(stated)))


def scores(estimator, kb, X, months, factors):
    """Return the factors' micro F1, and the error of the formula, which takes any factors."""
    predicted, params = estimator.predict_concepts(X.instances), kb.params
    terms = (1 + predicted @ params["w"]) * (params["a"] * np.array(X.context) + params["b"])
    return f1_score(factors, predicted, average="micro"), np.abs(terms - months).mean()


def judgments(args):
    """Micro F1 of the factors; MAE in months. Each seed draws the labelled cases, whose single
    sentences are labelled too. Both fits take about as many steps.
    """
    header("Texts", "Labelled", "The labels alone", "Abduction")
    for name, keeps in (
        ("Whole", lambda _: True),
        ("No recommended term", lambda text: not RECOMMENDS_A_TERM.search(text)),
    ):
        X, y, factors, sentences = cases(args.folder, "train", keeps)
        features, test = Features(X.instances), cases(args.folder, "test", keeps)[:3]
        for share in (0.1, 0.5):
            results = []
            for seed in args.seeds:
                chosen = np.random.default_rng(seed).permutation(len(y)) < share * len(y)
                stated = [pair for case in np.flatnonzero(chosen) for pair in sentences[case]]
                known, few = np.where(chosen[:, None], factors, None), X[chosen]
                no_rules = load_kb(len, (0, 1)), few.instances, [None] * len(few)
                alone = fit(features, *no_rules, known[chosen], stated, seed)
                formula = sentencing_kb().refit(factors[chosen].tolist(), few.context, y[chosen])
                ours = fit(features, sentencing_kb(), X, y, known, stated, seed)
                results.append([scores(alone, formula, *test), scores(ours, ours.kb_, *test)])
            cells = (f"{f1:.3f}; {mae:.3f}" for f1, mae in np.mean(results, axis=0))
            row(name, f"{share:.0%}", *cells)


if __name__ == "__main__":
    run(__doc__, judgments, seeds=5)
