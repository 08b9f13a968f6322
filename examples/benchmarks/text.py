"""`text_encoder` against logistic regression on the features of all-MiniLM-L6-v2.

The folder holds ag_news.csv (the test split of Zhang, Zhao and LeCun 2015), banking77.csv (that of
Casanueva et al. 2020), and LANGUAGE_text.txt with LANGUAGE_labels.txt (the training splits of the
tweets of Barbieri, Espinosa Anke and Camacho-Collados 2022).
"""

import csv

import numpy as np
import torch
from common import header, percent, row, run
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

from ablkit import AbductiveEstimator, load_kb
from ablkit.perception import text_encoder

BASELINE = "sentence-transformers/all-MiniLM-L6-v2"
N_TRAIN, N_TEST = 1000, 600


def tasks(folder):
    """Yield texts with their classes. The defaults were chosen on others, and on German tweets."""
    with open(folder / "ag_news.csv", encoding="utf-8") as file:
        news = [(f"{title}. {body}", topic) for topic, title, body in csv.reader(file)]
    yield "News topics", [news[i] for i in np.random.default_rng(0).permutation(len(news))[700:]]
    with open(folder / "banking77.csv", encoding="utf-8") as file:
        requests = list(csv.reader(file))[1:]
    intents = sorted({intent for _, intent in requests})[20:60]
    yield "40 banking intents", [request for request in requests if request[1] in intents]
    for language in ("english", "spanish", "arabic"):
        files = [folder / f"{language}_{part}.txt" for part in ("text", "labels")]
        columns = [path.read_text("utf-8").split("\n") for path in files]
        yield f"Sentiment, {language.title()}", list(zip(*columns, strict=True))


def embed(texts):
    tokenizer, model = AutoTokenizer.from_pretrained(BASELINE), AutoModel.from_pretrained(BASELINE)
    order, features = np.argsort(list(map(len, texts))), torch.empty(len(texts), 384)
    for rows in np.array_split(order, len(texts) // 32):
        tokens = tokenizer(list(texts[rows]), padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            states = model(**tokens).last_hidden_state
        features[rows] = (states * tokens["attention_mask"][..., None]).sum(dim=1)
    return torch.nn.functional.normalize(features).numpy()


def unordered(pair):
    return tuple(sorted(pair))


def pairs(args):
    """1,000 texts in pairs, whose target is their two classes in no order. Percent right of 600
    other texts. The baseline is also given every label.
    """
    header("Task", "text_encoder", "MiniLM and regression", "The same, with every label")
    for name, examples in tasks(args.folder):
        results = []
        for seed in args.seeds:
            chosen = np.random.default_rng(seed).permutation(len(examples))[: N_TRAIN + N_TEST]
            texts, names = np.array(examples, object)[chosen].T
            labels, classes = np.unique(names, return_inverse=True)
            features, kb = embed(texts), load_kb(unordered, range(len(labels)))
            y = list(map(unordered, classes[:N_TRAIN].reshape(-1, 2).tolist()))
            seen = []
            for model, X in ((text_encoder(len(labels)), texts), (LogisticRegression(), features)):
                X = X.reshape(-1, 2, *X.shape[1:])
                estimator = AbductiveEstimator(model, kb, random_state=seed).fit(X[: len(y)], y)
                seen.append(estimator.predict_concepts(X[len(y) :]).ravel())
            supervised = LogisticRegression().fit(features[:N_TRAIN], classes[:N_TRAIN])
            seen.append(supervised.predict(features[N_TRAIN:]))
            results.append(np.mean(np.equal(seen, classes[N_TRAIN:]), axis=1))
        row(name, *map(percent, np.transpose(results)))


if __name__ == "__main__":
    run(__doc__, pairs, seeds=1)
