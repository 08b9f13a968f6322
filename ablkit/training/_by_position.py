"""Several models that each answer for some positions and labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import log_softmax

from ._data import Instances, stack_items
from ._learner import Learner, Lesson, Outlook, refuse_change


@dataclass(eq=False)
class Member:
    """A model, the positions that it perceives (None: all), and its outputs' label indices."""

    key: Any
    learner: Learner
    positions: list[int] | None
    columns: Array


class ByPosition(Learner):
    """Routes each position to its model, and rules out the labels that a position cannot take.

    With `n_concepts`, every member sees every instance, and answers for its own concepts.
    """

    def __init__(self, members: list[Member], allowed: Array, n_concepts: int | None) -> None:
        self.members, self.allowed, self.n_concepts = members, allowed, n_concepts
        self._learners = [member.learner for member in members]
        self._perceived: list[tuple[Member, Array]] = []

    @property
    def model(self) -> Any:
        """The only model, or all by their positions."""
        models = {member.key: member.learner.model for member in self.members}
        return models.get(None, models)

    @property
    def nets(self) -> list[Any]:
        """The members that are nets."""
        return [net for learner in self._learners for net in learner.nets]

    def _concepts(self, instances: Instances) -> Array:
        """Return the position that each row of the output stands for."""
        if self.n_concepts is not None:
            return np.tile(np.arange(self.n_concepts), len(instances.positions))
        if (length := instances.positions.max() + 1) > len(self.allowed):
            raise ValueError(
                f"The model knows {len(self.allowed)} positions, but an example has {length}."
            )
        return instances.positions

    def _routes(self, instances: Instances) -> Iterator[tuple[Member, Array, Instances]]:
        """Yield each member with its rows of the output, and its instances."""
        concepts = self._concepts(instances)
        for member in self.members:
            rows = np.flatnonzero(np.isin(concepts, member.positions or concepts))
            if len(rows) and self.n_concepts is not None:
                yield member, rows, instances
            elif len(rows):
                values, positions = instances.pick(rows)
                if isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1:
                    values = stack_items(list(values))  # Unlike the whole, these may be alike.
                yield member, rows, Instances(values, positions)

    def _lessons(self, member: Member, lessons: Iterable[Lesson]) -> Iterator[Lesson]:
        for instances, labels in lessons:
            for other, rows, own in self._routes(instances):
                if other is member:
                    yield own, labels[np.ix_(rows, member.columns)]

    def _gather(self, instances: Instances, ask: Callable[[Learner, Instances], Array]) -> Array:
        concepts = self._concepts(instances)
        allowed = self.allowed[concepts]
        log_proba = np.full(allowed.shape, -np.inf)
        for member, rows, own in self._routes(instances):
            log_proba[np.ix_(rows, member.columns)] = ask(member.learner, own)
        return log_softmax(np.where(allowed, log_proba, -np.inf), axis=1)

    def start(self, outlook: Outlook) -> None:
        """Start each member on its own part of the data."""
        labelled = [outlook.labelled] if outlook.labelled else []
        for number, (member, _, sample) in enumerate(self._routes(outlook.sample)):
            own = next(self._lessons(member, labelled), None)
            seed = outlook.seed + number
            member.learner.start(replace(outlook, sample=sample, labelled=own, seed=seed))

    def perceive(self, instances: Instances) -> Array:
        """Ask each member."""
        self._perceived = [(member, rows) for member, rows, _ in self._routes(instances)]
        return self._gather(instances, lambda learner, own: learner.perceive(own))

    def predict(self, instances: Instances) -> Array:
        """Ask each member."""
        return self._gather(instances, lambda learner, own: learner.predict(own))

    def features(self, instances: Instances) -> Array:
        """Put each member's features in columns of their own."""
        blocks = []
        for member, rows, own in self._routes(instances):
            features = member.learner.features(own)
            blocks.append(np.zeros((len(self._concepts(instances)), features.shape[1])))
            blocks[-1][rows] = features
        return np.hstack(blocks)

    def learn(self, labels: Array, smoothing: float) -> float:
        """Give each member its own labels."""
        total = 0.0
        for member, rows in self._perceived:
            total += len(rows) * member.learner.learn(
                labels[np.ix_(rows, member.columns)], smoothing
            )
        return total / len(labels)

    def begin_epoch(self, seed: int) -> None:
        """Tell every member."""
        for learner in self._learners:
            learner.begin_epoch(seed)

    def refit(self) -> None:
        """Tell every member."""
        for learner in self._learners:
            learner.refit()

    def end_epoch(self, row: dict[str, Any], held_out: Iterable[Lesson]) -> bool:
        """Go on only if every member will."""
        lessons = list(held_out) if self.nets else []
        votes = [m.learner.end_epoch(row, self._lessons(m, lessons)) for m in self.members]
        return all(votes)

    def finish(self, hurried: bool) -> None:
        """Tell every member."""
        for learner in self._learners:
            learner.finish(hurried)

    def take_settings(self, other: Any) -> None:
        """Pass each member its own."""
        layouts = ([(m.key, type(m.learner)) for m in one.members] for one in (self, other))
        if next(layouts) != next(layouts):
            raise refuse_change("The set of models in perception")
        for learner, new in zip(self._learners, other._learners, strict=True):
            learner.take_settings(new)

    def snapshot(self) -> Any:
        """Copy every member."""
        return [learner.snapshot() for learner in self._learners]

    def restore(self, snapshot: Any) -> None:
        """Restore every member."""
        for learner, part in zip(self._learners, snapshot, strict=True):
            learner.restore(part)

    def get_state(self) -> Any:
        """Return every member's state."""
        return [learner.get_state() for learner in self._learners]

    def set_state(self, state: Any) -> None:
        """Give every member its state."""
        for learner, part in zip(self._learners, state, strict=True):
            learner.set_state(part)
