"""The safety net: what was compiled must agree with the real engine."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers, random_codes
from ablkit.spaces import DiagramBatch, Graph

from .._engine import Engine, agree
from .._goal import Case, Goal
from .._solver import DisagreementError
from .._table import Table
from .._witnesses import witnesses

_SAMPLES = 64
_SLOW_LABELS = 8_000
"""Labels, times the engine's query cost, that one check may put to a slow engine."""

_CASES = 500
"""Cases that are tried on a sequence each. The first `_THOROUGH` of them get many."""

_THOROUGH = 2

ALWAYS_CHECKED = 64
"""So many first goals have their members checked, however few come at a time."""

_CHECKED_EDGES = 2_000_000


def _n_samples(engine: Engine) -> int:
    cost = engine.kb.query_cost
    return (
        _SAMPLES if cost == 1 else int(np.clip(_SLOW_LABELS // (cost * engine.length), 2, _SAMPLES))
    )


def check_programs(
    engine: Engine,
    cases: Sequence[Case],
    evaluate: Callable[[Sequence[Case], Array], Sequence[Answers | None]],
) -> None:
    """Compare traced programs with the engine, on random sequences and on witnesses."""
    if not cases:
        return
    rng, many = np.random.default_rng(0), _n_samples(engine)
    cases = cases[:: 1 + len(cases) * engine.kb.query_cost // _CASES]
    thorough = np.vstack([random_codes(engine.domains, many, rng), witnesses(engine, 2 * many)])
    thorough = np.unique(thorough, axis=0)
    single = random_codes(engine.domains, len(cases), rng)[:, None]
    blocks = [thorough if number < _THOROUGH else row for number, row in enumerate(single)]
    owners = [case for case, block in zip(cases, blocks, strict=True) for _ in block]
    codes = np.concatenate(blocks)
    traced = evaluate(owners, codes)
    for row, expected, got in zip(codes, engine.ask(cases, blocks), traced, strict=True):
        if got is not None and not agree(expected, got):
            raise _disagreement(engine, row)


def check_members(engine: Engine, goals: Sequence[Goal], roots: Array) -> None:
    """Compare diagrams with the engine on their own members, and on near misses."""
    rng, store, length = np.random.default_rng(0), engine.weighed_store(), engine.length
    n_edges = len(Graph.gather(store, roots.max(keepdims=True), np.zeros(1, np.int64)).source)
    count = min(_n_samples(engine) // 2, 2 + _CHECKED_EDGES // (1 + n_edges))
    picks = np.linspace(0, len(goals) - 1, count).astype(int)
    offsets = np.arange(count + 1) * length
    spaces = DiagramBatch(Graph.gather(store, roots[picks], offsets[:-1]), offsets, store.n_labels)
    random = random_codes(engine.domains, count, rng).ravel()
    members = spaces.best(8 * rng.gumbel(size=spaces.shape))
    members = np.where(members < 0, random, members)
    changed = offsets[:-1] + rng.integers(length, size=count)
    misses = members.copy()
    misses[changed] = random[changed]
    for codes in (members, misses):
        rows = codes.reshape(count, 1, length)
        answers = engine.ask([goals[pick].case for pick in picks], list(rows))
        weights = spaces.log_weight(codes)
        for pick, row, entailed, got in zip(picks, rows, answers, weights, strict=True):
            expected = engine.kb.matcher.total(entailed, goals[pick].target)
            if not math.isclose(expected, got, rel_tol=1e-7, abs_tol=1e-7):
                raise _disagreement(engine, row[0])


def check_empty(engine: Engine, goals: Iterable[Goal]) -> None:
    """Put witnesses to the engine for goals whose spaces came out empty."""
    targets: dict[Case, list] = {}
    for case, target in goals:
        targets.setdefault(case, []).append(target)
    for case in list(targets)[:_THOROUGH]:
        codes = witnesses(engine, 16 * _n_samples(engine), targets[case])
        table = Table(engine.ask([case], [codes]), engine)
        for target in targets[case]:
            rows, log_weights = table.select(target)
            if (log_weights > -np.inf).any():
                raise _disagreement(engine, codes[rows[log_weights.argmax()]])


def _disagreement(engine: Engine, codes: Array) -> DisagreementError:
    labels = engine.kb.decode(codes)
    return DisagreementError(f"the compiled rules and the engine disagree on {labels}")
