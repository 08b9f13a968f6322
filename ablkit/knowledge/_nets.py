"""Rules that say which model perceives what."""

from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class NamesNets(Protocol):
    """A knowledge base whose file may declare nets, as DeepProbLog's do."""

    @property
    def nets(self) -> dict[str, list[Any]]:
        """The labels of each net, in the order of its outputs. Empty if there is none."""

    def readers(self, length: int) -> list[str]:
        """Return the name of the net that perceives each position."""
