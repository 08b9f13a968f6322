"""Saving and loading a fitted estimator."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from sklearn.utils.validation import check_is_fitted

from ablkit.exceptions import KnowledgeError
from ablkit.learning import AbductiveEstimator
from ablkit.learning._fitting import make_selector
from ablkit.learning._inference import own_torch_seed

from ._file import read, write

_FITTED = (
    "kb_",
    "history_",
    "phases_",
    "facts_",
    "group_facts_",
    "impossible_",
    "ambiguous_labels_",
    "label_shares_",
)


def save(estimator: AbductiveEstimator, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to one file."""
    check_is_fitted(estimator, "history_")
    content = {
        "params": estimator.get_params(deep=False),
        "fitted": {name: getattr(estimator, name) for name in _FITTED},
        "layout": estimator._layout,
        "probe": _probe(estimator),
        "perception": estimator._learner.get_state(),
        "selector": estimator.selector_.get_state(),
    }
    write(path, "model", content)


def _probe(estimator: AbductiveEstimator, sequences: Any = None) -> tuple[Any, list[str]]:
    """Return a few sequences with their answers, since a function is stored only by name."""
    kb = estimator.kb_
    sequences = sequences or kb.sample(estimator._layout["longest"], 8)
    try:
        answers = kb.deduce_all(sequences) if callable(kb.dump().get("function")) else []
    except KnowledgeError:  # It needs a context.
        answers = []
    return sequences, [
        f"{x:.6g}" if isinstance(x, float) else hex(x) if type(x) is int else repr(x)
        for x in answers
    ]


def load(path: str | os.PathLike[str], trusted: Iterable[Any] | bool = ()) -> AbductiveEstimator:
    """Read an estimator that `save` wrote."""
    content = read(path, "model", trusted)
    estimator = AbductiveEstimator(**content["params"])
    estimator.__dict__.update(
        {name: content["fitted"][name] for name in _FITTED}, _layout=content["layout"]
    )
    if content["probe"] != _probe(estimator, content["probe"][0]):
        raise ValueError(
            f"{estimator.kb_.name} gives other answers than the rules that {path} was saved with."
        )
    with own_torch_seed():
        learner = estimator._new_learner(estimator._layout["longest"])
        learner.set_state(content["perception"])
        estimator._learner, estimator.perception_ = learner, learner.model
        estimator.selector_ = make_selector(estimator.selector)
        estimator.selector_.set_state(content["selector"])
    return estimator
