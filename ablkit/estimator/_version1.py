"""Brings what format version 1 holds up to date."""

from typing import Any

import numpy as np

from ablkit.training import Run

_SMOOTHING = 0.2
_JUDGED_INSTANCES = 2048


def learner_state(state: Any, smoothing: float | None) -> Any:
    """Return the state of a model or several. Nets were then smoothed to the end of a fit."""
    if isinstance(state, list):
        return [learner_state(member, smoothing) for member in state]
    if "module" not in state:
        return state
    return state | {
        "weights": _weights(state["module"]),
        "trainable": [],
        "is_pretrained": False,
        "optimizers": {"optimizer": state["optimizer"]},
        "is_probability": state["gives_probabilities"],
        "floor": _SMOOTHING if smoothing is None else smoothing,
    }


def _weights(snapshot: Any) -> Any:
    if isinstance(snapshot, list):
        return list(map(_weights, snapshot))
    return {"module": snapshot} if isinstance(snapshot, dict) else snapshot


def model(content: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a saved model."""
    params, fitted = content["params"], content["fitted"]
    params["kb"], fitted["kb_"] = _merged(params["kb"]), _merged(fitted["kb_"])
    for row in fitted["history_"]:
        row["warm_up"] = 0.0
    ambiguous = fitted["ambiguous_labels_"]
    least = 2 if ambiguous else 1
    fitted["shortcuts_"] = {"maps": least, "exact": False, "ambiguous": ambiguous, "unrevealed": []}
    to_label = [(0, fitted["kb_"].encode(labels), len(labels)) for labels in ambiguous]
    return content | {
        "layout": content["layout"] | {"to_label": to_label},
        "perception": learner_state(content["perception"], params["label_smoothing"]),
        "fitted_with": {name: params[name] for name in ("perception", "n_concepts", "selector")},
        "pretrained": {},
    }


def _merged(kb: Any) -> Any:
    """Give labels that compare equal, such as 1 and True, the one column that they then had."""
    first: dict[Any, Any] = {}
    for label in kb.labels:
        first.setdefault(label, label)
    if len(first) == len(kb.labels):
        return kb
    rows = [[first[label] for label in row] for row in kb.options["labels"]]
    return kb.variant(_domains=type(kb._domains)(rows))


def resume(run: Run, saved: dict[str, Any], smoothing: float | None) -> str | None:
    """Bring a run to a checkpoint's point, or return why the checkpoint is another fit's.

    Its digest is of parameters as they were then spelled, so it is known by what it holds.
    """
    records, last = saved["schedule"]["records"], saved["history"][-1]
    own = run.schedule.records
    if [record["labels"] for record in records] != [record["labels"] for record in own]:
        return "The labels or the phases differ."
    if records[-1]["examples"] != own[-1]["examples"]:
        return "The examples differ."
    saved["perception"] = learner_state(saved["perception"], smoothing)
    saved["best"] = *saved["best"][:2], _weights(saved["best"][2])
    for number, row in enumerate(saved["history"], 1):
        row |= {"warm_up": 0.0, "step": number * run.schedule.per_epoch}
    try:
        run.set_state(saved)
    except KeyError, RuntimeError, TypeError, ValueError:
        return "The models differ."
    for net in run.learner.nets:
        for _, callback in net.model.callbacks_:
            if vars(callback).pop("steps_", None):  # A OneCycle, which counted other steps.
                callback.step_ = run.step
    index = run.examples.data.chunks(run.schedule.examples, _JUDGED_INSTANCES)[0]
    batches = run.examples.perceive(run.learner, index)
    consistent = np.concatenate([batch.consistent for _, batch in batches])
    margin = 3 / np.sqrt(len(consistent))  # Six standard errors.
    return (
        "Its model does not fit the data."
        if consistent.mean() < last["consistent"] - margin
        else None
    )
