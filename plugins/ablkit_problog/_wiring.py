"""How an example's instances enter a DeepProbLog query, and which net reads which.

Instance `i` is the term `instance(i)`. Each argument of the query takes one instance or a list of
them, and the lists are equally long. The program does not say which, so each way is tried with
the engine, on made-up labels, until one has every argument read by a net.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ablkit.exceptions import KnowledgeError
from ablkit.logic import (
    INSTANCE,
    Perceive,
    Struct,
    Term,
    Var,
    arguments,
    functor,
    is_ground,
    make_list,
    resolve,
    struct,
    subterms,
    variables,
)

from ._engine import TooLongError, quick_steps
from ._networks import Network

# Made-up labellings for one way of calling the query. Most programs need one.
_TRIALS = 24
# With more arguments than this, they are all instances or all lists.
_MOST_MIXED = 6
_CONTEXT, _TARGET = Var(), Var()

HOLDS = r"""
'$holds'(Goal, true) :- call(Goal).
'$holds'(Goal, false) :- \+ call(Goal).
"""
"""What gives a target to a query that has none."""


class MisreadError(KnowledgeError):
    """A net is asked for what no position of the example holds."""


def instance(index: int) -> Struct:
    """Return the term that stands for an instance."""
    return struct(INSTANCE[0], index)


def index_of(term: Term, network: Network) -> int:
    """Return which instance a net is given."""
    if functor(term) == INSTANCE and type(term.args[0]) is int:
        return term.args[0]
    what = "an unbound variable" if type(term) is Var else "a term that is no instance"
    raise MisreadError(f"{network.place}: the net {network.name} is given {what}")


@dataclass(frozen=True)
class Wiring:
    """A query on some instances, and for each instance the declarations that read it."""

    query: Struct
    reads: list[set[int]]

    def goal(self, context: Term) -> Struct:
        """Return the query in a context, with the target unbound."""
        return resolve(self.query, {_CONTEXT: context, _TARGET: Var()})


class Wirings:
    """Finds and keeps the wiring for each number of instances.

    `query` is the name of a predicate, or a call of it with a variable for each instance.
    `answers(goal, perceive, steps)` tells whether the engine finds any.
    """

    def __init__(
        self,
        query: Term,
        arities: list[int],
        networks: list[Network],
        answers: Callable[[Struct, Perceive, float], bool],
    ) -> None:
        self._query, self._arities, self._networks = query, arities, networks
        self._answers = answers
        self._found: dict[tuple[int, bool], Wiring | str] = {}

    def find(self, count: int, context: Term | None) -> Wiring | str:
        """Return the wiring of `count` instances, or else what speaks against one."""
        key = count, context is not None
        if key not in self._found:
            self._found[key] = self._search(count, context)
        return self._found[key]

    def _search(self, count: int, context: Term | None) -> Wiring | str:
        unanswered = []
        reasons: list[str] = []
        for query, inputs in self._candidates(count, context is not None):
            wiring = Wiring(query, [set() for _ in range(count)])
            try:
                is_answered = self._try(wiring, inputs, context, reasons)
            except MisreadError as error:
                reasons.append(str(error))
                continue
            if _reads_all(wiring, inputs):
                if is_answered:
                    return wiring
                unanswered.append(wiring)
        return unanswered[0] if unanswered else next(iter(reasons), "")

    def _try(self, wiring: Wiring, inputs: list[Term], context: Any, errors: list[str]) -> bool:
        """Note what the nets read, and tell whether the query ever had an answer."""
        rng, labels = random.Random(0), dict[tuple[int, int], int]()

        def perceive(number: int, term: Term) -> int:
            network = self._networks[number]
            index = index_of(term, network)
            wiring.reads[index].add(number)
            return labels.setdefault((number, index), rng.randrange(len(network.labels)))

        is_answered, n_reads, is_alone = False, -1, len(self._networks) == 1
        for _ in range(_TRIALS):
            labels.clear()
            try:
                is_answered |= self._is_answered(wiring, context, perceive)
            except MisreadError:
                raise
            except KnowledgeError as error:
                errors.append(str(error))
                if not labels:
                    break
            before, n_reads = n_reads, sum(map(len, wiring.reads))
            is_known = _reads_all(wiring, inputs) if is_alone else all(wiring.reads)
            if not n_reads or (is_answered and is_known and (is_alone or n_reads == before)):
                break
        return is_answered

    def _is_answered(self, wiring: Wiring, context: Any, perceive: Perceive) -> bool:
        """Run the query, but not for long once every instance has been read."""
        try:
            return self._answers(wiring.goal(context), perceive, quick_steps(len(wiring.reads)))
        except TooLongError:
            return all(wiring.reads) or self._answers(wiring.goal(context), perceive, math.inf)

    def _candidates(self, count: int, has_context: bool) -> Iterator[tuple[Struct, list[Term]]]:
        """Yield queries, each with the arguments that a net must read.

        If the last argument holds instances too, the target is whether the query holds.
        """
        name = functor(self._query)[0]
        for has_target, arity in itertools.product((True, False), self._arities):
            ends = [_CONTEXT] * has_context + [_TARGET] * has_target
            width = arity - len(ends)
            if width < 1:
                continue
            is_written = type(self._query) is Struct
            for inputs in self._as_written(count, width) if is_written else _spread(count, width):
                query = struct(name, *inputs, *ends)
                yield (query if has_target else Struct("$holds", (query, _TARGET))), inputs

    def _as_written(self, count: int, width: int) -> Iterator[list[Term]]:
        written = arguments(self._query)
        names = variables(make_list(written[:width]))
        if len(names) == count and not any(map(is_ground, written[width:])):
            instances = {name: instance(index) for index, name in enumerate(names)}
            yield [resolve(argument, instances) for argument in written[:width]]


def _spread(count: int, width: int) -> Iterator[list[Term]]:
    """Yield the ways to fill `width` arguments with single instances and equally long lists."""
    patterns = [(False,) * width, (True,) * width]
    if width <= _MOST_MIXED:
        patterns += itertools.product((False, True), repeat=width)
    for are_lists in dict.fromkeys(patterns):
        n_lists = sum(are_lists)
        size = max(1, (count - width + n_lists) // max(1, n_lists))
        if n_lists * size + width - n_lists == count:
            items = map(instance, range(count))
            yield [
                make_list(itertools.islice(items, size)) if is_list else next(items)
                for is_list in are_lists
            ]


def _reads_all(wiring: Wiring, inputs: list[Term]) -> bool:
    """Tell whether a net has read some instance of each argument that holds any."""
    held = ([t.args[0] for t in subterms(x) if functor(t) == INSTANCE] for x in inputs)
    return all(any(wiring.reads[index] for index in indices) for indices in held if indices)
