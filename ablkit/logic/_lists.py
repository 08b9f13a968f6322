"""The list predicates that would be slow as clauses."""

import itertools
import operator
from collections.abc import Callable, Iterable
from functools import partial

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._branch import Branch, Scope
from ._database import Functor
from ._interpreter import Interpreter
from ._merging import choose
from ._terms import NIL, RaisedError, Term, Var, is_ground, make_list, split_list, unify

Branches = list[Branch]


def integers(values: Iterable[Term]) -> bool:
    """Tell whether all terms are integers, symbolic or not."""
    return all(sym.kind_of(value) is sym.Kind.INT for value in values)


def _items(branch: Branch, term: Term) -> list[Term] | None:
    items, tail = split_list(branch.value(term))
    return items if tail is NIL else None


def _proper(branch: Branch, term: Term) -> list[Term]:
    items = _items(branch, term)
    if items is None:
        raise UnsupportedError("a list whose length is open")
    return items


def as_lists(branch: Branch, items: list[sym.Item], result: Term) -> Branches:
    """Unify `result` with the list of present items, once for each length it may have."""
    if all(guard is True for guard, _ in items):
        return branch.unifying(result, make_list(term for _, term in items))
    terms = [choose(cases) for cases in sym.slots(items)]
    if any(term is None for term in terms):
        raise UnsupportedError("collecting terms of different shapes")
    size = sym.count(items)
    lengths = ((n, sym.equal(size, n)) for n in range(len(terms) + 1))
    return [
        b
        for n, test in lengths
        if test is not False
        for b in branch.unifying(result, make_list(terms[:n]), test)
    ]


def _length(
    interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term, size: Term
) -> Branches | None:
    (items, tail), size = split_list(branch.value(whole)), branch.value(size)
    is_count = integers((size,)) and sym.bounds(size)[0] >= 0
    if tail is NIL and integers((size,)) and not is_count:
        interpreter.lose(
            sym.and_(branch.guard, sym.within(size, sym.bounds(size)[0], -1)), RaisedError()
        )
    if tail is NIL and (type(size) is Var or integers((size,))):
        return branch.unifying(size, len(items))
    if type(tail) is not Var or not is_count or sym.bounds(size)[0] < len(items):
        raise UnsupportedError("a list whose length is open")
    found = []
    for test, n in sym.cases_of(size):
        interpreter.pool.spend(n)
        found += branch.unifying(tail, make_list(Var() for _ in range(n - len(items))), test)
    return found


def _member(
    interpreter: Interpreter, branch: Branch, scope: Scope, item: Term, whole: Term
) -> Branches:
    items = _proper(branch, whole)
    interpreter.pool.spend(2 * len(items))
    return [found for option in items for found in branch.unifying(item, option)]


def _select(
    interpreter: Interpreter, branch: Branch, scope: Scope, item: Term, whole: Term, rest: Term
) -> Branches:
    items = _proper(branch, whole)
    interpreter.pool.spend(len(items) ** 2)
    picks = [(b, i) for i, option in enumerate(items) for b in branch.unifying(item, option)]
    return [
        found for b, i in picks for found in b.unifying(rest, make_list(items[:i] + items[i + 1 :]))
    ]


def _nth(
    base: int,
    interpreter: Interpreter,
    branch: Branch,
    scope: Scope,
    index: Term,
    whole: Term,
    item: Term,
) -> Branches | None:
    index, items = branch.value(index), _proper(branch, whole)
    if type(index) is not Var:
        if not integers((index,)):
            return None
        interpreter.lose(
            sym.and_(branch.guard, sym.within(index, sym.bounds(index)[0], -1)),
            RaisedError(),
        )
    pairs = list(enumerate(items, base))
    if type(index) is int:
        pairs = pairs[index - base : index - base + 1] if index >= base else []
    interpreter.pool.spend(len(items) // 4 + 2 * len(pairs))
    return [
        found
        for i, option in pairs
        for b in branch.unifying(index, i)
        for found in b.unifying(item, option)
    ]


def _append(
    interpreter: Interpreter, branch: Branch, scope: Scope, front: Term, back: Term, whole: Term
) -> Branches:
    if (items := _items(branch, front)) is not None:
        interpreter.pool.spend(len(items))
        return branch.unifying(whole, make_list(items, back))
    rest = branch.value(whole)
    items, found = _proper(branch, rest), []
    for cut in range(len(items) + 1):
        for b in branch.unifying(back, rest):
            interpreter.pool.spend(cut)
            found += b.unifying(front, make_list(items[:cut]))
        rest = rest.args[1] if cut < len(items) else rest
    return found


def _reverse(
    interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term, result: Term
) -> Branches:
    return branch.unifying(result, make_list(_proper(branch, whole)[::-1]))


def _total(
    interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term, result: Term
) -> Branches | None:
    items = _proper(branch, whole)
    if not integers(items):
        return None
    return branch.unifying(result, sym.linear((x, 1) for x in items))


def _extreme(
    index: int, interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term, result: Term
) -> Branches | None:
    items = _proper(branch, whole)
    return branch.unifying(result, sym.rank(items, index)) if items and integers(items) else None


def _msort(
    interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term, result: Term
) -> Branches | None:
    items, given = _proper(branch, whole), _items(branch, result)
    if not integers(items):
        return None
    ranked = sym.sort(items)
    test = None if given is None else sym.equal_if_sorted(ranked, given)
    return branch.unifying(result, make_list(ranked)) if test is None else branch.given(test)


def _first_occurrences(items: list[Term]) -> list[sym.Item] | None:
    if not all(map(is_ground, items)):
        return None
    marked: list[sym.Item] = []
    for item in items:
        repeats = []
        for _, earlier in marked:
            tests: list[sym.Value] = []
            repeats.append(unify(item, earlier, {}, tests) and sym.all_(tests))
        marked.append((sym.not_(sym.any_(repeats)), item))
    return marked


def _list_to_set(
    interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term, result: Term
) -> Branches | None:
    marked = _first_occurrences(_proper(branch, whole))
    return None if marked is None else as_lists(branch, marked, result)


def _is_set(interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term) -> Branches | None:
    marked = _first_occurrences(_proper(branch, whole))
    return None if marked is None else branch.given(sym.all_(guard for guard, _ in marked))


def _sort(
    interpreter: Interpreter, branch: Branch, scope: Scope, whole: Term, result: Term
) -> Branches | None:
    items, given = _proper(branch, whole), _items(branch, result)
    marked = _first_occurrences(items)
    if marked is None or not items or not integers(items):
        return None
    if given == items and integers(given):
        return branch.given(
            sym.all_(sym.binary(operator.lt, a, b)[0] for a, b in itertools.pairwise(items))
        )
    size, ranked = sym.count(marked), sym.sort(sym.padded(marked, high=True))
    if given is not None and all(type(x) is int for x in given):
        members = [[sym.equal(item, x) for x in given] for item in items]
        covers = sym.all_(map(sym.any_, (*members, *zip(*members, strict=True))))
        return branch.given(given == sorted(set(given)) and covers)
    lengths = ((n, sym.equal(size, n)) for n in range(1, len(items) + 1))
    return [
        b
        for n, test in lengths
        if test is not False
        for b in branch.unifying(result, make_list(ranked[:n]), test)
    ]


LISTS: dict[Functor, Callable[..., Branches | None]] = {
    ("length", 2): _length,
    ("member", 2): _member,
    ("select", 3): _select,
    ("nth0", 3): partial(_nth, 0),
    ("nth1", 3): partial(_nth, 1),
    ("append", 3): _append,
    ("reverse", 2): _reverse,
    ("sum_list", 2): _total,
    ("sumlist", 2): _total,
    ("max_list", 2): partial(_extreme, -1),
    ("min_list", 2): partial(_extreme, 0),
    ("msort", 2): _msort,
    ("sort", 2): _sort,
    ("list_to_set", 2): _list_to_set,
    ("is_set", 1): _is_set,
}
