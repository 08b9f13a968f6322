"""The pipeline of the PSP paper, for comparing selectors under a budget of queries.

An autoencoder pretrains the net, and the code's dimensions are mapped to the symbols that
suit the rules best. Abduction then runs on groups of three true equations, each with an
operator table of its own. To classify, each table that a group yields is a rule, an
equation becomes one bit for each rule, and an MLP votes.
"""

import itertools
import warnings

import numpy as np
import torch
from sklearn.neural_network import MLPClassifier

from ablkit import AbductiveEstimator, Examples
from ablkit.datasets import SYMBOLS
from ablkit.perception import lenet5

GROUP, GROUPS_PER_ITERATION = 3, 4
RULE_GROUPS = 30


def pretrained(train, kb, seed):
    """Return an initialised LeNet-5 whose four outputs are an autoencoder's code."""
    images = np.concatenate(train.X[:400])
    torch.manual_seed(seed)
    net = lenet5(len(SYMBOLS), batch_size=-1, lr=0.016)
    net.adapt(images)
    encoder = net.initialize().module_
    decoder = torch.nn.Linear(len(SYMBOLS), images[0].size)
    optimizer, x = (
        torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 2e-3),
        torch.from_numpy(images),
    )
    for batch in torch.randint(len(x), (200, 64)):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(
            decoder(encoder(x[batch]).softmax(dim=1)), encoder.standardise(x[batch]).flatten(1)
        ).backward()
        optimizer.step()
    observed = kb.observe([True] * 100, [len(row) for row in train.X[:100]])
    with torch.no_grad():
        last = encoder.layers[-1]
        # A code is sharper than its knowledge of the symbols warrants.
        shrink = 1 / encoder.eval()(x).std().clamp(min=1)
        log_proba = (
            (shrink * encoder(x[: observed.offsets[-1]])).log_softmax(dim=1).double().numpy()
        )
        order = max(
            map(list, itertools.permutations(range(len(SYMBOLS)))),
            key=lambda p: observed.spaces().log_total(log_proba[:, p]).sum(),
        )
        last.weight.copy_(shrink * last.weight[order])
        last.bias.copy_(shrink * last.bias[order])
    return net


class Classifier:
    """Rules as features. What each table says of a sequence is asked once."""

    def __init__(self, kb):
        self.kb, self.tables = kb, [kb.assume(world) for world in kb.worlds]
        self.answers = [{} for _ in self.tables]

    def holds(self, table, sequences):
        known = self.answers[table]
        new = list({z for z in sequences if z not in known})
        known.update(zip(new, self.tables[table].deduce_all(list(map(list, new))), strict=True))
        return [known[z] is True for z in sequences]

    def rules(self, estimator, train):
        """Return, for each group whose perceived equations all hold under some table, the first
        such.
        """
        rows = estimator.predict_concept_proba(train.X[: GROUP * RULE_GROUPS])
        chosen = np.concatenate([row == row.max(axis=1, keepdims=True) for row in rows])
        observed = self.kb.observe([True] * len(rows), [len(row) for row in rows])
        fits = (
            np.isfinite(observed.evidence(np.zeros(chosen.shape), chosen))
            .reshape(RULE_GROUPS, GROUP, -1)
            .all(axis=1)
        )
        return fits.argmax(axis=1)[fits.any(axis=1)].tolist()

    def score(self, estimator, train, mixed, test, seed):
        """Return the test accuracy, and the number of rules."""
        rules = self.rules(estimator, train)
        if not rules:
            return float(np.mean(test.y == (mixed.y.mean() > 0.5))), 0
        features = []
        for split in (mixed, test):
            sequences = [tuple(z) for z in estimator.predict_concepts(split.X)]
            features.append(
                np.transpose([self.holds(table, sequences) for table in sorted(set(rules))])
            )
        with warnings.catch_warnings(action="ignore"):
            vote = MLPClassifier((8,), solver="lbfgs", max_iter=50, random_state=seed).fit(
                features[0], mixed.y
            )
        return vote.score(features[1], test.y), len(rules)


def iterate(net, kb, selector, train, seed, iterations):
    """Yield the estimator after each iteration, which is one step on a few groups."""
    estimator, rng = (
        AbductiveEstimator(net, kb, selector=selector, warm_up=0, random_state=seed),
        np.random.default_rng(seed),
    )
    for _ in range(iterations):
        index = rng.choice(len(train.X), GROUP * GROUPS_PER_ITERATION, replace=False)
        X = Examples([train.X[i] for i in index], groups=np.arange(len(index)) // GROUP)
        yield estimator.partial_fit(X, [True] * len(index))
