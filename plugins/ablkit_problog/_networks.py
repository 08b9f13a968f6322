"""DeepProbLog's neural predicates, as ordinary clauses.

`nn(net, [X], Y, [a, b]) :: p(X, Y).` becomes a clause that asks the built-in `'$perceived'` for the
number of the net's output, and a fact for each label that turns the number into the label.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from ablkit.exceptions import KnowledgeError
from ablkit.knowledge import typed
from ablkit.logic import (
    NIL,
    Clause,
    Struct,
    Term,
    Var,
    arguments,
    from_term,
    is_ground,
    split_list,
    variables,
)

from ._clauses import clauses_of
from ._package import problog
from ._reading import heads_of
from ._terms import Spellings, from_problog

_ADVICE = "Each net must classify one instance of the example."


class Network(NamedTuple):
    """One declaration. The interpreter takes it as `clauses`, and the engine as `statements`."""

    name: str
    labels: list[Any]
    place: str
    clauses: list[Clause]
    statements: list[Any]


def is_neural(statement: Any) -> bool:
    """Tell whether a statement declares a net."""
    return any(getattr(head.probability, "functor", None) == "nn" for head in heads_of(statement))


def network_of(statement: Any, place: str, number: int, spellings: Spellings) -> Network:
    """Read a declaration, which is the program's `number`-th, or refuse it by name."""
    if len(heads_of(statement)) > 1:
        raise KnowledgeError(f"{place}: nn(...) cannot be one head of an annotated disjunction.")
    names: dict[Any, Var] = {}
    (written,) = heads_of(statement)
    parts = arguments(from_problog(written.probability, names))
    head = from_problog(written, names)
    name, instance, output, labels = _checked(parts, place)
    if set(variables(head)) - {instance, output}:
        raise KnowledgeError(
            f"{place}: the head of the net {name} has a variable that is neither its input nor "
            "its output, which would draw the label anew for each value."
        )
    logic, table, index = problog.logic, f"$label{number}", names.setdefault("$Index", Var())
    goals = Struct("$perceived", (number, instance, index)), Struct(table, (index, output))
    spelled = [spellings.to_problog(goal, {v: k for k, v in names.items()}) for goal in goals]
    own = [statement.body] if hasattr(statement, "body") else []
    rule = logic.Clause(written.with_probability(), logic.And.from_list([*own, *spelled]))
    facts = [Struct(table, pair) for pair in enumerate(labels)]
    clause = clauses_of(rule, place, number)[0]
    clauses = [replace(clause, text=f"{statement}."), *map(Clause, facts)]
    statements = [rule, *map(spellings.to_problog, facts)]
    return Network(name, list(map(from_term, labels)), place, clauses, statements)


def _checked(parts: tuple[Term, ...], place: str) -> tuple[str, Var, Term, list[Term]]:
    """Return the name, input, output and labels of the arguments of `nn`."""
    if not 2 <= len(parts) <= 4 or type(parts[0]) is not str or split_list(parts[1])[1] is not NIL:
        raise KnowledgeError(
            f"{place}: expected nn(name, [Input], Output, [Labels]) or nn(name, [Input])."
        )
    name, inputs = parts[0], split_list(parts[1])[0]
    if len(parts) == 3:
        raise KnowledgeError(
            f"{place}: the net {name} gives an embedding, nn/3, and no labels. {_ADVICE}"
        )
    if len(inputs) != 1:
        raise KnowledgeError(
            f"{place}: the net {name} reads {len(inputs)} inputs at once, which the proof chooses. "
            f"{_ADVICE}"
        )
    if type(inputs[0]) is not Var:
        raise KnowledgeError(f"{place}: the input of the net {name} is not a variable. {_ADVICE}")
    if len(parts) == 2:
        return name, inputs[0], "true", ["false", "true"]
    labels, tail = split_list(parts[3])
    if not labels or tail is not NIL or not is_ground(parts[3]):
        raise KnowledgeError(
            f"{place}: the labels of the net {name} must be written out as a list."
        )
    if len({typed(from_term(label)) for label in labels}) < len(labels):
        raise KnowledgeError(f"{place}: the net {name} has a label more than once.")
    return name, inputs[0], parts[2], labels


def networks_in(statements: list[tuple[Any, str]], spellings: Spellings) -> list[Network]:
    """Read every declaration. A net may have several, if they agree on its labels."""
    declared = [(statement, place) for statement, place in statements if is_neural(statement)]
    networks = [network_of(*pair, number, spellings) for number, pair in enumerate(declared)]
    first: dict[str, Network] = {}
    for network in networks:
        earlier = first.setdefault(network.name, network)
        if typed(tuple(earlier.labels)) != typed(tuple(network.labels)):
            raise KnowledgeError(
                f"{network.place}: the net {network.name} has other labels than at {earlier.place}."
            )
    return networks


def labels_of(networks: list[Network]) -> list[Any]:
    """Return the labels of all nets, each once."""
    return list({typed(label): label for net in networks for label in net.labels}.values())
