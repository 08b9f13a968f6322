"""The engines run the user's program, whatever else is loaded, and stop it if it is endless."""

import itertools
import math
import os
import pickle
import shutil
import threading

import numpy as np
import pytest

from ablkit import Limits, load_kb
from ablkit.exceptions import KnowledgeError
from ablkit_prolog import _session
from brute import assert_fully_compiled, assert_matches_engine
from helpers import python

both = pytest.mark.parametrize("backend", ["prolog", "problog"])
LISTS = ":- use_module(library(lists)).\n"
FEW = Limits(inferences=200_000, seconds=0.5)


@pytest.mark.parametrize("differs", [r"\=", r"\==", r"=\="])
def test_problogs_inequalities(rules, differs):
    kb = rules(f"logic_forward([L, R], mixed) :- L {differs} R.", range(3), backend="problog")
    assert (kb.deduce([0, 1]), kb.deduce([1, 1]), kb.space("mixed", 2).count()) == (
        "mixed",
        None,
        6,
    )


def test_problogs_operators_with_a_backslash(rules):
    text = r"logic_forward([A, B], [X, Y, Z]) :- X is A \/ B, Y is A /\ B, Z is \ A."
    assert rules(text, range(8), backend="problog").deduce([5, 3]) == (7, 1, -6)


@pytest.mark.parametrize(("library", "count"), [("apply", 1), ("yall", 3)])
def test_a_lambda_means_what_it_does_to_a_fresh_swipl(rules, library, count):
    text = f":- use_module([library(apply), library({library})]).\nlogic_forward([K|Ds], N) :- include([X]>>(X = K), Ds, R), length(R, N)."
    loads = [rules(text, range(4)) for _ in range(2)]
    loads.append(type(loads[0]).restore(loads[0].dump() | loads[0].options, lambda name: False))
    assert [kb.deduce([2, 2, 1, 3]) for kb in loads] == [count] * 3


@pytest.mark.parametrize(
    ("change", "probe", "fresh"),
    [
        ("set_prolog_flag(prefer_rationals, true)", "Y is 1 / 3", 1 / 3),
        ("set_prolog_flag(iso, true)", "X is 4 / 2, ( integer(X) -> Y = 1 ; Y = 0 )", 1),
        ("nb_setval(seen, 1)", "( nb_current(seen, Y) -> true ; Y = 0 )", 0),
        ("flag(count, _, 5)", "flag(count, Y, Y)", 0),
        ("recordz(key, 1)", "aggregate_all(count, recorded(key, _), Y)", 0),
        ("assertz(user:seen(1))", "catch(user:seen(Y), _, Y = 0)", 0),
        ("op(700, xfx, user:likes)", "aggregate_all(count, current_op(_, _, user:likes), Y)", 0),
    ],
)
def test_what_one_kb_sets_stays_there(rules, change, probe, fresh):
    rule = f"logic_forward(_, Y) :- {probe}."
    other, changed = rules(rule, [0]), rules(f":- {change}.\n{rule}", [0])
    assert changed.deduce([0]) != fresh == other.deduce([0])


def test_a_float_arrives_whole_under_another_rounding(rules):
    kb = rules(":- set_prolog_flag(float_rounding, to_positive).\nlogic_forward(Z, Z).", [0])
    floats = [math.sqrt(n) for n in range(2, 30)]
    assert kb.solve([floats], [None]) == [(tuple(floats),)]


def test_two_loads_of_one_file_share_no_state(rules):
    text = "logic_forward(_, Y) :- flag(calls, Y, Y + 1)."
    assert [rules(text, [0]).deduce([0]) for _ in range(2)] == [0, 0]


@pytest.mark.usefixtures("no_safety_net")
@pytest.mark.parametrize(
    "text",
    [
        ":- set_prolog_flag(prefer_rationals, true).\nlogic_forward([A, B], Y) :- X is A / (B + 1), ( float(X) -> Y = a ; Y = b ).",
        ":- set_prolog_flag(iso, true).\nlogic_forward([A, B], Y) :- X is A / (B + 1), ( float(X) -> Y = a ; Y = b ).",
        ":- set_prolog_flag(occurs_check, true).\nlogic_forward([A, B], Y) :- ( A < B, X = f(X) -> Y = a ; Y = b ).",
        ":- meta_predicate kind(0, ?).\nkind(_:_, qualified).\nlogic_forward([A, B], Y) :- A < B, kind(true, Y).",
        "logic_forward([A, B], Y) :- A < B, msort([P, Q], [F|_]), P = A, Q = B, ( F == A -> Y = a ; Y = b ).",
        "logic_forward([A, B], Y) :- X is A * -0.5 * B, ( X = 0.0 -> Y = a ; Y = b ).",
        "logic_forward([A, B], Y) :- catch(( X is A * 1.0e308 * B, X > 0, Y = a ), _, Y = b).",
    ],
)
def test_the_compiler_follows_exactly_or_not_at_all(rules, text):
    assert_matches_engine(rules(text, range(3), route="compile"), 2)


def test_tables_do_not_outlive_the_facts_that_they_rest_on(rules):
    text = ":- table value/1.\nvalue(Y) :- rate(Y).\nlogic_forward(_, Y) :- value(Y)."
    kb = rules(text, [0], unknown={"rate": [1, 2]})
    assert [kb.assume({"rate": rate}).deduce([0]) for rate in (1, 2)] == [1, 2]


@both
def test_labels_that_compare_equal_stay_apart(rules, backend):
    text = (
        "kind(1, whole). kind(1.0, real). kind(true, truth).\nlogic_forward([X], Y) :- kind(X, Y)."
    )
    kb = rules(text, [1], backend=backend)
    answers = kb.solve([[1], [1.0], [True]], [None] * 3)
    assert answers == [("whole",), ("real",), ("truth",)]


def test_a_problog_label_is_spelled_as_the_file_spells_it(rules):
    text = "v('a', 1). v(+, 2). v('-', 3). v(b, 4). v('b', 5).\nlogic_forward([X], Y) :- v(X, Y)."
    kb = rules(text, "a+-b", backend="problog", route="compile")
    assert kb.solve([[x] for x in "a+-b"], [None] * 4) == [(1,), (2,), (3,), (4, 5)]
    assert_matches_engine(kb, 1)


@pytest.mark.parametrize("route", ["compile", "tabulate"])
def test_tiny_weights_are_not_impossible(rules, route):
    text = (
        "1e-200::a. 1e-200::b.\nlogic_forward([1], rare) :- a.\nlogic_forward([0], rare) :- a, b."
    )
    kb = rules(text, [0, 1], backend="problog", route=route)
    space = kb.space("rare", 1)
    assert (kb.deduce([0]), space.count()) == ("rare", 2)
    assert space.log_likelihood(np.array([[0, -1e4]])) == pytest.approx(-400 * math.log(10))


def test_a_random_choice_counts_wherever_it_comes_from(rules):
    text = LISTS + "logic_forward(Z, Y) :- G = sample_uniform1(k, Z), call(G, Y)."
    assert rules(text, range(3), backend="problog").solve([[1, 2]], [None]) == [{1: 0.5, 2: 0.5}]


def test_a_table_lies_beside_the_rules_and_travels_with_them(rules, tmp_path):
    (folder := tmp_path / "shop/data").mkdir(parents=True)
    (folder / "prices.csv").write_bytes(
        "item,cents\r\ntea,30\r\nAna's café,45\r\n\r\n".encode("utf-8-sig")
    )
    text = ":- use_module(library(db)).\n:- csv_load('data/prices.csv', price).\nlogic_forward([X], Y) :- price(X, Y)."
    kb = rules(text, ["tea", "Ana's café"], name="shop/rules.plp")
    shutil.rmtree(folder.parent)
    restored = type(kb).restore(kb.dump() | kb.options, lambda name: False)
    for copy in (kb, pickle.loads(pickle.dumps(kb)), restored):
        assert copy.deduce_all([["tea"], ["Ana's café"]]) == [30, 45]


def test_a_cell_matches_an_atom_without_quotes():
    sources = {
        "a.plp": ":- csv_load('t.csv', t).\nlogic_forward(_, Y) :- t(tea, Y).",
        "t.csv": "a,b\ntea,3\n",
    }
    assert load_kb(sources, [0], backend="problog").deduce([0]) == 3


def test_problogs_asserted_facts_stay_in_their_own_program(rules):
    text = ":- use_module(library(assert)).\nseen(0).\nlogic_forward([X], Y) :- ( X = 1, assertz(seen(1)) ; X = 0 ), seen(Y)."
    first, second = (rules(text, [0, 1], backend="problog") for _ in range(2))
    assert first.solve([[1]], [None]) == [(0, 1)]
    assert second.solve([[0]], [None]) == [(0,)]


@both
def test_the_digest_follows_the_sources_the_query_and_the_facts(backend):
    def digest(neighbour="v(1).", query="p", rate=1):
        sources = {
            "m.pl": ":- consult(n).\np(_, Y) :- rate(Y).\nq(_, Y) :- v(Y).",
            "n.pl": neighbour,
        }
        kb = load_kb(sources, [0], backend=backend, query=query, unknown={"rate": [1, 2]})
        return kb.assume({"rate": rate}).digest()

    assert digest() == digest()
    assert len({digest(), digest("v(2)."), digest(query="q"), digest(rate=2)}) == 4


@both
def test_the_constants_are_those_that_the_rules_spell_out(rules, backend):
    text = (
        LISTS
        + 'logic_forward([7, a], "hit").\nlogic_forward([X|_], Y) :- member(X, [1.5]), Y is X * 97.'
    )
    assert set(rules(text, [0], backend=backend).constants()) == {
        7,
        "a",
        (7, "a"),
        "hit",
        1.5,
        (1.5,),
        97,
    }


@pytest.mark.parametrize(
    "text",
    [
        "loop :- catch(loop, _, loop).\nlogic_forward(_, 0) :- loop.",
        "loop :- loop.\nlogic_forward(_, 0) :- catch_with_backtrace(loop, _, true).",
        "grow(L) :- grow([a|L]), true.\nlogic_forward(_, 0) :- catch(grow([]), _, true).",
        "logic_forward(_, 0) :- catch(length(_, 500000000), _, true).",
        "square(A) :- B is A * A, square(B).\nlogic_forward(_, 0) :- square(3).",
        "twice(T) :- twice(f(T, T)).\nlogic_forward(_, 0) :- twice(_).",
        "logic_forward(_, 0) :- sleep(1000).",
        ":- repeat, catch((repeat, fail), _, fail).\nlogic_forward(_, 0).",
        ":- initialization((repeat, fail)).\nlogic_forward(_, 0).",
        ":- include(rules0).\nlogic_forward(_, 0).",
    ],
)
def test_endless_prolog_is_stopped(rules, text):
    with pytest.raises(KnowledgeError, match=r"(?s)rules0.pl.*(endless|inference|itself)"):
        rules(text, [0], limits=FEW).deduce([0])


@pytest.mark.parametrize(
    "text",
    [
        "up(0). up(N) :- up(M), N is M + 1.\nlogic_forward(_, N) :- up(N).",
        "up(N) :- M is N + 1, up(M).\nlogic_forward(_, 0) :- try_call(up(0)).",
        "up(N) :- up(f(N, N)).\n:- up(0).\nlogic_forward(_, 0).",
        "0.5::on(X).\nlogic_forward(_, L) :- findall(X, (between(1, 60, X), on(X)), L).",
        "logic_forward(_, X) :- between(1, 10000000000, X).",
    ],
)
def test_endless_problog_is_stopped(rules, text):
    with pytest.raises(KnowledgeError, match=r"rules0.pl.*(endless|items)"):
        rules(text, [0], backend="problog", limits=FEW).deduce([0])


def test_an_engine_that_was_ended_starts_again(rules, monkeypatch):
    monkeypatch.setattr(_session, "_MAX_ENGINES", 1)
    kbs = [
        rules(f"logic_forward([1], _) :- halt.\nlogic_forward(_, {n}).", [0, 1]) for n in range(2)
    ]
    with pytest.raises(KnowledgeError, match="halt"):
        kbs[1].deduce([1])
    assert [kb.deduce([0]) for kb in reversed(kbs)] == [1, 0]


@both
def test_other_threads_may_ask(rules, backend):
    kb, found = rules("logic_forward([X], X).", range(8), backend=backend), {}
    threads = [
        threading.Thread(target=lambda x=x: found.update({x: kb.deduce([x])})) for x in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {x: x for x in range(8)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_an_engine_of_its_own():
    script = """
        import os, ablkit
        kb = ablkit.load_kb({"a.pl": "logic_forward([X], X) :- write(X), nl."}, range(4), backend="prolog")
        if os.fork() == 0:
            raise SystemExit(kb.deduce([2]))
        assert (os.waitstatus_to_exitcode(os.wait()[1]), kb.deduce([3])) == (2, 3)
    """
    assert python(script).stdout.split() == ["2", "3"]


@pytest.mark.parametrize(
    ("text", "labels", "target", "count"),
    [
        ("logic_forward(Z, Y) :- string_chars(S, Z), string_chars(S, Cs), reverse(Cs, Rs), string_chars(R, Rs), ( S == R -> Y = yes ; Y = no ).", "abc", "yes", 3**6),
        ('logic_forward(Z, hit) :- string_chars(S, Z), S = "abcabcabcabc".', "abc", "hit", 1),
        ("logic_forward(Z, Y) :- sum_list(Z, S), X is float(S), float(X), Y is X / 2.", range(10), 0.5, 12),
        ("add(0, _, _) :- throw(zero).\nadd(X, A, B) :- B is A + X.\nlogic_forward(Z, Y) :- catch(foldl(add, Z, 0, Y), zero, Y = none).", range(10), "none", 10**12 - 9**12),
        ("logic_forward(Z, Y) :- sum_list(Z, S), catch(Y is 1000 // (S - 1), error(evaluation_error(_), _), Y = none).", range(10), "none", 12),
    ],
)  # fmt: skip
def test_strings_floats_and_caught_exceptions_compile(rules, text, labels, target, count):
    kb = rules(text, labels)
    assert kb.space(target, 12).count() == count
    assert_fully_compiled(kb)


SUDOKU = """
:- use_module(library(clpfd)).
rows([], []).
rows(Cells, [Row|Rows]) :- length(Row, 9), append(Row, Rest, Cells), rows(Rest, Rows).
boxes([], [], []).
boxes([A,B,C|X], [D,E,F|Y], [G,H,I|Z]) :- all_distinct([A,B,C,D,E,F,G,H,I]), boxes(X, Y, Z).
valid(Cells) :-
    Cells ins 1..9, rows(Cells, Rows), maplist(all_distinct, Rows),
    transpose(Rows, Columns), maplist(all_distinct, Columns),
    Rows = [A,B,C,D,E,F,G,H,I], boxes(A, B, C), boxes(D, E, F), boxes(G, H, I).
"""
HARD = "100000002090400050006000700050903000000070000000850040700000600030009080002000001"


@pytest.mark.parametrize("labeling", ["true", "label(Z)", "labeling([ff], Z)"])
def test_clpfd_completes_a_hard_sudoku_with_the_likeliest_labels(rules, labeling):
    kb = rules(
        f"{SUDOKU}logic_forward(Z, Y) :- ( valid(Z), {labeling} -> Y = true ; Y = false ).",
        range(1, 10),
    )
    (board,) = kb.complete([[int(clue)] if clue != "0" else kb.labels for clue in HARD], None, True)
    grid = np.reshape(board, (9, 9))
    boxes = grid.reshape(3, 3, 3, 3).swapaxes(1, 2).reshape(9, 9)
    assert all(len(set(group)) == 9 for group in itertools.chain(grid, grid.T, boxes))
    assert all(clue in ("0", str(digit)) for clue, digit in zip(HARD, board, strict=True))
    no_clues = [sorted(kb.labels, key=lambda label: label != digit) for digit in board]
    assert kb.complete(no_clues, None, True)[0] == board
    assert kb.complete([kb.labels] * 81, None, False)[0] == [1] * 81
