"""A formula that ProbLog has grounded, as conditions on random choices.

ProbLog's own compilers are other programs, which take a tenth of a second to start and
cannot be bounded or interrupted. The core's weighted counting serves instead. It splits on one
choice at a time, and its work depends on their order. That of the grounding suits trees, and
that from the query outwards suits chains, so both are tried with a growing budget.
"""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, LimitError
from ablkit.knowledge import Distribution
from ablkit.logic import from_term, prior

from ._engine import AcyclicFormula
from ._learnable import marked
from ._package import problog
from ._terms import from_problog

EVIDENCE = "$evidence"
"""The query that holds where all the evidence does."""

_BUDGET_SHARES = 16, 1


class Weighed(NamedTuple):
    """The targets of one sequence as conditions on random choices, and their probabilities."""

    program: sym.Program
    chances: dict[Any, Any]


def weighed(formula: Any, distributions: Mapping[str, Distribution], work: int) -> Weighed | None:
    """Weigh the possible targets, the last argument of each query; None past the `work`."""
    acyclic = problog.cycles.break_cycles(formula, AcyclicFormula())
    for share, order in itertools.product(_BUDGET_SHARES, (_outwards, _as_grounded)):
        pool = sym.Pool(0, 0)
        pool.budget = work // share
        with contextlib.suppress(LimitError):
            program = _program(acyclic, _conditions(acyclic, order, pool, distributions))
            if not sym.probability(program.given) > 0:
                raise KnowledgeError("the evidence is impossible")
            chances = program.evaluate(()) or {}
            pool.budget = work
            return Weighed(program, chances)
    return None


def _program(acyclic: Any, conditions: dict[int, sym.Value]) -> sym.Program:
    given, answers = True, []
    for query, key in acyclic.queries():
        condition = _literal(key, conditions)
        if query.signature == f"{EVIDENCE}/0":
            given = condition
        elif condition is not False:
            answers.append((condition, from_term(from_problog(query.args[-1], {}))))
    return sym.Program(tuple(answers), given=given)


def _as_grounded(acyclic: Any) -> list[int]:
    return [index for index, _, _ in acyclic]


def _outwards(acyclic: Any) -> list[int]:
    """List the nodes by their distance from the queries."""
    order = list(dict.fromkeys(abs(key) for _, key in acyclic.queries() if key))
    seen = set(order)
    for index in order:
        for child in getattr(acyclic.get_node(index), "children", ()):
            if child and abs(child) not in seen:
                seen.add(abs(child))
                order.append(abs(child))
    return order


def _conditions(
    acyclic: Any,
    order: Callable[[Any], list[int]],
    pool: sym.Pool,
    distributions: Mapping[str, Distribution],
) -> dict[int, sym.Value]:
    """Return each node as a condition on random choices, which are made in this order."""
    nodes, groups = order(acyclic), defaultdict[Any, dict[int, Any]](dict)
    for index in nodes:
        node = acyclic.get_node(index)
        # The heads of an annotated disjunction share a group. "None of them" has no weight.
        if not hasattr(node, "children") and not node.is_extra:
            groups[index if node.group is None else node.group][index] = node.probability
    conditions: dict[int, sym.Value] = {0: True}
    for heads in groups.values():
        tests = _heads(list(heads.values()), pool, distributions)
        conditions |= zip(heads, tests, strict=True)
    for index in sorted(nodes):
        if hasattr(node := acyclic.get_node(index), "children"):
            children = [_literal(child, conditions) for child in node.children]
            join = sym.all_ if type(node).__name__ == "conj" else sym.any_
            conditions[index] = join(children)
    return conditions


def _heads(
    chances: list[Any], pool: sym.Pool, distributions: Mapping[str, Distribution]
) -> list[sym.Value]:
    """Make one random choice, and return when it picks each of these heads."""
    if (learned := marked(chances)) is None:
        choice, outcomes = pool.choice(prior(list(map(float, chances)))), range(len(chances))
        return [sym.equal(choice, outcome) for outcome in outcomes]
    name, places = learned
    choice = pool.choice(distributions[name].probabilities, name)
    return [sym.equal(choice, place) for place in places]


def _literal(key: int | None, conditions: dict[int, sym.Value]) -> sym.Value:
    """Return the condition of a node's number, which is negative for a negation."""
    if key is None:
        return False
    return conditions[key] if key >= 0 else sym.not_(conditions[-key])
