"""Sentences for theft, from nine factors and the amount stolen (Huang et al., 2020)."""

import csv
import json
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from ablkit.knowledge import Gaussian, KnowledgeBase, load_kb
from ablkit.training import Examples

from ._base import Split

FACTORS = (
    "no_damage",
    "attitude",
    "surrender",
    "again",
    "young",
    "forgive",
    "tool",
    "indoor",
    "theft",
)
"""Loss made good, confession, surrender, prior record, minor, forgiven, tool used, burglary
and pickpocketing."""

_PARTS = {"labelled": "0_0.10", "train": "1_0.90", "test": "10"}
_FLAGS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1}


def sentence(
    z: Sequence[int], amount: float, w: Sequence[float], a: float, b: float
) -> dict[float, float] | None:
    """Return the months, `(1 + w.z)(a * amount + b)`, weighted by the constraints."""
    no_damage, attitude, surrender, again, young, forgive, _, indoor, theft = z
    if (indoor and theft) or (forgive and not no_damage) or (surrender and not attitude):
        return None
    months = (1 + sum(weight for weight, factor in zip(w, z, strict=True) if factor)) * (
        a * amount + b
    )
    return {months: 1 - 0.9889 if again and young else 1.0}


def sentencing_kb(scale: float = 2.0) -> KnowledgeBase:
    """Return the rules, with `w`, `a` and `b` to learn, and noise of `scale` months."""
    return load_kb(
        sentence,
        (0, 1),
        noise=Gaussian(scale),
        params={"w": [0.0] * len(FACTORS), "a": 0.0, "b": 6.0},
    )


def load_sentencing(folder: str | os.PathLike[str], part: str = "train") -> Split:
    """Read the "train", "test" or "labelled" part of the authors' unpacked data set.

    Each instance is a judgment's text, its context is the amount, and its target the months.
    The file names, which hold people's names, are not kept.
    """
    return _load(folder, part)[0]


def load_labelled_sentences(
    folder: str | os.PathLike[str], part: str = "labelled"
) -> list[tuple[list[str], Array]]:
    """Return for each case of `load_sentencing` its sentences, and the factors that each states.

    Those of the labelled cases, joined, suit `fit(..., labelled=...)`.
    """
    return _load(folder, part)[1]


def _sentences_by_case(path: Path) -> dict[str, list[tuple[list[str], Array]]]:
    cases = defaultdict(list)
    for number, line in enumerate(_lines(path), 1):
        try:
            if line.strip():
                entries = json.loads(line)
                texts = [entry["sentence"].replace("\n", " ") for entry in entries]
                stated = [[name in entry.get("label", ()) for name in FACTORS] for entry in entries]
                cases[entries[0]["ah"].strip()].append((texts, np.array(stated, int)))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(
                f"{path.name}:{number}: expected a list of objects with 'ah' and 'sentence' "
                f"({error!r})."
            ) from None
    return cases


def _load(folder: str | os.PathLike[str], part: str) -> tuple[Split, list[tuple[list[str], Array]]]:
    if part not in _PARTS:
        raise ValueError(f"part must be one of {list(_PARTS)}, not {part!r}.")
    table, documents = (Path(folder, _PARTS[part] + ending) for ending in (".csv", ".json"))
    texts = _sentences_by_case(documents)
    lines, rows = _lines(table), []
    reader = csv.DictReader(lines, delimiter=max(",;\t", key="".join(lines[:1]).count))
    reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
    flags = [f"{factor}_bool" for factor in FACTORS]
    if missing := [
        name for name in ("ah", "sum", "year_num", *flags) if name not in reader.fieldnames
    ]:
        raise ValueError(f"{table.name}:1: expected a header with the columns {missing}.")
    for row in reader:
        place = f"{table.name}:{reader.line_num}"
        if not any(str(value or "").strip() for value in row.values()):
            continue
        if None in row or None in row.values():
            raise ValueError(
                f"{place}: the row does not have {len(reader.fieldnames)} values, as the header "
                "has."
            )
        if not texts[row["ah"].strip()]:
            raise ValueError(f"{place}: {documents.name} has no text for this case number.")
        factors = [_value(row, name, place) for name in flags]
        rows.append(
            (
                texts[row["ah"].strip()].pop(0),
                _value(row, "sum", place),
                _value(row, "year_num", place),
                factors,
            )
        )
    if not rows:
        raise ValueError(f"{table.name} holds no cases.")
    cases, amounts, months, concepts = map(list, zip(*rows, strict=True))
    examples = Examples(["\n".join(sentences) for sentences, _ in cases], context=amounts)
    return Split(examples, np.array(months), np.array(concepts)), cases


def _lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return list(file)
    except UnicodeDecodeError:
        raise ValueError(f"{path.name} is not UTF-8. Save it as UTF-8.") from None


def _value(row: dict[str, str], name: str, place: str) -> Any:
    text = row[name].strip().lower()
    try:
        value = _FLAGS[text] if name.endswith("_bool") else float(text)
        if not math.isfinite(value):
            raise ValueError
    except KeyError, ValueError:
        raise ValueError(
            f"{place}: {name} is {row[name]!r}, not "
            f"{'0 or 1' if name.endswith('_bool') else 'a plain number'}."
        ) from None
    return value
