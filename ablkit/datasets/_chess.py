"""The chess attack task: whether any piece on a board attacks another."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.training import Examples

from ._base import Split, draw

PIECES = ("knight", "rook", "bishop", "queen", "king", "pawn")
"""The labels of the "chess" rules."""


def _attacks(piece: str, dx: int, dy: int) -> bool:
    if piece == "knight":
        return abs(dx * dy) == 2
    if piece == "king":
        return max(abs(dx), abs(dy)) == 1
    if piece == "pawn":
        return abs(dx) == dy == 1
    return (piece != "bishop" and dx * dy == 0) or (piece != "rook" and abs(dx) == abs(dy))


def any_attack(pieces: Sequence[str], squares: Sequence[Sequence[int]]) -> bool:
    """Tell whether any piece attacks another. These are the "chess" rules, in Python."""
    for piece, (x, y) in zip(pieces, squares, strict=True):
        for other_x, other_y in squares:
            if (x, y) != (other_x, other_y) and _attacks(piece, other_x - x, other_y - y):
                return True
    return False


def make_chess(
    images: Array,
    classes: Array,
    *,
    n_boards: int = 10_000,
    n_pieces: int = 4,
    size: int = 8,
    random_state: Any = None,
) -> Split:
    """Place random pieces on random squares. Images of class `i` stand for `PIECES[i]`.

    Every board has the same number of pieces, so their number says nothing of the target.
    """
    if not 1 <= n_pieces <= size * size:
        raise ValueError(f"{n_pieces} pieces do not fit on a board of size {size}.")
    rng = np.random.default_rng(random_state)
    kinds = rng.integers(len(PIECES), size=(n_boards, n_pieces))
    cells = rng.random((n_boards, size * size)).argsort(axis=1)[:, :n_pieces]
    squares, pieces = np.stack(np.divmod(cells, size), axis=-1).tolist(), np.array(PIECES)[kinds]
    y = np.array(list(map(any_attack, pieces.tolist(), squares)))
    return Split(Examples(images[draw(classes, kinds, rng)], context=squares), y, pieces)
