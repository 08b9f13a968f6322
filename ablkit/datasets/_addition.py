"""Sums of two numbers that are written in images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ._base import Split

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
"""The labels of the "addition" rules."""

HEX_DIGITS = (*DIGITS, "ten", "eleven", "twelve", "thirteen", "fourteen", "fifteen")
"""The labels of the "hex_addition" rules."""


def add(z: Sequence[int], *, base: int = 10) -> int:
    """Add the number in the first half of `z` to the number in the second."""
    half = len(z) // 2
    first = second = 0
    for digit in z[:half]:
        first = base * first + digit
    for digit in z[half:]:
        second = base * second + digit
    return first + second


def make_addition(
    images: Array,
    classes: Array,
    *,
    digits: int = 1,
    base: int = 10,
    n_examples: int | None = None,
    labels: Sequence[Any] | None = None,
    random_state: Any = None,
) -> Split:
    """Deal images into pairs of numbers with `digits` digits each.

    By default each image is used once. `labels` names the classes in `concepts`.
    """
    rng, length = np.random.default_rng(random_state), 2 * digits
    count = len(images) // length if n_examples is None else n_examples
    decks = [rng.permutation(len(images)) for _ in range(-(-count * length // len(images)))]
    picks = np.concatenate(decks)[: count * length].reshape(count, length)
    values = np.asarray(classes)[picks]
    y = np.array(
        [add(row, base=base) for row in values.tolist()],
        np.int64 if base**digits < 2**62 else object,
    )
    return Split(images[picks], y, values if labels is None else np.array(labels)[values])


def load_digit_sums(
    *,
    n_examples: int = 1500,
    digits: int = 1,
    labels: Sequence[Any] | None = None,
    random_state: Any = None,
) -> tuple[Split, Split]:
    """Return training and test sums of scikit-learn's bundled 8x8 digits, which share no image."""
    from sklearn.datasets import load_digits

    data, rng = load_digits(), np.random.default_rng(random_state)
    images, order = data.images.astype(np.float32), rng.permutation(len(data.images))
    train, test = (
        make_addition(
            images[part],
            data.target[part],
            digits=digits,
            n_examples=count,
            labels=labels,
            random_state=rng,
        )
        for part, count in ((order[450:], n_examples), (order[:450], None))
    )
    return train, test
