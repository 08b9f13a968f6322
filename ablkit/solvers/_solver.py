"""The interface of a solver, and the reasons for which one declines."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, LimitError, UnsupportedError
from ablkit.spaces import Space

from ._engine import Engine
from ._goal import Goal


class DeclinedError(Exception):
    """A solver cannot answer some goals, so the next one is tried. The message says why."""


class LostTrackError(DeclinedError):
    """The front end met code that it cannot follow."""


class TooLargeError(DeclinedError):
    """The work would pass one of the knowledge base's `Limits`."""


class DisagreementError(DeclinedError):
    """What a solver built disagrees with the real engine."""


@contextlib.contextmanager
def symbolic_work() -> Iterator[None]:
    """Give symbolic work its deep recursion, and let any failure in it decline the route."""
    try:
        with sym.deep_recursion():
            yield
    except DeclinedError, KnowledgeError:
        raise
    except LimitError as error:
        raise TooLargeError(str(error)) from None
    except RecursionError:
        raise TooLargeError("the rules nest too deeply") from None
    except UnsupportedError as error:
        raise LostTrackError(str(error)) from None
    except Exception as error:
        raise LostTrackError(f"the front end failed with {error!r}") from None


class Solver(ABC):
    """One way to answer abduction spaces. Subclass it, and write `solve`.

    An instance serves one knowledge base at one sequence length, and may keep its work.

    Attributes
    ----------
    engine : Engine
        The real rules, with the `length` and each position's `domains`.
    kb : KnowledgeBase
    remark : str
        What `describe` says of the last `solve`.
    error : float or None
        The share of test sequences on which its spaces were wrong, if it measures that.
    """

    participle: ClassVar[str] = "answered by this route"
    """Completes "The rules cannot be ...", for when the route was asked for by name."""

    learns: ClassVar[bool] = False
    """Whether its spaces follow the rules' `distributions`. If not, it is given no such rules."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.kb = engine, engine.kb
        self.remark = ""
        self.error: float | None = None

    def rank(self, goals: Sequence[Goal]) -> float | None:
        """Return its place in the automatic choice, which tries the lowest first.

        None, the default, means that it serves only when `route` names it.
        """
        return None

    @abstractmethod
    def solve(self, goals: Sequence[Goal]) -> Sequence[Space]:
        """Return the space of each goal, or raise `DeclinedError`."""
