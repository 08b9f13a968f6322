"""The probabilities of the answers in a formula that ProbLog has grounded.

ProbLog's own compilers are other programs, which take a tenth of a second to start and
cannot be bounded or interrupted. The core's weighted counting serves instead.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import LimitError
from ablkit.logic import from_term, prior

from ._engine import AcyclicFormula
from ._package import problog
from ._terms import from_problog


def probabilities(formula: Any, work: int) -> dict[Any, Any]:
    """Return the probability of each possible target, the last argument of a query."""
    acyclic = problog.cycles.break_cycles(formula, AcyclicFormula())
    pool = sym.Pool(0, 0)
    pool.budget = work
    try:
        conditions = _conditions(acyclic, pool)
        targets: dict[Any, sym.Value] = {}
        for query, key in acyclic.queries():
            if (condition := _literal(key, conditions)) is not False:
                # Answers that differ to ProbLog, such as 1 and 1.0, may be one target.
                target = from_term(from_problog(query.args[-1], {}))
                targets[target] = sym.or_(targets.get(target, False), condition)
        chances = {target: sym.probability(condition) for target, condition in targets.items()}
    except LimitError:
        raise LimitError(
            "exact inference over this many random choices passes Limits.work"
        ) from None
    return {target: chance for target, chance in chances.items() if chance > 0}


def _conditions(acyclic: Any, pool: sym.Pool) -> dict[int, sym.Value]:
    """Return each node as a condition on random choices."""
    groups: dict[Any, dict[int, float]] = defaultdict(dict)
    for index, node, kind in acyclic:
        # The heads of an annotated disjunction share a group. "None of them" has no weight.
        if kind == "atom" and not node.is_extra:
            groups[index if node.group is None else node.group][index] = float(node.probability)
    conditions: dict[int, sym.Value] = {0: True}
    for heads in groups.values():
        choice = pool.choice(prior(list(heads.values())))
        conditions |= {index: sym.equal(choice, i) for i, index in enumerate(heads)}
    for index, node, kind in acyclic:
        if kind != "atom":
            children = [_literal(child, conditions) for child in node.children]
            conditions[index] = sym.all_(children) if kind == "conj" else sym.any_(children)
    return conditions


def _literal(key: int | None, conditions: dict[int, sym.Value]) -> sym.Value:
    """Return the condition of a node's number, which is negative for a negation."""
    if key is None:
        return False
    return conditions[key] if key >= 0 else sym.not_(conditions[-key])
