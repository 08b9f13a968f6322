"""Several models that each answer for some positions and labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.learning._data import stack_items
from ablkit.learning._examples import take

from ._learner import Learner

if TYPE_CHECKING:
    from ablkit.learning._supervision import Labelled


@dataclass
class Member:
    """A model, the positions that it perceives (None: all), and its outputs' label indices."""

    key: Any
    learner: Learner
    positions: list[int] | None
    columns: Array


class Committee(Learner):
    """Routes each position to its model, and rules out the labels that a position cannot take.

    With `n_concepts`, every member sees every instance, and answers for its own concepts.
    """

    def __init__(self, members: list[Member], allowed: Array, n_concepts: int | None) -> None:
        self.members, self.allowed, self.n_concepts = members, allowed, n_concepts
        self.validation_fraction = max(member.learner.validation_fraction for member in members)
        self._active: list[tuple[Member, Array]] = []

    @property
    def model(self) -> Any:
        """The only model, or all by their positions."""
        models = {member.key: member.learner.model for member in self.members}
        return models.get(None, models)

    @property
    def is_trained(self) -> bool:  # type: ignore[override]
        """Whether any member has learned."""
        return any(member.learner.is_trained for member in self.members)

    def batch_size(self, n_instances: int) -> int:
        """Return the smallest of the members' sizes."""
        return min(member.learner.batch_size(n_instances) for member in self.members)

    def epochs(self, steps_per_epoch: int) -> int:
        """Return the most that any member asks for."""
        return max(member.learner.epochs(steps_per_epoch) for member in self.members)

    def share_of(self, examples: Array) -> Array:
        """Follow the first member."""
        return self.members[0].learner.share_of(examples)

    def _concepts(self, positions: Array) -> Array:
        concepts = (
            positions
            if self.n_concepts is None
            else np.tile(np.arange(self.n_concepts), len(positions))
        )
        if concepts.max() >= len(self.allowed):
            raise ValueError(
                f"The model knows {len(self.allowed)} positions, but an example has "
                f"{concepts.max() + 1}."
            )
        return concepts

    def _routes(
        self, instances: Any, positions: Array
    ) -> Iterator[tuple[Member, Array, Any, Array]]:
        """Yield each member with its rows of the output, and its instances and their positions."""
        concepts = self._concepts(positions)
        for member in self.members:
            rows = np.flatnonzero(
                np.isin(concepts, concepts if member.positions is None else member.positions)
            )
            if len(rows) and self.n_concepts is not None:
                yield member, rows, instances, positions
            elif len(rows):
                own = take(instances, rows)
                mixed = isinstance(own, np.ndarray) and own.dtype == object and own.ndim == 1
                yield member, rows, stack_items(list(own)) if mixed else own, positions[rows]

    def begin(
        self, sample: Any, positions: Array, steps: int | None, seed: int, labelled: Labelled | None
    ) -> None:
        """Start each member on its own part of the data."""
        own: dict[int, Labelled] = {}
        for member, rows, instances, places in (
            self._routes(labelled.instances, labelled.positions) if labelled else ()
        ):
            assert labelled is not None
            codes = labelled.codes.ravel()[rows]
            codes = np.where(codes < 0, -1, np.searchsorted(member.columns, codes)).reshape(
                len(places), -1
            )
            own[id(member)] = replace(labelled, instances=instances, positions=places, codes=codes)
        for number, (member, _, instances, places) in enumerate(self._routes(sample, positions)):
            member.learner.begin(instances, places, steps, seed + number, own.get(id(member)))

    def _gather(
        self, instances: Any, positions: Array, training: bool, keep_features: bool = False
    ) -> Array:
        concepts = self._concepts(positions)
        out = np.full((len(concepts), self.allowed.shape[1]), -np.inf)
        self._active = []
        for member, rows, own, places in self._routes(instances, positions):
            learner = member.learner
            out[np.ix_(rows, member.columns)] = (
                learner.forward(own, places)
                if training
                else learner.predict(own, places, keep_features)
            )
            self._active.append((member, rows))
        out[~self.allowed[concepts]] = -np.inf
        return out - np.logaddexp.reduce(out, axis=1, keepdims=True)

    def predict(self, instances: Any, positions: Array, keep_features: bool = False) -> Array:
        """Ask each member."""
        return self._gather(instances, positions, False, keep_features)

    def forward(self, instances: Any, positions: Array) -> Array:
        """Ask each member, for training."""
        return self._gather(instances, positions, True)

    def features(self) -> Array:
        """Put each member's features in columns of their own."""
        parts = [(rows, member.learner.features()) for member, rows in self._active]
        out = np.zeros(
            (sum(len(rows) for rows, _ in parts), sum(part.shape[1] for _, part in parts))
        )
        start = 0
        for rows, part in parts:
            out[rows, start : (start := start + part.shape[1])] = part
        return out

    def update(self, labels: Array) -> float:
        """Give each member its own labels."""
        losses = [
            len(rows) * member.learner.update(labels[np.ix_(rows, member.columns)])
            for member, rows in self._active
        ]
        return sum(losses) / len(labels)

    def snapshot(self) -> Any:
        """Copy every member."""
        return [member.learner.snapshot() for member in self.members]

    def restore(self, snapshot: Any) -> None:
        """Restore every member."""
        for member, part in zip(self.members, snapshot, strict=True):
            member.learner.restore(part)

    def get_state(self) -> Any:
        """Return every member's state."""
        return [member.learner.get_state() for member in self.members]

    def set_state(self, state: Any) -> None:
        """Give every member its state."""
        for member, part in zip(self.members, state, strict=True):
            member.learner.set_state(part)

    def begin_epoch(self, seed: int) -> None:
        """Tell every member."""
        for member in self.members:
            member.learner.begin_epoch(seed)

    def end_epoch(self, row: dict[str, Any]) -> bool:
        """Go on only if every member will."""
        return all([member.learner.end_epoch(row) for member in self.members])  # noqa: C419

    def interrupt(self) -> None:
        """Tell every member."""
        for member in self.members:
            member.learner.interrupt()

    def end(self) -> None:
        """Tell every member."""
        for member in self.members:
            member.learner.end()
