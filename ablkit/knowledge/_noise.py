"""Noise models for numeric targets: each gives the log weight of an answer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Noise:
    scale: float = 1.0

    def __post_init__(self) -> None:
        if not self.scale > 0:
            raise ValueError(f"scale must be positive, not {self.scale!r}.")


class Gaussian(_Noise):
    """Targets are the answer plus normal noise with standard deviation `scale`."""

    def __call__(self, answer: float, target: float) -> float:
        """Return the log weight, which is 0 for an exact answer."""
        return -0.5 * ((answer - target) / self.scale) ** 2


class Laplace(_Noise):
    """Targets are the answer plus Laplace noise with mean absolute error `scale`."""

    def __call__(self, answer: float, target: float) -> float:
        """Return the log weight, which is 0 for an exact answer."""
        return -abs(answer - target) / self.scale
