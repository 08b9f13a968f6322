"""PSP's masks, and the queries that selectors put to rules with no diagram."""

import timeit

import numpy as np
import torch
from common import header, percent, row, run
from sklearn.model_selection import GridSearchCV

from ablkit import AbductiveEstimator, datasets, load_kb
from ablkit.metrics import concept_accuracy
from ablkit.perception import mlp
from ablkit_selectors import PONSS, POSS, PSP, RACOS, SRACOS, SSRACOS, top_masks

BUDGETS = 1, 2, 5, 15, 50
LEVEL = 0.95


def masks(args):
    """1,000 masks of length 1,000; the best of five."""
    p = np.random.default_rng(0).random(1000)
    seconds = min(timeit.repeat(lambda: top_masks(p, 1000), number=1, repeat=5))
    print(f"Milliseconds: {1000 * seconds:.1f}")


def grid(args):
    """Sums of the bundled digits, with Prolog rules and otherwise defaults: the mean score of
    five folds.
    """
    train, _ = datasets.load_digit_sums(random_state=0)
    kb = load_kb(datasets.rule_file("addition"), datasets.DIGITS, query="addition")
    options = {"tau": [2, 5], "selector": ["confidence", "a3bl", "psp"]}
    search = GridSearchCV(AbductiveEstimator(kb=kb, random_state=0), options, n_jobs=2)
    results = search.fit(train.X, train.y).cv_results_
    header("Selector", "`tau`", "Score")
    for params, score in zip(results["params"], results["mean_test_score"], strict=True):
        row(params["selector"], params["tau"], f"{score:.3f}")


def weak_net(train, per_class, seed):
    """Return an MLP that has seen only a few labelled images."""
    images, classes = train.X.reshape(-1, *train.X.shape[2:]), train.concepts.ravel()
    few = np.concatenate([np.flatnonzero(classes == k)[:per_class] for k in range(10)])
    torch.manual_seed(seed)
    return mlp(10, max_epochs=20).fit(images[few].astype(np.float32), classes[few])


def trial(selector, digits, per_class, seed):
    """Return the digits right, the queries, and the calls of the rules."""
    train, test = datasets.load_digit_sums(n_examples=300, digits=digits, random_state=seed)
    calls = 0

    def add(z):
        nonlocal calls
        calls += 1
        return datasets.add(z)

    estimator = AbductiveEstimator(
        weak_net(train, per_class, seed) if per_class else mlp(10),
        load_kb(add, range(10), route="search"),
        selector=selector,
        warm_up=0,
        max_epochs=4 if per_class else 10,
        random_state=seed,
    ).fit(train.X, train.y)
    score = concept_accuracy(estimator, test.X, test.concepts)
    return score, estimator.selector_.n_queries_, calls


def least_budget(selector, digits, per_class, seeds):
    """Return the least budget at which every seed reaches the level, and those runs."""
    for budget in BUDGETS:
        runs = []
        for seed in seeds:
            runs.append(trial(selector(budget), digits, per_class, seed))
            if runs[-1][0] < LEVEL:
                break
        else:
            return budget, runs
    return None, []


def opaque(args):
    """300 sums of the bundled digits with searched rules. Each selector gets the least
    `n_queries` at which every seed reaches 95% of digits. Labelled images only pretrain the net.
    """
    header("Digits", "Labelled", "Selector", "`n_queries`", "Digits right, %", "Queries", "Calls")
    for digits, per_class in ((2, 0), (4, 1), (8, 3)):
        for selector in (PSP, RACOS, SRACOS, SSRACOS, POSS, PONSS):
            budget, runs = least_budget(selector, digits, per_class, args.seeds)
            cells = [f"over {BUDGETS[-1]}", "", "", ""]
            if budget:
                scores, queries, calls = np.transpose(runs)
                cells = [budget, percent(scores), f"{queries.mean():,.0f}", f"{calls.mean():,.0f}"]
            row(digits, 10 * per_class, selector.__name__, *cells)


if __name__ == "__main__":
    run(__doc__, masks, grid, opaque, seeds=5)
