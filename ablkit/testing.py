"""Conformance checks for plugins. Each raises `AssertionError`, so call it from a test."""

from __future__ import annotations

import itertools
import pickle
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from ablkit.exceptions import AbductionWarning
from ablkit.knowledge import KnowledgeBase, load_kb
from ablkit.learning import AbductiveEstimator, Batch, Curriculum, Selector, Task

__all__ = ["check_backend", "check_curriculum", "check_selector"]

_MAX_SEQUENCES = 20_000


def _expect(condition: Any, what: str) -> None:
    if not condition:
        raise AssertionError(what)


def check_backend(kb: KnowledgeBase, length: int, context: Any = None) -> None:
    """Check a knowledge base against its own `solve` on every sequence of a small `length`."""
    options = [kb.decode(np.flatnonzero(row)) for row in kb.allowed(length)]
    _expect(
        np.prod(list(map(len, options)), dtype=float) <= _MAX_SEQUENCES,
        "Choose a shorter length: all sequences are tried.",
    )
    sequences = list(map(list, itertools.product(*options)))
    answers = kb.solve(sequences, [context] * len(sequences))
    _expect(len(answers) == len(sequences), "solve must return one entry for each sequence.")
    _expect(
        all(isinstance(row, tuple | list | Mapping) for row in answers),
        "solve must give each sequence a tuple or a dict.",
    )
    _expect(any(answers), "No sequence entails anything, so nothing can be checked.")
    copy = pickle.loads(pickle.dumps(kb))
    for i in range(0, len(sequences), 1 + len(sequences) // 20):
        _expect(
            kb.solve([sequences[i]], [context]) == [answers[i]],
            f"solve gives {sequences[i]} another answer alone than in bulk.",
        )
        _expect(
            copy.solve([sequences[i]], [context]) == [answers[i]],
            "A pickled copy must give the same answers.",
        )
    scores = np.random.default_rng(0).normal(size=(length, len(kb.labels)))
    own = scores[np.arange(length), [kb.encode(z) for z in sequences]].sum(axis=1)
    targets = list(dict.fromkeys(target for row in answers for target in row))
    for route in ("auto", "tabulate", "search"):
        variant = kb.variant(route=route)
        for target in targets[:: 1 + len(targets) // 10]:
            totals = own + [kb.matcher.total(row, target) for row in answers]
            space = variant.space(target, length, context)
            best = space.best(scores)
            if space.finished:
                _expect(
                    best == sequences[totals.argmax()],
                    f"By the route {route}, the best candidate for {target!r} is wrong.",
                )
            if space.exact:
                _expect(
                    space.count() == np.isfinite(totals).sum(),
                    f"By the route {route}, the space of {target!r} has the wrong size.",
                )


def _toy(count: int = 300) -> tuple[list[Any], list[int], list[Any]]:
    """Return sums of one to three noisy one-hot vectors."""
    rng = np.random.default_rng(0)
    concepts = [rng.integers(4, size=rng.integers(1, 4)) for _ in range(count)]
    return (
        [np.eye(4)[z] + 0.1 * rng.normal(size=(len(z), 4)) for z in concepts],
        [int(z.sum()) for z in concepts],
        concepts,
    )


def _check_parameters(plugin: Any, base: type) -> None:
    _expect(isinstance(plugin, base), f"It must be an instance of ablkit.{base.__name__}.")
    _expect(
        repr(pickle.loads(pickle.dumps(clone(plugin)))) == repr(plugin),
        "It must survive clone and pickle.",
    )


def _fit_twice(concepts: bool, **params: Any) -> AbductiveEstimator:
    from ablkit.perception import mlp

    X, y, Z = _toy()
    estimator = AbductiveEstimator(
        mlp(4, module__width=16, lr=0.02),
        load_kb(sum, range(4)),
        max_epochs=5,
        random_state=0,
        verbose=False,
        **params,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", AbductionWarning)
        first, second = (clone(estimator).fit(X, y, Z if concepts else None) for _ in range(2))
    same = all(map(np.array_equal, first.predict_concept_proba(X), second.predict_concept_proba(X)))
    _expect(
        same,
        "One random_state must give one result: draw only from the generator that is passed in.",
    )
    _expect(first.score(X, y) > 0.8, "It must learn sums of four well-separated labels.")
    pickle.dumps(first)
    return first


def check_selector(selector: Selector) -> None:
    """Check that a selector's supervision is sound, repeatable and enough to learn from."""
    _check_parameters(selector, Selector)
    kb, rng = load_kb(sum, range(4)), np.random.default_rng(0)
    lengths, targets = np.array([2, 3, 1, 2, 3]), [1, 8, 2, 99, 4]
    observed = kb.observe(targets, lengths)
    log_proba = np.log(rng.dirichlet(np.ones(4), lengths.sum()))
    allowed = np.ones(log_proba.shape, bool)
    allowed[-1, :3] = False
    (started := clone(selector)).start(
        Task(kb, observed, None, None, lambda index: log_proba[observed.rows(index)]), rng
    )
    for mask in (None, allowed):
        given = log_proba.copy()
        batch = Batch(
            given, observed, mask, np.zeros(len(lengths), int), rng, lambda: np.exp(log_proba)
        )
        labels = np.asarray(started.select(batch), float)
        _expect(
            labels.shape == log_proba.shape,
            "select must return an array shaped like batch.log_proba.",
        )
        _expect(
            np.isfinite(labels).all() and labels.min() >= 0,
            "select must return finite, non-negative weights, also for an empty space.",
        )
        _expect(np.array_equal(given, log_proba), "select must not change batch.log_proba.")
        possible = observed.spaces(allowed=mask).marginals(np.zeros_like(log_proba)) > 0
        _expect(
            not labels[~possible].any(),
            "select must give no weight to a label that is in no candidate.",
        )
    _fit_twice(False, selector=selector)


def check_curriculum(curriculum: Curriculum) -> None:
    """Check that a curriculum's phases grow, end with everything, and let a model learn."""
    _check_parameters(curriculum, Curriculum)
    fitted = _fit_twice(
        curriculum.needs_concepts, curriculum=curriculum, tau=2 if curriculum.uses_tau else None
    )
    labels = [set(phase["labels"]) for phase in fitted.phases_]
    _expect(
        all(a <= b for a, b in itertools.pairwise(labels)),
        "Each phase must keep the labels of the one before.",
    )
