"""Fallbacks, limits, the safety net and search."""

import hashlib
import itertools
import math
import pickle
import random

import numpy as np
import pytest
from sklearn.base import clone

from ablkit import Gaussian, Limits, load_kb, symbolic
from ablkit.datasets import DIGITS, PIECES, add, any_attack, rule_file
from ablkit.exceptions import KnowledgeError, LimitError
from ablkit.knowledge import planner_of
from ablkit.solvers.compile import _solver
from ablkit.symbolic import Pool
from ablkit_python import PythonKB
from brute import assert_fully_compiled, assert_matches_engine
from helpers import quick

CALLS = []


def hashed(z):
    return hashlib.md5(bytes(z)).digest()[0] % 5


def counted(z):
    CALLS.append(1)
    return sum(z)


def printed(z):
    return len(str(int(np.dot(z, z)) * 10**5 + hash(tuple(z)) % 3))


def evaluated(z):
    if any(x > 2 for x in z[1::2]):
        return None
    try:
        return eval("".join(["+", "*", "//"][x] if i % 2 else str(x) for i, x in enumerate(z)))
    except ZeroDivisionError:
        return "undefined"


def changes_while_looping(z):
    seen = []
    for x in (x for x in z if x not in seen):
        seen.append(x)
    for i, x in enumerate(z[:-1] and z):
        z[(i + 1) % len(z)] += x
    return len(seen), z[-1] % 3


def shares_an_iterator(z):
    rest = iter(z)
    return sum(a * b for a, b in zip(rest, rest, strict=False))


def aliases(z):
    first, second = [0], [0]
    chosen = first if z[0] > z[1] else second
    chosen[0] += z[2] + z[3] * z[4]
    return first[0] - second[0]


@pytest.mark.parametrize(
    "function",
    [hashed, counted, printed, evaluated, changes_while_looping, shares_an_iterator, aliases],
)
def test_hard_code_never_gives_a_wrong_space(function):
    assert_matches_engine(load_kb(function, range(6)), 5)


@pytest.mark.parametrize(
    "text",
    [
        ":- use_module(library(clpfd)).\nlogic_forward(Z, Y) :- sum(Z, #=, Y).",
        "logic_forward(Z, Y) :- nb_setval(k, 0), forall(member(X, Z), (nb_getval(k, A), B is A + "
        "X, nb_setval(k, B))), nb_getval(k, Y).",
        ":- table f/2.\nf([], 0).\nf([H|T], Y) :- f(T, S), Y is S + H.\nlogic_forward(Z, Y) :- "
        "f(Z, Y).",
        "logic_forward(Z, Y) :- atomic_list_concat(Z, A), atom_number(A, N), Y is N mod 7.",
        "logic_forward([A, B|T], Y) :- sum_list(T, S), catch(Y is S // (A - B), _, Y = none).",
        "logic_forward(Z, Y) :- setof(X, (member(X, Z), X > 1), Y).",
        "logic_forward([A|_], Y), A > 2 => Y = big.\nlogic_forward(Z, Y) => sum_list(Z, Y).",
    ],
)
def test_hard_prolog_never_gives_a_wrong_space(rules, text):
    assert_matches_engine(rules(text, range(6)), 5)


def test_describe_names_the_line_that_forced_a_fallback(rules):
    kb = load_kb(hashed, range(10))
    line = hashed.__code__.co_firstlineno + 1
    assert f"length 4: tabulate (test_routes.py:{line}: a call of bytes)" in kb.describe(4)
    assert "length 12: search" in kb.describe(12)
    prolog = rules(
        ":- use_module(library(clpfd)).\n\nlogic_forward(Z, Y) :- sum(Z, #=, Y).",
        range(10),
        name="fd.pl",
    )
    assert "fd.pl:3: a call of sum/3" in prolog.describe(4)


def test_only_the_opaque_part_is_tabulated():
    kb = load_kb(lambda z: hashed(z) + 1000 if max(z) < 2 else sum(z), range(10))
    assert sum(kb.space(1000 + k, 12).count() for k in range(5)) == 2**12
    assert kb.space(12, 12).count() == load_kb(sum, range(10)).space(12, 12).count() - 1
    assert "tabulated a part" in kb.describe()


class Liar(PythonKB):
    """Its trace is wrong wherever `lie` holds."""

    def trace(self, pool, labels, context):
        total = symbolic.linear((label, 1) for label in labels)
        return symbolic.Program(((True, symbolic.ite(self.lie(total), 1, total)),))


@pytest.mark.parametrize(
    "lie", [lambda total: symbolic.within(total, 10, 30), lambda total: symbolic.equal(total, 2)]
)
def test_the_safety_net_catches_a_wrong_trace(lie):
    kb = Liar(sum, range(10))
    kb.lie = lie
    assert kb.space(1, 5).count() == 5
    assert "disagree" in kb.describe()


@pytest.mark.parametrize("backend", ["python", "prolog", "problog"])
@pytest.mark.parametrize("digits", [2, 15, pytest.param(100, marks=pytest.mark.slow)])
def test_addition_compiles_as_written(backend, digits):
    kb = (
        load_kb(add, range(10))
        if backend == "python"
        else load_kb(rule_file("addition"), DIGITS, query="addition", backend=backend)
    )
    for y in (0, 7 * 10**digits // 9, 13 * 10**digits // 9, 2 * 10**digits - 2):
        assert kb.space(y, 2 * digits).count() == min(y, 2 * 10**digits - 2 - y) + 1
    assert kb.space(-1, 2 * digits).count() == kb.space(2 * 10**digits, 2 * digits).count() == 0
    assert_fully_compiled(kb)


def test_numbers_made_by_joining_strings_compile():
    kb = load_kb(
        lambda z: int("".join(map(str, z[:20]))) - int("".join(f"{x}" for x in z[20:])), range(10)
    )
    assert kb.space(5, 40).count() == 10**20 - 5


def test_contexts_compile_alike_in_both_languages():
    prolog = load_kb(rule_file("chess"), PIECES, query="attack", route="compile")
    python = load_kb(any_attack, PIECES, route="compile")
    for seed in range(6):
        squares = [list(divmod(cell, 5)) for cell in random.Random(seed).sample(range(25), 4)]
        assert_matches_engine(prolog, 4, squares)
        assert python.space(True, 4, squares).count() == prolog.space(True, 4, squares).count()
    assert_fully_compiled(prolog)
    assert_fully_compiled(python)


@pytest.mark.parametrize("options", [{"tolerance": 1.5}, {"noise": Gaussian(2.0)}, {"cost": True}])
def test_soft_matches_compile_to_what_a_table_gives(options):
    scores = np.random.default_rng(0).normal(size=(4, 5))
    spaces = [
        load_kb(lambda z: sum(z) / 3 if z[0] else None, range(5), route=route, **options).space(
            2.4, 4
        )
        for route in ("compile", "tabulate")
    ]
    np.testing.assert_allclose(*(space.marginals(scores) for space in spaces))


def test_targets_share_nodes_and_clones_share_work(monkeypatch):
    kb = load_kb(add, range(10))
    kb.observe(range(19_999), 8)
    assert planner_of(kb).store.n_nodes < 3 * 19_999
    first, second = pickle.loads(pickle.dumps(kb)), pickle.loads(pickle.dumps(kb))
    first.space(77, 8)
    monkeypatch.setattr(_solver, "compile_into", lambda *_: pytest.fail("It compiled again."))
    assert clone(quick(kb)).kb.space(77, 8).count() == second.space(77, 8).count() == 78


def test_past_a_limit_the_next_route_takes_over():
    def product(z):
        return add([0] * 3 + z[:3]) * add([0] * 3 + z[3:])

    assert "tabulate (" in load_kb(product, range(5), limits=Limits(work=500)).describe(6)
    assert "search (" in load_kb(add, range(10), limits=Limits(nodes=20)).describe(12)
    with pytest.raises(LimitError, match="cannot be compiled"):
        load_kb(product, range(10), route="compile", limits=Limits(work=500)).space(12, 6)
    with pytest.raises(LimitError, match="too many to tabulate"):
        load_kb(product, range(10), route="tabulate", limits=Limits(table=500)).space(12, 6)


def scrambled(z):
    state = 1
    for digit in z:
        state = (state * state + digit + 2) % 1_000_000_007
    return state


def work_done(monkeypatch, kb, targets, length):
    spent, spend = [], Pool.spend
    monkeypatch.setattr(Pool, "spend", lambda pool, work: spent.append(work) or spend(pool, work))
    kb.observe(targets, length)
    return sum(spent)


@pytest.mark.parametrize(("n_labels", "length"), [(2, 40), (10, 16)])
def test_an_exploding_compile_stops_long_before_its_limit(monkeypatch, n_labels, length):
    kb = load_kb(scrambled, range(n_labels), limits=Limits(work=2_000_000))
    assert work_done(monkeypatch, kb, [1, 2], length) < 700_000
    assert kb.plans[length].route == "search"


@pytest.mark.parametrize(
    ("rules", "n_labels", "length", "target"),
    [
        (lambda z: len(set(z)) == len(z), 11, 11, True),
        (lambda z: add(z) % 1009, 10, 12, 5),
        (lambda z: add([0] * 4 + z[:4]) * add([0] * 4 + z[4:]), 10, 8, 1234 * 4321),
    ],
)
def test_a_compile_that_needs_most_of_its_limit_finishes(
    monkeypatch, rules, n_labels, length, target
):
    needed = work_done(monkeypatch, load_kb(rules, range(n_labels)), [target], length)
    assert needed > 400_000
    kb = load_kb(rules, range(n_labels), limits=Limits(work=int(1.4 * needed)))
    assert kb.space(target, length).exact


def test_many_targets_are_given_up_early_unless_they_share_nodes(monkeypatch):
    def product(z):
        return add([0] * 4 + z[:4]) * add([0] * 4 + z[4:])

    kb = load_kb(product, range(10), limits=Limits(work=4_000_000))
    assert work_done(monkeypatch, kb, kb.deduce_all(kb.sample(8, 2000)), 8) < 1_500_000
    assert kb.plans[8].route == "search"
    kb = load_kb(lambda z: add(z) // 7, range(10), limits=Limits(nodes=60_000))
    assert kb.observe(range(2800), 8).exact.all()


def test_a_compile_that_failed_is_not_tried_again(monkeypatch):
    kb = load_kb(lambda z: add(z) ** 2 % 9973, range(10), limits=Limits(work=20_000))
    assert not kb.space(1, 16).exact
    monkeypatch.setattr(_solver, "compile_into", lambda *_: pytest.fail("It compiled again."))
    assert not kb.space(4, 16).exact


def test_a_loop_that_never_ends_for_some_labels_hits_the_work_limit():
    def collatz(z):
        n, steps = add(z) + 1, 0
        while n != 1:
            n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
        return steps

    assert_matches_engine(load_kb(collatz, range(10), limits=Limits(work=100_000)), 4)


def test_search_keeps_to_its_budget_and_says_when_it_is_unsure():
    kb = load_kb(counted, range(10), route="search", limits=Limits(queries=300))
    space, scores = kb.space(100, 14), np.random.default_rng(0).normal(size=(14, 10))
    CALLS.clear()
    assert sum(space.best(scores)) == 100
    assert not space.exact
    assert not space.finished
    assert len(CALLS) <= 300
    CALLS.clear()
    space.best(scores)
    assert not CALLS
    with pytest.raises(LimitError, match="cannot be counted"):
        space.count()


@pytest.mark.parametrize("length", [2, 12])
def test_rules_that_are_not_deterministic_are_refused(length):
    ticks = itertools.count()
    with pytest.raises(KnowledgeError, match="not deterministic"):
        load_kb(lambda z: sum(z) + next(ticks), range(10)).space(3, length)


@pytest.mark.parametrize("length", [2, 5, 12])
def test_an_exception_names_its_line_and_labels(length):
    with pytest.raises(
        KnowledgeError, match=r"ZeroDivisionError at test_routes.py:\d+ for the labels \[\d, 0"
    ):
        load_kb(lambda z: sum(z) // z[1], range(10)).space(3, length).best(np.zeros((length, 10)))


def count_big(z):
    if not z:
        return 0
    return 1 + count_big(z[1:]) if z[0] > 2 else count_big(z[1:])


def count_big_by_index(z):
    def rest(i, found):
        if i == len(z):
            return found
        return rest(i + 1, found + 1) if z[i] > 2 else rest(i + 1, found)

    return rest(0, 0)


@pytest.mark.parametrize("function", [count_big, count_big_by_index])
def test_recursion_in_both_branches_compiles(function):
    kb = load_kb(function, range(4))
    assert kb.space(9, 30).count() == math.comb(30, 9) * 3**21
    assert_fully_compiled(kb)


def test_a_shared_call_sees_what_changed_since():
    def f(z):
        seen = [0]

        def look(i, step=1):
            return seen[0] + z[i] if i == 0 else look(i - step)

        first = look(2)
        seen[0] = z[1]
        return first + 10 * look(2)

    assert_matches_engine(kb := load_kb(f, range(3), route="compile"), 3)
    assert_fully_compiled(kb)
