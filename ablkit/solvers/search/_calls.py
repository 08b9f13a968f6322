"""One call of the engine for all the examples of a batch, and none for what it has answered."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Answers

from .._engine import Engine
from .._goal import Case, Goal

_REMEMBERED_LABELS = 8_000_000


class Tried(NamedTuple):
    """Rows of label indices, their answers, and the log weights that they have for a target."""

    codes: Array
    answers: list[Answers]
    log_weights: Array


class Calls:
    """Tries rows against the goals of a batch."""

    def __init__(self, engine: Engine, goals: Sequence[Goal], memory: dict[Hashable, Any]) -> None:
        self.engine, self.goals = engine, goals
        self._known: dict[Case, dict[bytes, Answers]] = memory.setdefault((Calls, engine), {})
        self._kind = np.min_scalar_type(len(engine.kb.labels))

    def __call__(self, rows: Mapping[int, Array]) -> dict[int, Tried]:
        """Try each example's rows."""
        keys = {example: self._keys(codes) for example, codes in rows.items()}
        self._fill(keys)
        tried, total = {}, self.engine.kb.matcher.total
        for example, codes in rows.items():
            case, target = self.goals[example]
            answers = list(map(self._known[case].__getitem__, keys[example]))
            log_weights = np.array([total(row, target) for row in answers], float)
            tried[example] = Tried(codes, answers, log_weights)
        return tried

    def _keys(self, codes: Array) -> list[bytes]:
        packed = np.ascontiguousarray(codes, self._kind)
        return packed.view(f"V{self._kind.itemsize * self.engine.length}").ravel().tolist()

    def _fill(self, keys: dict[int, list[bytes]]) -> None:
        length = self.engine.length
        if sum(map(len, self._known.values())) * length > _REMEMBERED_LABELS:
            self._known.clear()
        new: dict[Case, dict[bytes, None]] = {}
        for example, own in keys.items():
            case = self.goals[example].case
            known = self._known.setdefault(case, {})
            new.setdefault(case, {}).update({key: None for key in own if key not in known})
        blocks = [np.frombuffer(b"".join(x), self._kind).reshape(-1, length) for x in new.values()]
        answers = iter(self.engine.ask(list(new), blocks, spread=True))
        for case, unknown in new.items():
            self._known[case].update(zip(unknown, answers, strict=False))
