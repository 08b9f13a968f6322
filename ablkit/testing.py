"""Conformance checks for plugins. Each raises `AssertionError`, so call it from a test."""

import contextlib
import itertools
import math
import pickle
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from ablkit.estimator import AbductiveEstimator
from ablkit.exceptions import AbductionWarning, LimitError
from ablkit.knowledge import KnowledgeBase, load_kb
from ablkit.solvers import Solver
from ablkit.training import Batch, Curriculum, Selector, Task

__all__ = ["check_backend", "check_curriculum", "check_selector", "check_solver"]

_MAX_SEQUENCES = 20_000


def _expect(condition: Any, what: str) -> None:
    if not condition:
        raise AssertionError(what)


def _all_sequences(kb: KnowledgeBase, length: int) -> list[list[Any]]:
    options = kb.domains(length * kb.width)
    _expect(
        math.prod(map(len, options)) <= _MAX_SEQUENCES,
        "Choose a shorter length: all sequences are tried.",
    )
    return kb.sequences(list(itertools.product(*options)))


def _cells(kb: KnowledgeBase, sequences: list[list[Any]]) -> tuple[Any, Any]:
    """Return the row and the column that each label of each sequence has among the scores."""
    columns = np.array([kb.encode(z, itertools.count()) for z in sequences])
    return np.arange(columns.shape[1]) // kb.width, columns


def check_backend(kb: KnowledgeBase, length: int, context: Any = None) -> None:
    """Check a knowledge base against its own `solve` on every sequence of a small `length`."""
    sequences = _all_sequences(kb, length)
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
    own = scores[_cells(kb, sequences)].sum(axis=1)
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


def check_solver(solver: type[Solver], kb: KnowledgeBase | None = None, length: int = 3) -> None:
    """Check a solver's spaces against brute force, and that a net learns from them.

    By default the rules are a sum and a rule with weights, at each length up to 3. Give a small
    `kb` and a `length` instead for a solver that takes only certain rules.
    """
    _expect(
        isinstance(solver, type) and issubclass(solver, Solver),
        "It must be a subclass of ablkit.Solver.",
    )

    def routed(rules: KnowledgeBase) -> KnowledgeBase:
        return rules.variant(route=solver.__name__, solvers={solver.__name__: solver})

    if kb is not None:
        _check_spaces(routed(kb), length)
        return
    for size in range(1, length + 1):
        _check_spaces(routed(load_kb(sum, range(4))), size)
    with contextlib.suppress(LimitError):  # It may decline weights, but not get them wrong.
        _check_spaces(routed(load_kb(_unsure_sum, [range(3), range(1, 4), range(2)])), 3)
    _fit_twice(False, routed(load_kb(sum, range(4))))


def _unsure_sum(z: list[int]) -> dict[int, float]:
    return {sum(z): 0.75, sum(z) + 1: 0.25}


def _check_spaces(kb: KnowledgeBase, length: int) -> None:
    sequences = _all_sequences(kb, length)
    cells = _cells(kb, sequences)
    answers = kb.solve(sequences, [None] * len(sequences))
    targets = list(dict.fromkeys(target for row in answers for target in row))
    targets = [*targets[:: 1 + len(targets) // 10], -(10**9)]
    with contextlib.suppress(LimitError):
        targets += kb.observe([None], length * kb.width).targets
    rng = np.random.default_rng(0)
    for target, open_share in itertools.product(targets, (1.0, 0.7)):
        scores = rng.normal(size=(length, len(kb.labels)))
        mask = rng.random(scores.shape) < open_share
        totals = np.where(mask, scores, -np.inf)[cells].sum(axis=1)
        totals += [kb.matcher.total(row, target) for row in answers]
        ranked = [sequences[i] for i in np.argsort(-totals) if totals[i] > -np.inf]
        space, where = kb.space(target, length), f"For {kb.name} = {target!r} at length {length}"
        top, marginals = space.top_k(scores, 3, mask), space.marginals(scores, mask)
        _expect(all(z in ranked for z in top), f"{where}, top_k gives what is no candidate.")
        _expect(
            marginals.min() >= 0 and not marginals[~mask].any(),
            f"{where}, marginals must be non-negative, and 0 where a score is -inf.",
        )
        if not space.exact:
            continue
        log_total, expected = np.logaddexp.reduce(totals), np.zeros(scores.shape)
        if ranked:
            np.add.at(expected, cells, np.exp(totals - log_total)[:, None])
        _expect(top == ranked[:3], f"{where}, top_k is wrong.")
        _expect(np.allclose(marginals, expected), f"{where}, the marginals are wrong.")
        _expect(
            np.isclose(space.log_likelihood(scores, mask), log_total),
            f"{where}, the total is wrong.",
        )
        _expect(space.count(mask) == len(ranked), f"{where}, the count is wrong.")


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


def _fit_twice(
    concepts: bool, kb: KnowledgeBase | None = None, **params: Any
) -> AbductiveEstimator:
    from ablkit.perception import mlp

    X, y, Z = _toy()
    estimator = AbductiveEstimator(
        mlp(4, module__width=16, lr=0.02),
        kb or load_kb(sum, range(4)),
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
