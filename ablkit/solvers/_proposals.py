"""Sequences that a backend finds by itself, when its rules are called with variables."""

import numpy as np
from numpy.typing import NDArray as Array

from ._engine import Engine
from ._goal import Goal


def proposals(engine: Engine, goal: Goal, scores: Array) -> Array:
    """Return rows of label indices that may entail the goal. The engine has yet to check them."""
    kb, rows = engine.kb, []
    if not kb.attributes:
        ranked = kb.decode(np.argsort(-scores, axis=1, kind="stable"))
        counts = np.isfinite(scores).sum(axis=1)
        pattern = [row[:count] for row, count in zip(ranked, counts, strict=True)]
        rows = engine.worlds[goal.case.world].complete(pattern, goal.case.facts, goal.target)
    codes = [kb.encode(z, range(engine.length)) for z in rows]
    return np.array(codes, np.int64).reshape(-1, engine.length)
