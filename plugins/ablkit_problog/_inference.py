"""The probabilities of the answers in a formula that ProbLog has grounded.

ProbLog's own compilers are other programs, which take a tenth of a second to start and
cannot be bounded or interrupted. The core's weighted counting serves instead.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError, UnsupportedError

from ._engine import problog


def probabilities(formula: Any, work: int) -> dict[Any, float]:
    """Return the probability of each query, or raise `UnsupportedError`."""
    acyclic, pool = problog().formula.LogicDAG.create_from(formula), sym.Pool(0, 0)
    pool.budget = work
    groups: dict[Any, dict[int, float]] = defaultdict(dict)
    for index, node, kind in acyclic:
        # The heads of an annotated disjunction share a group. "None of them" has no weight.
        if kind == "atom" and not node.is_extra:
            groups[index if node.group is None else node.group][index] = float(node.probability)
    conditions: dict[int, sym.Value] = {0: True}

    def literal(key: int | None) -> sym.Value:
        return key is not None and (conditions[key] if key >= 0 else sym.not_(conditions[-key]))

    try:
        for heads in groups.values():
            if min(heads.values()) < 0 or sum(heads.values()) > 1 + 1e-9:
                raise UnsupportedError(f"{list(heads.values())} are not probabilities")
            choice = pool.choice([*heads.values(), max(0.0, 1 - sum(heads.values()))])
            conditions |= {index: sym.equal(choice, i) for i, index in enumerate(heads)}
        for index, node, kind in acyclic:
            if kind != "atom":
                conditions[index] = (sym.all_ if kind == "conj" else sym.any_)(
                    map(literal, node.children)
                )
        return {name: sym.probability(literal(key)) for name, key in acyclic.queries()}
    except LimitError:
        raise UnsupportedError(
            "exact inference over this many random choices passes Limits.work"
        ) from None
