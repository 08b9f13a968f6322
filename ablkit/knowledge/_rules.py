"""A view of logic rules that no backend owns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Rule:
    """One clause.

    Attributes
    ----------
    head
        The predicate that it defines, as "name/arity".
    body
        The predicates that it calls.
    labels
        The concept labels that it mentions.
    needs
        The labels without which it can neither succeed nor cut, if the backend can tell.
    makes
        The labels that it may bring into a proof although the example holds none of them.
    text
        The clause as source.
    place
        Its file and line.
    """

    head: str
    body: frozenset[str] = frozenset()
    labels: frozenset[Any] = frozenset()
    needs: frozenset[Any] = frozenset()
    makes: frozenset[Any] = frozenset()
    text: str = ""
    place: str = ""

    def __str__(self) -> str:
        return self.text
