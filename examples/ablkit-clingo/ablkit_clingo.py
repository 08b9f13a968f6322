"""An answer-set backend for ablkit.

A program sees `label(Position, Label)` for each position, and `context(Term)` if there is a
context. It entails every `Y` for which `target(Y)` is in some answer set.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import clingo

import ablkit
from ablkit.exceptions import KnowledgeError


class ClingoKB(ablkit.KnowledgeBase):
    """A `.lp` file, or a dict from one file name to its text."""

    suffixes = (".lp",)
    query_cost = 20

    def __init__(
        self, source: str | Path | Mapping[str, str], labels: Iterable[Any], **options: Any
    ) -> None:
        super().__init__(labels, **options)
        if not isinstance(source, Mapping):
            source = {Path(source).name: Path(source).read_text(encoding="utf-8-sig")}
        ((self.name, self.text),) = source.items()
        self._ground(0, None)

    def solve(
        self, sequences: Sequence[list[Any]], contexts: Sequence[Any]
    ) -> list[ablkit.Answers]:
        """Ground once for each length and context, then solve under assumptions."""
        grounded: dict[tuple[int, int], clingo.Control] = {}
        answers: list[ablkit.Answers] = []
        for z, context in zip(sequences, contexts, strict=True):
            key = len(z), id(context)
            if key not in grounded:
                grounded[key] = self._ground(len(z), context)
            with grounded[key].solve(
                [(_label(i, x), True) for i, x in enumerate(z)], yield_=True
            ) as models:
                atoms = {
                    atom
                    for model in models
                    for atom in model.symbols(atoms=True)
                    if atom.match("target", 1)
                }
            answers.append(tuple(_from_symbol(atom.arguments[0]) for atom in sorted(atoms)))
        return answers

    def _ground(self, length: int, context: Any) -> clingo.Control:
        messages: list[str] = []
        control = clingo.Control(
            ["0", "--enum-mode=brave"], logger=lambda _, text: messages.append(text)
        )
        choices = [
            "1 {" + ";".join(str(_label(i, x)) for x in self.labels) + "} 1." for i in range(length)
        ]
        facts = [] if context is None else [f"context({_to_symbol(context)})."]
        try:
            control.add("base", [], "\n".join([self.text, *choices, *facts]))
            control.ground([("base", [])])
        except RuntimeError:
            raise KnowledgeError("".join(messages).replace("<block>", self.name).strip()) from None
        return control

    def dump(self) -> dict[str, Any]:
        """Return the program, so that a saved model needs no file."""
        return {"source": {self.name: self.text}}


def _label(position: int, label: Any) -> clingo.Symbol:
    return clingo.Function("label", [clingo.Number(position), _to_symbol(label)])


def _to_symbol(value: Any) -> clingo.Symbol:
    """Turn data into a term. Text that is no plain name becomes a string, never syntax."""
    value = ablkit.plain(value)
    if isinstance(value, tuple):
        return clingo.Tuple_([_to_symbol(part) for part in value])
    if isinstance(value, bool):
        return clingo.Function(str(value).lower())
    if isinstance(value, int):
        return clingo.Number(value)
    return (
        clingo.Function(value)
        if re.fullmatch(r"(?!not$)[a-z]\w*", value, re.ASCII)
        else clingo.String(value)
    )


def _from_symbol(symbol: clingo.Symbol) -> Any:
    if symbol.type == clingo.SymbolType.Number:
        return symbol.number
    if symbol.type == clingo.SymbolType.String:
        return symbol.string
    if symbol.name and not symbol.arguments:
        return {"true": True, "false": False}.get(symbol.name, symbol.name)
    return (*[symbol.name] * bool(symbol.name), *map(_from_symbol, symbol.arguments))


@ablkit.hookimpl
def register_backends(register: ablkit.Register) -> None:
    """Register "clingo"."""
    register("clingo", ClingoKB)
