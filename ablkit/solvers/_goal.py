"""What abduction is asked: a target, under the facts that hold for an example."""

import pickle
from typing import Any, NamedTuple


class Context:
    """An example's known facts, compared by content."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = pickle.dumps(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._key == other._key


class Case(NamedTuple):
    """All that the rules see besides the labels. `world` numbers the unknown facts' values."""

    length: int
    context: Context | None
    world: int = 0

    @property
    def facts(self) -> Any:
        """The context as the user gave it."""
        return None if self.context is None else self.context.value


class Goal(NamedTuple):
    """A `target` to explain, and the `case` in which it was seen. None stands for any answer."""

    case: Case
    target: Any

    @property
    def context(self) -> Any:
        """The example's context as the user gave it, or None."""
        return self.case.facts
