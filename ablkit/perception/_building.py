"""From the `perception` parameter to a learner."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone
from skorch import NeuralNet

from ablkit.knowledge import KnowledgeBase

from ._classifier_learner import ClassifierLearner
from ._committee import Committee, Member
from ._learner import Learner
from ._net_learner import NetLearner
from ._nets import default_net

_SMOOTHING = 0.2


def make_learner(
    perception: Any,
    kb: KnowledgeBase,
    n_concepts: int | None,
    longest: int,
    smoothing: float | None,
) -> Learner:
    """Return a learner around a copy of the user's model or models."""
    allowed = kb.allowed(longest)
    groups: dict[Any, tuple[list[int] | None, Any]] = {None: (None, perception)}
    if isinstance(perception, Mapping):
        groups = {key: (sorted(np.ravel(key).tolist()), model) for key, model in perception.items()}
        covered = sorted(
            position for positions, _ in groups.values() for position in positions or ()
        )
        if covered != list(range(longest)):
            raise ValueError(
                f"perception must name each of the positions 0 to {longest - 1} once, but it names "
                f"{covered}."
            )
    members = []
    for key, (positions, model) in groups.items():
        count = 1 if n_concepts is None else len(positions or allowed)
        if count > 1 and model is not None and not isinstance(model, NeuralNet):
            parts = [(position, [position]) for position in positions or range(longest)]
            count = 1
        else:
            parts = [(key, positions)]  # type: ignore[list-item]
        for name, own in parts:
            columns = (
                np.arange(len(kb.labels))
                if own is None
                else np.flatnonzero(allowed[own].any(axis=0))
            )
            members.append(
                Member(
                    name,
                    _single(
                        model, len(columns), count, _SMOOTHING if smoothing is None else smoothing
                    ),
                    own,
                    columns,
                )
            )
    has_net = any(isinstance(member.learner, NetLearner) for member in members)
    for member in members:
        if isinstance(member.learner, ClassifierLearner):
            member.learner.pools_batches = has_net
    if smoothing and not has_net:
        raise ValueError("label_smoothing would have no effect: only nets take it.")
    if len(members) == 1 and members[0].key is None and allowed.all():
        return members[0].learner
    return Committee(members, allowed, n_concepts)


def _single(model: Any, n_labels: int, n_concepts: int, smoothing: float) -> Learner:
    if model is None:
        model = default_net(n_labels * n_concepts)
    if isinstance(model, NeuralNet):
        # A net that is initialised may be pretrained, so its weights are the start.
        return NetLearner(
            copy.deepcopy(model) if model.initialized_ else clone(model),
            n_labels,
            n_concepts,
            smoothing,
        )
    if not hasattr(model, "predict_proba") or not hasattr(model, "get_params"):
        hint = (
            " Wrap a torch module in skorch.NeuralNetClassifier."
            if hasattr(model, "state_dict")
            else ""
        )
        raise TypeError(
            "perception must be a skorch net or a classifier with predict_proba, not "
            f"{type(model).__name__}.{hint}"
        )
    return ClassifierLearner(clone(model), n_labels)
