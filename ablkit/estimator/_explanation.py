"""Why an example got its labels."""

import base64
import html
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ablkit.knowledge import Rule
from ablkit.training import Data

from ._fitted import Fitted

_SHOWN = 20


@dataclass(frozen=True)
class Explanation:
    """One example.

    Attributes
    ----------
    target
    perceived
        The likeliest labels, before abduction.
    candidates
        The likeliest labels that entail the target, best first, each with its posterior
        probability.
    rules
        The clauses that fire for the best candidate, if the rules are a logic program.
    exact
        False if a search ran out of budget, so that better candidates may exist.
    instances
    """

    target: Any
    perceived: list[Any]
    candidates: list[tuple[list[Any], float]]
    rules: list[Rule]
    exact: bool
    instances: Any = field(repr=False, compare=False)

    @property
    def abduced(self) -> list[Any] | None:
        """The best candidate, or None if there is none."""
        return self.candidates[0][0] if self.candidates else None

    @property
    def changed(self) -> list[int]:
        """The positions that abduction revised."""
        return [i for i, label in enumerate(self.abduced or ()) if label != self.perceived[i]]

    @property
    def verdict(self) -> str:
        """What abduction did, in words."""
        if self.abduced is None:
            return "no labels entail the target" if self.exact else "the search found no labels"
        changes = [
            f"position {i} from {self.perceived[i]} to {self.abduced[i]}" for i in self.changed
        ]
        return "revised " + ", ".join(changes) if changes else "consistent as perceived"

    def __str__(self) -> str:
        lines = [f"target {self.target}: perceived {_words(self.perceived)}; {self.verdict}"]
        lines += [f"  {chance:6.1%}  {_words(labels)}" for labels, chance in self.candidates]
        return "\n".join(lines + [f"  {rule.place}: {rule.text}" for rule in self.rules])

    def _repr_html_(self) -> str:
        return Explanations([self])._repr_html_()


class Explanations(list[Explanation]):
    """A list of `Explanation` that prints as text, and shows as a table in a notebook."""

    def __str__(self) -> str:
        return "\n".join(map(str, self))

    def _repr_html_(self) -> str:
        head = "".join(
            f"<th {_CELL}>{name}</th>"
            for name in ("Perceived", "Target", "Abduction", "Candidates", "Rules")
        )
        rows = "".join(
            f"<tr style='border-top:1px solid #8884'>{_row(entry)}</tr>" for entry in self[:_SHOWN]
        )
        more = f"<p>and {len(self) - _SHOWN} more</p>" if len(self) > _SHOWN else ""
        return f"<table style='border-collapse:collapse'><tr>{head}</tr>{rows}</table>{more}"


_CELL = "style='text-align:left;vertical-align:top;padding:6px 10px'"


def _words(labels: Sequence[Any]) -> str:
    return " ".join(map(str, labels))


def _row(entry: Explanation) -> str:
    def text(value: Any) -> str:
        return html.escape(str(value))

    pictures = (
        [_picture(x) for x in entry.instances] if isinstance(entry.instances, np.ndarray) else []
    )
    shared = "" if len(pictures) == len(entry.perceived) else "".join(pictures) + "<br>"
    tiles = []
    for i, label in enumerate(entry.perceived):
        caption = (
            f"<s>{text(label)}</s> <b>{text(entry.candidates[0][0][i])}</b>"
            if i in entry.changed
            else text(label)
        )
        picture = "" if shared else pictures[i] + "<br>"
        tiles.append(
            "<span style='display:inline-block;text-align:center;margin:2px "
            f"4px'>{picture}{caption}</span>"
        )
    candidates = "<br>".join(
        f"{chance:.1%}&nbsp;&nbsp;{text(_words(labels)).replace(' ', '&nbsp;')}"
        for labels, chance in entry.candidates
    )
    rules = "<br>".join(
        f"<code>{text(rule.place)}: {text(rule.text)}</code>" for rule in entry.rules
    )
    fired = (
        f"<details><summary>{len(entry.rules)}&nbsp;fired</summary>{rules}</details>"
        if rules
        else ""
    )
    cells = (shared + "".join(tiles), text(entry.target), text(entry.verdict), candidates, fired)
    return "".join(f"<td {_CELL}>{cell}</td>" for cell in cells)


def _picture(instance: Any) -> str:
    """Show an image as one, and text as text."""
    if isinstance(instance, str):
        return f"<i>{html.escape(instance[:200])}</i>"
    image = np.squeeze(instance)
    if image.ndim == 3 and image.shape[0] == 3:
        image = image.transpose(1, 2, 0)
    if image.ndim != 2 and image.shape[2:] != (3,):
        return ""
    from PIL import Image

    scaled = (image.astype(float) - image.min()) * 255 / (np.ptp(image.astype(float)) or 1)
    Image.fromarray(scaled.astype(np.uint8)).save(buffer := io.BytesIO(), "png")
    source = base64.b64encode(buffer.getvalue()).decode()
    style = "height:48px;image-rendering:pixelated"
    return f"<img alt='' style='{style}' src='data:image/png;base64,{source}'>"


def explain(fitted: Fitted, data: Data, targets: list[Any], k: int) -> Explanations:
    """Explain every example."""
    rules = {i: kb for kb, index in fitted.rule_sets(data) for i in index.tolist()}
    entries = Explanations()
    for spaces, scores in fitted.spaces(data, targets, wanted=k):
        codes, totals = spaces.top_k(scores, k)
        evidence = spaces.log_total(scores)
        for j in range(len(spaces)):
            i, rows = len(entries), slice(*spaces.offsets[j : j + 2])
            kb, context = rules[i], data.contexts and data.contexts[i]
            found = totals[:, j] > -np.inf
            candidates = [
                (labels, float(np.exp(total - evidence[j])))
                for labels, total in zip(
                    kb.sequences(codes[found, rows]), totals[found, j], strict=True
                )
            ]
            fired = kb.proof(candidates[0][0], targets[i], context) if candidates else []
            (perceived,) = kb.sequences([scores[rows].argmax(axis=1)])
            exact = bool(spaces.finished[j])
            instances = data.instances(np.array([i])).values
            entries.append(Explanation(targets[i], perceived, candidates, fired, exact, instances))
    return entries
