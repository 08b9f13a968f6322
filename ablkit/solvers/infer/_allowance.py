"""What an inference may spend."""

import copy
import time

from ablkit.knowledge import KnowledgeBase

from .._solver import TooLargeError

_CALLS_PER_TRANSITION = 3
"""Few rules get by with less."""

_UNEVEN = 2
"""One of several inferences may take this many times an even share of what is left."""

_LEAST_SHARE = 0.25
"""A process that gets less of a processor is taken to be waiting for its rules, not for a turn."""


class Allowance:
    """Calls and time, from now on."""

    def __init__(self, kb: KnowledgeBase) -> None:
        self.calls = kb.limits.calls // kb.query_cost
        self._origin = time.process_time(), time.monotonic()
        self._started, self._spent = 0.0, 0
        self._deadline = kb.limits.infer_seconds
        self._whole: Allowance | None = None

    def _now(self) -> float:
        """Return the processor time so far, so that a busy machine does not change the route."""
        worked, waited = time.process_time() - self._origin[0], time.monotonic() - self._origin[1]
        return max(worked, _LEAST_SHARE * waited)

    def share(self, among: int) -> Allowance:
        """Return the allowance of the first of several inferences. What it spends is spent here."""
        part, fraction, now = copy.copy(self), min(1.0, _UNEVEN / among), self._now()
        part.calls = int(self.calls * fraction)
        part._deadline = now + (self._deadline - now) * fraction
        part._whole, part._started, part._spent = self, now, 0
        return part

    def transitions(self) -> float:
        """Return how many transitions the rest would pay for, at the pace of the calls so far."""
        now = self._now()
        in_time = self._spent * (self._deadline - now) / max(now - self._started, 1e-3)
        return min(self.calls, in_time) / _CALLS_PER_TRANSITION

    def spend(self, calls: int) -> None:
        """Charge for calls that are about to be made, or raise `TooLargeError`."""
        if calls > self.calls:
            raise TooLargeError("inferring a diagram would pass Limits.calls")
        if self._now() > self._deadline:
            raise TooLargeError("inferring a diagram would pass Limits.infer_seconds")
        self.calls -= calls
        self._spent += calls
        if self._whole is not None:
            self._whole.calls -= calls
