"""What a saved estimator's file holds."""

import os
from typing import Any

from ablkit import training
from ablkit.exceptions import KnowledgeError
from ablkit.knowledge import KnowledgeBase

from . import _version1
from ._fitted import Fitted, Layout

_ATTRIBUTES = (
    "kb_",
    "history_",
    "phases_",
    "facts_",
    "group_facts_",
    "impossible_",
    "ambiguous_labels_",
    "shortcuts_",
    "label_shares_",
)
_PROBES = 8


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file."""
    from ablkit import storage

    fitted: Fitted = estimator._fitted
    learner, layout = fitted.learner, fitted.layout
    pretrained = training.pretrained_nets(estimator.perception)
    content = {
        "params": estimator.get_params(deep=False),
        "pretrained": {key: training.get_net_state(net) for key, net in pretrained.items()},
        # Parameters may have been set since the fit.
        "fitted_with": {
            "perception": fitted.template,
            "n_concepts": fitted.n_concepts,
            "selector": estimator.selector_,
        },
        "fitted": {name: getattr(estimator, name) for name in _ATTRIBUTES},
        "layout": vars(layout),
        "probe": _probe(fitted.kb, fitted.kb.sample(layout.longest // fitted.kb.width, _PROBES)),
        "perception": learner.get_state(),
        "selector": estimator.selector_.get_state(),
    }
    storage.write(path, "model", content)


def read(path: str | os.PathLike[str], trusted: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the parameters and the fitted attributes of a saved estimator."""
    from ablkit import storage

    content = storage.read(path, "model", trusted)
    if "fitted_with" not in content:
        content = _version1.model(content)
    attributes = {name: content["fitted"][name] for name in _ATTRIBUTES}
    kb, used, layout = attributes["kb_"], content["fitted_with"], Layout(**content["layout"])
    if content["probe"] != _probe(kb, content["probe"][0]):
        raise ValueError(
            f"{kb.name} gives other answers than the rules that {path} was saved with."
        )
    learner = training.make_learner(used["perception"], kb, used["n_concepts"], layout.longest)
    selector = training.make_selector(used["selector"])
    with training.own_generators(learner):
        learner.set_state(content["perception"])
        selector.set_state(content["selector"])
        for key, state in content["pretrained"].items():
            given = content["params"]["perception"]
            training.set_net_state(given if key is None else given[key], state)
    groups = attributes["group_facts_"]
    fitted = Fitted(learner, used["perception"], used["n_concepts"], kb, groups, layout)
    attributes |= {"_fitted": fitted, "perception_": learner.model, "selector_": selector}
    return content["params"], attributes


def _probe(kb: KnowledgeBase, sequences: Any) -> tuple[Any, list[str]]:
    """Return a few sequences with their answers, since a function is stored only by name."""
    try:
        answers = kb.deduce_all(sequences) if callable(kb.dump().get("function")) else []
    except KnowledgeError:  # It needs a context.
        answers = []
    return sequences, list(map(_spelled, answers))


def _spelled(answer: Any) -> str:
    if isinstance(answer, float):
        return f"{answer:.6g}"
    return hex(answer) if type(answer) is int else repr(answer)
