"""The real engine, asked in bulk and by label index."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge._targets import Answers

from ._goal import Case

if TYPE_CHECKING:
    from ablkit.knowledge._base import KnowledgeBase

_CHUNK = 20_000


class Engine:
    """A knowledge base, under each joint value of its unknown facts."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb = kb
        self.worlds = [kb.assume(facts) for facts in kb.worlds] if kb.unknown else [kb]

    def ask(self, cases: Sequence[Case], blocks: Sequence[Array]) -> list[Answers]:
        """Return the answers for each row of each case's block of label indices."""
        answers: list[Answers] = []
        for world, group in itertools.groupby(
            zip(cases, blocks, strict=True), lambda p: p[0].world
        ):
            sequences: list[list] = []
            contexts: list = []
            for case, block in group:
                for start in range(0, len(block), _CHUNK):
                    rows = self.kb.decode(np.asarray(block[start : start + _CHUNK]))
                    sequences += rows
                    contexts += [case.facts] * len(rows)
                    if len(sequences) >= _CHUNK:
                        answers += self.worlds[world].solve(sequences, contexts)
                        sequences, contexts = [], []
            if sequences:
                answers += self.worlds[world].solve(sequences, contexts)
        return answers
