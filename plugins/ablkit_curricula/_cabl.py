"""Algorithm 2 of Curriculum Abductive Learning, with and without concept labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit import Batch, Curriculum, Observations, Phase, Selector, Task

from ._partition import partition

_PROBED_INSTANCES = 512
_SWEPT_POSITIONS, _SWEPT_PARTS = 2048, 64  # Bound the search for a phase's examples.
_FEWEST_EXAMPLES = 16  # A net would only learn fewer by heart.


@dataclass(frozen=True)
class RestrictedPhase(Phase):
    """Abduces over its own labels alone."""

    def narrow(self, batch: Batch) -> Batch:
        """Rule the later labels out."""
        own = np.broadcast_to(self.mask(batch.observations.kb), batch.log_proba.shape)
        return replace(batch, allowed=own if batch.allowed is None else own & batch.allowed)


@dataclass(frozen=True)
class PooledPhase(Phase):
    """Teaches its own labels, and of the others only that they are "other".

    Forcing every instance into the phase's labels would teach wrong ones, where the
    targets do not tell which examples belong to the phase.
    """

    def supervise(self, selector: Selector, batch: Batch) -> Array:
        """Spread the weight on later labels as the model already does."""
        labels = np.array(selector.select(batch), float)
        later = ~self.mask(batch.observations.kb)
        scores = np.maximum(batch.log_proba[:, later], -1e30)
        shares = np.exp(scores - scores.max(axis=1, keepdims=True))
        labels[:, later] = (
            labels[:, later].sum(axis=1, keepdims=True) * shares / shares.sum(axis=1, keepdims=True)
        )
        return labels


def with_shares(phases: Sequence[Phase], share: float) -> list[Phase]:
    """Give the phases before the last equal parts of `share`."""
    if not 0 < share <= 0.5:
        raise ValueError(f"share must be above 0 and at most 0.5, not {share!r}.")
    return [*(replace(phase, share=share / (len(phases) - 1)) for phase in phases[:-1]), phases[-1]]


class CABL(Curriculum):
    """C-ABL without concept labels. The targets choose each phase's examples.

    A phase takes the examples most of whose candidates use only its labels, and abduces over
    those labels alone. Where there are hardly any, it takes all and pools the later labels.

    Parameters
    ----------
    share
        The part of all steps that the phases before the last divide among them.
    """

    uses_tau = True

    def __init__(self, share: float = 0.1) -> None:
        self.share = share

    def plan(self, task: Task) -> list[Phase]:
        """Return the partition of the rules."""
        *early, last = partition(task.kb, task.tau)
        phases: list[Phase] = []
        for phase in early:
            examples = _likely_members(phase, task.observations)
            if len(examples) >= _FEWEST_EXAMPLES:
                phases.append(RestrictedPhase(phase.labels, phase.rules, examples, 1, phase.reason))
            else:
                phases.append(PooledPhase(phase.labels, phase.rules, reason=phase.reason))
        return with_shares([*phases, last], self.share)


def _likely_members(phase: Phase, observed: Observations) -> Array:
    """Return examples for which a phase's labels make up over half the weight of the space."""
    exact, members = np.flatnonzero(observed.exact), [np.zeros(0, np.int64)]
    step = 1 + _SWEPT_POSITIONS // observed.lengths.max()
    for start in range(0, len(exact), step)[:_SWEPT_PARTS]:
        index = exact[start : start + step]
        spaces = observed[index].spaces()
        flat = np.zeros(spaces.shape)
        inside = spaces.log_total(np.where(phase.mask(observed.kb), flat, -np.inf))
        members.append(index[np.log(1.99) + inside > spaces.log_total(flat)])
    return np.concatenate(members)


@dataclass(frozen=True)
class SupervisedPhase(RestrictedPhase):
    """Ends once each of its labels is predicted better than by chance."""

    probe: Array | None = None

    def is_over(self, task: Task) -> bool:
        """Check the model against the true labels of the probe."""
        assert self.probe is not None and task.concepts is not None
        truth = task.concepts[task.observations.rows(self.probe)]
        right = task.predict(self.probe).argmax(axis=1) == truth
        seen = [code for code in task.kb.encode(self.labels) if code in truth]
        return all(right[truth == code].mean() > 1 / len(task.kb.labels) for code in seen)


class PaperCABL(Curriculum):
    """C-ABL as published. It needs `concepts`, which it uses for scheduling only.

    A phase trains on the examples whose true labels all belong to it, and ends when its
    labels beat chance on examples that it does not train on.

    Parameters
    ----------
    share
        The most that the phases before the last may take of all steps together.
    """

    uses_tau = needs_concepts = True

    def __init__(self, share: float = 0.5) -> None:
        self.share = share

    def plan(self, task: Task) -> list[Phase]:
        """Return the partition of the rules, with each phase's examples."""
        assert task.concepts is not None
        observed = task.observations
        count = min(len(observed) // 10 + 1, 1 + int(_PROBED_INSTANCES / observed.lengths.mean()))
        probe = np.linspace(0, len(observed) - 1, count).astype(int)
        *early, last = partition(task.kb, task.tau)
        phases: list[Phase] = []
        for phase in early:
            inside = np.isin(task.concepts, task.kb.encode(phase.labels))
            examples = np.setdiff1d(
                np.flatnonzero(np.logical_and.reduceat(inside, observed.offsets[:-1])), probe
            )
            phases.append(
                SupervisedPhase(
                    phase.labels, phase.rules, examples, reason=phase.reason, probe=probe
                )
            )
        return with_shares([*phases, last], self.share)


class Manual(Curriculum):
    """Phases given by hand.

    Parameters
    ----------
    phases
        The labels that each phase adds. A last phase with all labels follows if need be.
    share
        As for `CABL`.
    """

    def __init__(self, phases: Sequence[Sequence[Any]] = (), share: float = 0.1) -> None:
        self.phases = phases
        self.share = share

    def plan(self, task: Task) -> list[Phase]:
        """Return pooled phases with cumulative labels."""
        kb, codes, phases = task.kb, {}, []  # type: ignore[var-annotated]
        if not len(self.phases):
            raise ValueError(
                "The manual curriculum needs its phases: pass curriculum=Manual([[...], [...]])."
            )
        for added in self.phases:
            codes |= dict.fromkeys(kb.encode(added))
            if len(codes) < len(kb.labels):
                phases.append(PooledPhase(tuple(kb.decode(list(codes))), reason="given by hand"))
        return with_shares([*phases, Phase.whole(kb)], self.share)
