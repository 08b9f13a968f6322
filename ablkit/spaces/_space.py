"""The abduction space of one target."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from numpy.typing import NDArray as Array

from ablkit.exceptions import LimitError

from ._batch import SpaceBatch, check_scores
from ._observations import Observations


class AbductionSpace:
    """The label sequences that entail one target. `KnowledgeBase.space` builds it.

    `log_proba` is a (length, labels) array with columns in the order of `kb.labels`.
    `mask` is a Boolean array of that shape, or one row, and False rules a label out.

    Attributes
    ----------
    exact : bool
        False if the space is searched under a budget, so that results come from the
        candidates found.
    finished : bool
        Whether the latest call proved its candidates to be the best. Always True for an
        exact space.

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
        self, observed: Observations, decode: Callable[[Array], list], n_labels: int
    ) -> None:
        self._observed, self._decode = observed, decode
        self._shape = int(observed.lengths[0]), n_labels
        self.exact = self.finished = bool(observed.exact[0])

    def count(self, mask: ArrayLike | None = None) -> int:
        """Return the exact number of sequences."""
        if not self.exact:
            raise LimitError(
                "A searched space cannot be counted; kb.describe() says why it is searched."
            )
        return self._prepare(np.zeros(self._shape), mask)[0].count()[0]

    def best(self, log_proba: ArrayLike, mask: ArrayLike | None = None) -> list[Any] | None:
        """Return the most probable sequence, or None if there is none."""
        spaces, scores = self._prepare(log_proba, mask)
        codes = spaces.best(scores)
        return self._decode(codes) if codes[0] >= 0 else None

    def marginals(self, log_proba: ArrayLike, mask: ArrayLike | None = None) -> Array:
        """Return the posterior of each label at each position; zeros if there is no sequence."""
        spaces, scores = self._prepare(log_proba, mask, wanted=32)
        return spaces.marginals(scores)

    def top_k(self, log_proba: ArrayLike, k: int, mask: ArrayLike | None = None) -> list[list[Any]]:
        """Return up to `k` sequences, the most probable first."""
        spaces, scores = self._prepare(log_proba, mask, wanted=max(k, 1))
        codes, totals = spaces.top_k(scores, min(k, max(1, spaces.count()[0])) if k > 1000 else k)
        return self._decode(codes[totals[:, 0] > -np.inf])

    def log_likelihood(self, log_proba: ArrayLike, mask: ArrayLike | None = None) -> float:
        """Return the log probability of the target."""
        spaces, scores = self._prepare(log_proba, mask, wanted=32)
        return float(spaces.log_total(scores)[0])

    def _prepare(
        self, log_proba: ArrayLike, mask: ArrayLike | None, wanted: int = 1
    ) -> tuple[SpaceBatch, Array]:
        scores = check_scores(log_proba, *self._shape)
        allowed = None if mask is None else np.broadcast_to(np.asarray(mask, bool), self._shape)
        spaces = self._observed.spaces(scores, allowed, wanted=wanted)
        self.finished = bool(spaces.finished[0])
        return spaces, scores
