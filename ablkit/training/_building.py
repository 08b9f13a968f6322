"""From the `perception` parameter to a learner. torch is imported only once one is made."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from ablkit.knowledge import KnowledgeBase

from ._by_position import ByPosition, Member
from ._learner import Learner


def is_net(model: Any) -> bool:
    """Tell whether a model is a skorch net, without importing skorch for one that is not."""
    return hasattr(model, "initialize_module")


def pretrained_nets(model: Any) -> dict[Any, Any]:
    """Return the initialised nets in a `perception`, by their key; None if it is not a dict."""
    models = model if isinstance(model, Mapping) else {None: model}
    return {key: net for key, net in models.items() if is_net(net) and net.initialized_}


def copy_model(model: Any) -> Any:
    """Return an untouched copy. A net that is initialised may be pretrained, and stays so."""
    if isinstance(model, Mapping):
        return {key: copy_model(part) for key, part in model.items()}
    is_trained = is_net(model) and model.initialized_
    return copy.deepcopy(model) if is_trained else clone(model, safe=False)


def make_learner(model: Any, kb: KnowledgeBase, n_concepts: int | None, longest: int) -> Learner:
    """Return a learner around a copy of the user's model or models."""
    allowed = kb.allowed(longest)
    members = []
    for key, positions, part in _assignments(model, n_concepts, longest):
        columns = np.arange(len(kb.labels))
        if positions is not None:
            columns = np.flatnonzero(allowed[positions].any(axis=0))
        count = len(positions or allowed) if n_concepts else 1
        members.append(Member(key, _learner(part, len(columns), count), positions, columns))
    if members[0].key is None and allowed.all():
        return members[0].learner
    return ByPosition(members, allowed, n_concepts)


def _assignments(
    model: Any, n_concepts: int | None, longest: int
) -> Iterator[tuple[Any, list[int] | None, Any]]:
    """Yield the key in `perception_`, the positions and the model of each member."""
    groups: list[tuple[Any, Any, Any]] = [(None, None, model)]
    if isinstance(model, Mapping):
        groups = [(key, sorted(np.ravel(key).tolist()), part) for key, part in model.items()]
        named = sorted(position for _, positions, _ in groups for position in positions)
        if named != list(range(longest)):
            raise ValueError(
                f"perception must name each of the positions 0 to {longest - 1} once, but it names "
                f"{named}."
            )
    for key, positions, part in groups:
        concepts = positions or range(longest)
        if n_concepts and len(concepts) > 1 and part is not None and not is_net(part):
            yield from ((concept, [concept], part) for concept in concepts)
        else:
            yield key, positions, part


def _learner(model: Any, n_labels: int, n_concepts: int) -> Learner:
    from ablkit.perception import default_net

    from ._classifier_learner import ClassifierLearner
    from ._net_learner import NetLearner

    if model is None:
        model = default_net(n_labels * n_concepts)
    if is_net(model):
        return NetLearner(copy_model(model), n_labels, n_concepts)
    if not hasattr(model, "predict_proba") or not hasattr(model, "get_params"):
        hint = " Wrap a torch module in skorch.NeuralNetClassifier." * hasattr(model, "state_dict")
        raise TypeError(
            "perception must be a skorch net or a classifier with predict_proba, not "
            f"{type(model).__name__}.{hint}"
        )
    return ClassifierLearner(clone(model), n_labels)


@contextlib.contextmanager
def own_generators(learner: Learner) -> Iterator[None]:
    """Leave torch's global generators as they were found, on every device of a learner."""
    import torch

    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[]))
        for device in {net.device for net in learner.nets}:
            if device.type != "cpu":
                stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        yield
