"""The abduction space of one target."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit.exceptions import LimitError
from ablkit.knowledge import KnowledgeBase

from ._batch import SpaceBatch, check_scores

_MANY = 1000
"""Past this many candidates, counting first is cheaper than making room for them all."""


class AbductionSpace:
    """The label sequences that entail one target. `KnowledgeBase.space` builds it.

    `log_proba` is a (length, labels) array with columns in the order of `kb.labels`.
    `mask` is a Boolean array of that shape, or one row, and False rules a label out. With named
    attributes a row holds those of one instance, side by side.

    Attributes
    ----------
    exact : bool
        False if totals and marginals are estimates, and the best that is found may not be the
        best. A sequence that is returned entails the target all the same.
    finished : bool
        Whether the latest call proved its candidates to be the best. True for an exact space,
        unless its rules make random choices all along a long sequence.
    effective_size : float
        How many equally weighted draws the latest estimate was worth, if it rests on draws.

    Examples
    --------
    >>> import numpy as np
    >>> from ablkit import load_kb
    >>> space = load_kb(sum, labels=range(3)).space(3, length=2)
    >>> space.count()
    2
    >>> space.best(np.log([[0.1, 0.8, 0.1], [0.3, 0.4, 0.3]]))
    [1, 2]
    """

    def __init__(
        self, build: Callable[..., SpaceBatch], kb: KnowledgeBase, length: int, exact: bool
    ) -> None:
        self._build, self._decode, self._width = build, kb.sequences, kb.width
        self._shape = length // kb.width, len(kb.labels)
        self.exact = self.finished = exact
        self.effective_size = np.inf

    def count(self, mask: ArrayLike | None = None) -> int:
        """Return the exact number of sequences."""
        if not self.exact:
            raise LimitError("A space that is not exact cannot be counted; kb.describe() says why.")
        with self._open(np.zeros(self._shape), mask) as (spaces, _):
            return spaces.count()[0]

    def best(self, log_proba: ArrayLike, mask: ArrayLike | None = None) -> list[Any] | None:
        """Return the most probable sequence, or None if there is none."""
        with self._open(log_proba, mask) as (spaces, scores):
            return self._labels(spaces.best(scores))

    def top_k(self, log_proba: ArrayLike, k: int, mask: ArrayLike | None = None) -> list[list[Any]]:
        """Return up to `k` sequences, the most probable first."""
        with self._open(log_proba, mask, wanted=max(k, 1)) as (spaces, scores):
            if k > _MANY and self.exact:
                k = min(k, max(1, spaces.count()[0]))
            codes, totals = spaces.top_k(scores, k)
            return self._decode(codes[totals[:, 0] > -np.inf])

    def sample(
        self, log_proba: ArrayLike, mask: ArrayLike | None = None, random_state: Any = None
    ) -> list[Any] | None:
        """Draw a sequence from the posterior, or return None if there is none."""
        with self._open(log_proba, mask) as (spaces, scores):
            return self._labels(spaces.sample(scores, np.random.default_rng(random_state)))

    def marginals(self, log_proba: ArrayLike, mask: ArrayLike | None = None) -> Array:
        """Return the posterior of each label at each position; zeros if there is no sequence."""
        with self._open(log_proba, mask) as (spaces, scores):
            return spaces.marginals(scores).reshape(-1, self._width, self._shape[1]).sum(axis=1)

    def log_likelihood(self, log_proba: ArrayLike, mask: ArrayLike | None = None) -> float:
        """Return the log probability of the target."""
        with self._open(log_proba, mask) as (spaces, scores):
            return float(spaces.log_total(scores)[0])

    def _labels(self, codes: Array) -> list[Any] | None:
        return self._decode([codes])[0] if codes[0] >= 0 else None

    @contextlib.contextmanager
    def _open(
        self, log_proba: ArrayLike, mask: ArrayLike | None, wanted: int = 1
    ) -> Iterator[tuple[SpaceBatch, Array]]:
        scores = check_scores(log_proba, self._shape).repeat(self._width, axis=0)
        allowed = None
        if mask is not None:
            rows = np.broadcast_to(np.asarray(mask, bool), self._shape)
            allowed = rows.repeat(self._width, axis=0)
        spaces = self._build(scores, allowed, wanted=wanted)
        yield spaces, scores
        self.finished = bool(spaces.finished[0])
        self.effective_size = float(spaces.effective_size[0])
