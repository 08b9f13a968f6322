"""What the rules cannot teach, and signs that training went wrong."""

import inspect
import itertools
import traceback
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.exceptions import AbductionWarning, InexactWarning
from ablkit.spaces import spans
from ablkit.training import Data, TrainingSet

from ._fitted import Fitted
from ._groups import representatives, views_of
from ._shortcuts import Shortcuts, heads_of

_SAMPLED_INSTANCES = 1024
_LOW_CONSISTENCY = 0.75


def _warn(message: str, kind: type[Warning] = AbductionWarning) -> None:
    """Warn at the line that called the estimator."""
    here = inspect.currentframe()
    callers = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(here))
    depth = len(list(itertools.takewhile(lambda name: name == __package__, callers)))
    warnings.warn(message, kind, stacklevel=depth + 1)


def _reading(examples: TrainingSet) -> str:
    """Say how `X` was understood, which is often the cause."""
    data = examples.data
    return (
        f"Example 0 was read as {data.sizes[0]} instance(s) of shape {tuple(data.instance_shape)} "
        f"with {data.lengths[0]} concept(s) in all; see n_concepts."
    )


def warn_if_inexact(examples: TrainingSet) -> None:
    """Say if some spaces are not exact, and why."""
    if examples.observations.caveat is not None:
        _warn(examples.observations.caveat, InexactWarning)


def warn_of_no_gain() -> None:
    """Say that a fit was undone."""
    _warn(
        "Neither before nor after the fit did the pretrained net explain held-out targets better "
        "than a blind guess, so it keeps the weights that it came with."
    )


def find_impossible(examples: TrainingSet, strict: bool) -> Array:
    """Return the examples whose targets follow from no labels. If all do and `strict`, raise."""
    rows = np.flatnonzero(examples.observations.impossible)
    if len(rows) == 0:
        return rows
    kb, target = examples.kb, examples.targets[rows[0]]
    if len(rows) == len(examples.data) and (strict or len(rows) > 8):
        length, context = int(examples.data.lengths[0]), examples.observations.contexts[0]
        z = kb.space(None, length, context).best(
            np.random.default_rng(0).random((length, len(kb.labels)))
        )
        example = f"they give no answer for any {length} labels"
        if z is not None:
            answer = (kb.assume(kb.worlds[0]) if kb.unknown else kb).deduce(z, context)
            example = f"for the labels {z} they give {answer!r} ({type(answer).__name__})"
        raise ValueError(
            f"No labels can produce any of the targets. y[0] is {target!r} "
            f"({type(target).__name__}), "
            f"whereas in the rules of {kb.name}, {example}. {_reading(examples)}"
        )
    is_common = 2 * len(rows) > len(examples.data)
    _warn(
        f"{len(rows)} of {len(examples.data)} targets follow from no labels and are left out, "
        f"such as y[{rows[0]}] = {target!r}. They are listed in impossible_."
        + f" {_reading(examples)}"
        * is_common
    )
    return rows


def warn_of_shortcuts(found: Shortcuts, examples: TrainingSet, earlier: Shortcuts | None) -> None:
    """Say which labels cannot be told apart, unless an `earlier` check has said so."""
    news = found.ambiguous, found.unrevealed
    if found.ambiguous and (earlier is None or news != (earlier.ambiguous, earlier.unrevealed)):
        _warn(found.message(examples.kb, examples.data.n_concepts))


def suggest(fitted: Fitted, data: Data) -> list[tuple[int, int]]:
    """Pick a typical instance of each class that the fit asked for."""
    requests = fitted.layout.to_label
    if not requests:
        return []
    index = data.chunks(np.random.default_rng(0).permutation(len(data)))[0]
    codes, views = fitted.codes(data, index), views_of(fitted.learner, data, index)
    owners = np.repeat(index, data.lengths[index])
    positions = spans(np.zeros_like(index), data.lengths[index])
    heads = heads_of(fitted.template, data.n_concepts, int(data.lengths.max()))[positions]
    picks: list[int] = []
    for head, labels, n_classes in requests:
        rows = np.flatnonzero((heads == head) & np.isin(codes, labels))
        picks += representatives(views, rows, n_classes, data.n_concepts == 1)
    return sorted({(int(owners[pick]), int(positions[pick]) // fitted.kb.width) for pick in picks})


def label_shares(fitted: Fitted, data: Data) -> Array:
    """Return how often the model predicts each label, on a sample of the training data.

    The shares of each attribute's labels add up to 1.
    """
    index = np.arange(0, len(data), max(1, int(data.sizes.sum()) // _SAMPLED_INSTANCES))
    codes = fitted.codes(data, index)
    return np.bincount(codes, minlength=len(fitted.kb.labels)) * fitted.kb.width / len(codes)


def _collapse(shares: Array, examples: TrainingSet) -> str | None:
    """Describe the first attribute of whose labels the model predicts half or fewer."""
    kb = examples.kb
    seen = min(examples.data.lengths.sum() / kb.width, _SAMPLED_INSTANCES)
    groups = {"": np.arange(len(shares))}
    if kb.attributes:
        names = [f" for {name!r}" for name in kb.attributes]
        groups = dict(zip(names, kb.domains(kb.width), strict=True))
    for name, columns in groups.items():
        used = columns[shares[columns] > 0]
        if 2 * len(used) <= len(columns) <= seen / 20:
            return f"of {len(columns)} labels{name} it predicts only {kb.decode(used)}"
    return None


def warn_if_untaught(history: list[dict[str, Any]], shares: Array, examples: TrainingSet) -> None:
    """Warn of collapse onto few labels, and of predictions that seldom entail their targets."""
    advice = (
        f"{_reading(examples)} If that is right, try more epochs, n_init=4, or a few concept "
        "labels."
    )
    if collapse := _collapse(shares, examples):
        _warn(f"The model has collapsed: {collapse}. {advice}")
    elif history and (left := history[-1]["unexplained"]) > 0.9:
        _warn(
            f"{left:.0%} of the examples got no labels in the last epoch, so the model has hardly "
            "trained. If the rules are searched (see kb.describe()), raise Limits.queries, or "
            "start from shorter examples or a few concept labels."
        )
    elif history:
        possible = max(1 - examples.observations.impossible.mean(), 1e-9)
        length, consistent = examples.data.lengths.mean(), history[-1]["consistent"]
        # Long sequences are seldom right as a whole, so the bar is set per position.
        is_low = (consistent / possible) ** (1 / length) < _LOW_CONSISTENCY
        if is_low and len(examples.data) * _LOW_CONSISTENCY**length > 1:
            _warn(
                f"Only {consistent:.0%} of predictions entailed their targets in the last epoch. "
                f"{advice}"
            )
