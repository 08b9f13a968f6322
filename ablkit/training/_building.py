"""From the `perception` parameter to a learner. torch is imported only once one is made."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from ablkit.knowledge import KnowledgeBase, NamesNets

from ._by_net import ByNet, models_by_net
from ._by_position import ByPosition, Member
from ._data import LOADER_OPTIONS
from ._learner import Learner


def is_net(model: Any) -> bool:
    """Tell whether a model is a skorch net, without importing skorch for one that is not."""
    return hasattr(model, "initialize_module")


def pretrained_nets(model: Any) -> dict[Any, Any]:
    """Return the initialised nets in a `perception`, by their key; None if it is not a dict."""
    models = model if isinstance(model, Mapping) else {None: model}
    return {key: net for key, net in models.items() if is_net(net) and net.initialized_}


def loader_options(model: Any, iterator: str) -> dict[str, Any]:
    """Return what the nets in a `perception` ask of one of skorch's two DataLoaders."""
    nets = filter(is_net, model.values() if isinstance(model, Mapping) else [model])
    given = {name: value for net in nets for name, value in net.get_params_for(iterator).items()}
    return {name: given[name] for name in LOADER_OPTIONS if name in given}


def copy_model(model: Any) -> Any:
    """Return an untouched copy. A net that is initialised may be pretrained, and stays so."""
    if isinstance(model, Mapping):
        return {key: copy_model(part) for key, part in model.items()}
    is_trained = is_net(model) and model.initialized_
    return copy.deepcopy(picklable(model)) if is_trained else clone(model, safe=False)


def picklable(model: Any) -> Any:
    """Return what to pickle in place of a `perception`."""
    if pretrained := pretrained_nets(model):
        from ablkit.perception._pickling import Pickled

        stand_ins = {key: Pickled(net) for key, net in pretrained.items()}
        return {**model, **stand_ins} if isinstance(model, Mapping) else stand_ins[None]
    return model


def make_learner(model: Any, kb: KnowledgeBase, n_concepts: int | None, longest: int) -> Learner:
    """Return a learner around a copy of the user's model or models."""
    if kb.attributes is not None:
        return _by_attribute(model, kb, n_concepts or 1)
    if isinstance(kb, NamesNets) and len(kb.nets) >= (1 if isinstance(model, Mapping) else 2):
        return _by_net(model, kb, n_concepts, longest)
    allowed = kb.allowed(longest)
    members = []
    for key, positions, part in _assignments(model, n_concepts, longest):
        columns = np.arange(len(kb.labels))
        if positions is not None:
            columns = np.flatnonzero(allowed[positions].any(axis=0))
        count = len(positions or allowed) if n_concepts else 1
        members.append(Member(key, _learner(part, [len(columns)], count), positions, columns))
    if members[0].key is None and allowed.all():
        return members[0].learner
    return ByPosition(members, allowed, n_concepts)


def _by_net(model: Any, kb: Any, n_concepts: int | None, longest: int) -> Learner:
    """Return a learner with a model for each net of the rules, whose outputs keep their order."""
    members = []
    for net, part in models_by_net(model, kb, longest).items():
        labels = kb.nets[net]
        count = kb.readers(longest).count(net) if n_concepts else 1
        learner = _learner(part, [len(labels)], count)
        members.append(Member(net, learner, None, np.array(kb.encode(labels))))
    return ByNet(members, kb, longest, n_concepts)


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


def _by_attribute(model: Any, kb: KnowledgeBase, n_concepts: int) -> Learner:
    """Let a net perceive all the attributes that it is given, and a classifier's copy one."""
    names, domains = list(kb.attributes or ()), kb.domains(kb.width)
    groups: list[tuple[Any, Any, Any]] = [(None, names, model)]
    if isinstance(model, Mapping):
        groups = [(key, np.ravel(key).tolist(), part) for key, part in model.items()]
        named = [name for _, own, _ in groups for name in own]
        if sorted(map(str, named)) != sorted(names):
            raise ValueError(f"perception must name each of {names} once, but it names {named}.")
    members = []
    for key, own, part in groups:
        numbers = sorted(map(names.index, own))
        positions = [slot * kb.width + number for slot in range(n_concepts) for number in numbers]
        if part is None or is_net(part):
            learner = _learner(part, [len(domains[number]) for number in numbers], n_concepts)
            columns = np.concatenate([domains[number] for number in numbers])
            members.append(Member(key, learner, positions, columns))
            continue
        for position in positions:
            slot, number = divmod(position, kb.width)
            name = names[number] if n_concepts == 1 else (slot, names[number])
            learner = _learner(part, [len(domains[number])], 1)
            members.append(Member(name, learner, [position], domains[number]))
    if members[0].key is None:
        return members[0].learner
    return ByPosition(members, kb.allowed(n_concepts * kb.width), n_concepts * kb.width)


def _learner(model: Any, sizes: list[int], n_concepts: int) -> Learner:
    """Return a learner for `n_concepts`, each with attributes that have this many labels."""
    from ablkit.perception import default_net

    from ._classifier_learner import ClassifierLearner
    from ._net_learner import NetLearner

    if model is None:
        model = default_net(sum(sizes) * n_concepts)
    if is_net(model):
        return NetLearner(copy_model(model), sizes, n_concepts)
    if not hasattr(model, "predict_proba") or not hasattr(model, "get_params"):
        hint = " Wrap a torch module in skorch.NeuralNetClassifier." * hasattr(model, "state_dict")
        raise TypeError(
            "perception must be a skorch net or a classifier with predict_proba, not "
            f"{type(model).__name__}.{hint}"
        )
    return ClassifierLearner(clone(model), sum(sizes))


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
