"""A model for each of the nets that the rules declare."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray as Array

from ._by_position import ByPosition, Member
from ._data import Instances


class ByNet(ByPosition):
    """Asks the rules which net perceives a position, so that any length is served.

    `kb` is a `NamesNets`, and the key of each member is the name of its net.
    """

    def __init__(self, members: list[Member], kb: Any, length: int, n_concepts: int | None) -> None:
        super().__init__(members, kb.allowed(length), n_concepts)
        self._kb = kb
        self._cover(length)

    def _cover(self, length: int) -> None:
        readers = self._kb.readers(length)
        if untrained := set(readers) - {member.key for member in self.members}:
            raise ValueError(
                f"An example of {length} instances needs the net {min(untrained)}, which no "
                "training example did."
            )
        self.allowed = self._kb.allowed(length)
        for member in self.members:
            member.positions = [i for i, net in enumerate(readers) if net == member.key]

    def _concepts(self, instances: Instances) -> Array:
        if (length := int(instances.positions.max()) + 1) > len(self.allowed):
            self._cover(length)
        return super()._concepts(instances)


def models_by_net(model: Any, kb: Any, length: int) -> dict[str, Any]:
    """Return the model of each net that perceives a position. One model stands for all."""
    needed = dict.fromkeys(kb.readers(length), model)
    if not isinstance(model, Mapping):
        return needed
    if not needed.keys() <= model.keys() <= kb.nets.keys():
        raise ValueError(
            f"perception must have a model for each of the nets {list(needed)} of {kb.name}, but "
            f"it names {list(model)}."
        )
    return {net: model[net] for net in needed}
