"""The safety net: what was compiled must agree with the real engine on samples."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, UnsupportedError
from ablkit.knowledge._targets import Answers

from ._batch import SpaceBatch
from ._goal import Case, Goal
from ._store import Store

if TYPE_CHECKING:
    from ._engine import Engine

_CHECKED_EDGES = 2_000_000


def sample_codes(allowed: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw label sequences: half uniform, and half that favour a few labels."""
    bias = rng.gumbel(size=(count, 1, allowed.shape[1])) * 4 * (np.arange(count) % 2)[:, None, None]
    noise = rng.gumbel(size=(count, *allowed.shape))
    return np.where(allowed, bias + noise, -np.inf).argmax(axis=2)


def _samples(engine: Engine, length: int) -> int:
    """Return how many sequences to ask about: fewer if the engine is slow."""
    return (
        int(np.clip(8_000 // (engine.kb.query_cost * length), 2, 64))
        if engine.kb.query_cost > 1
        else 64
    )


def check_programs(engine: Engine, programs: Mapping[Case, sym.Program]) -> None:
    """Compare traced programs with the engine on random sequences."""
    rng = np.random.default_rng(0)
    traced = list({id(p): case for case, p in programs.items() if p.opaque is not True}.values())
    cases = traced[:: 1 + len(traced) * engine.kb.query_cost // 500]
    many = _samples(engine, cases[0].length) if cases else 0
    blocks = [
        sample_codes(engine.kb.allowed(c.length), many if i < 2 else 1, rng)
        for i, c in enumerate(cases)
    ]
    answers = iter(engine.ask(cases, blocks))
    for case, block in zip(cases, blocks, strict=True):
        for codes in block.tolist():
            expected, got = _chances(next(answers)), programs[case].evaluate(codes)
            if got is not None and not _close(expected, got):
                raise _disagreement(engine, codes)


def check_roots(engine: Engine, store: Store, goals: Sequence[Goal], roots: Sequence[int]) -> None:
    """Compare diagrams with the engine on their own members, and on near misses."""
    rng = np.random.default_rng(0)
    length, n_labels = goals[0].case.length, store.n_labels
    edges = len(store.graph(np.array([max(roots)]), np.zeros(1, np.int64)).source)
    count = min(_samples(engine, length) // 2, 2 + _CHECKED_EDGES // (1 + edges))
    picks = np.linspace(0, len(goals) - 1, count).astype(int)
    offsets = np.arange(len(picks) + 1) * length
    graph = store.graph(np.array(roots)[picks], offsets[:-1])
    spaces = SpaceBatch(graph, offsets, n_labels, np.ones(len(picks), bool))
    random = sample_codes(engine.kb.allowed(length), len(picks), rng).ravel()
    members = spaces.best(8 * rng.gumbel(size=(len(random), n_labels)))
    members = np.where(members < 0, random, members)
    changed = offsets[:-1] + rng.integers(length, size=len(picks))
    misses = members.copy()
    misses[changed] = random[changed]
    for codes in (members, misses):
        rows = codes.reshape(-1, 1, length)
        answers = engine.ask([goals[pick].case for pick in picks], list(rows))
        for pick, row, entailed, got in zip(
            picks, rows, answers, spaces.log_weight(codes), strict=True
        ):
            expected = engine.kb.matcher.total(entailed, goals[pick].target)
            if not math.isclose(expected, got, rel_tol=1e-7, abs_tol=1e-7):
                raise _disagreement(engine, row[0].tolist())


def check_repeatable(engine: Engine, case: Case, codes: Array, answers: Sequence[Answers]) -> None:
    """Refuse rules that answer differently when asked again."""
    step = 1 + len(codes) * min(engine.kb.query_cost, 8) // 32
    again = engine.ask([case], [codes[::step]])
    for row, first, second in zip(codes[::step], answers[::step], again, strict=True):
        if not _close(_chances(first), _chances(second)):
            raise KnowledgeError(
                f"{engine.kb.name} is not deterministic: for the labels {engine.kb.decode(row)} "
                f"it gave {first!r}, then {second!r}."
            )


def _chances(answers: Answers) -> Mapping:
    return answers if isinstance(answers, Mapping) else dict.fromkeys(answers, 1.0)


def _close(first: Mapping, second: Mapping) -> bool:
    keys = (key for key in {*first, *second} if key == key)
    return all(math.isclose(first.get(key, 0), second.get(key, 0), abs_tol=1e-9) for key in keys)


def _disagreement(engine: Engine, codes: list[int]) -> UnsupportedError:
    return UnsupportedError(
        f"the compiled rules and the engine disagree on {engine.kb.decode(codes)}"
    )
