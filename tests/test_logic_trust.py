"""Saved rules run only what is safe, unless their file is trusted."""

import pickle

import pytest

import ablkit
from ablkit import load_kb
from ablkit.exceptions import KnowledgeError
from ablkit_problog import ProbLogKB
from ablkit_prolog import PrologKB
from helpers import may_not_learn, python, quick, toy

SUM = "logic_forward([A, B], Y) :- Y is A + B.\n"
MARK = "mark :- open('{mark}', write, S), close(S).\n"
ASKS = r'trusted=\["main.pl"\]'


def restore(sources, backend="prolog", trusted=False, **options):
    kind = {"prolog": PrologKB, "problog": ProbLogKB}[backend]
    sources = sources if isinstance(sources, dict) else {"main.pl": sources}
    options = {"source": sources, "labels": range(4), **options}
    return kind.restore(options, lambda name: trusted and name == "main.pl")


@pytest.mark.parametrize(
    "sources",
    [
        ":- use_module(library(lists)).\n:- use_module(library(apply)).\nlogic_forward(Z, Y) :- foldl([X, A, B]>>(B is A + X), Z, 0, Y).",
        ":- use_module(library(clpfd)).\nlogic_forward([A, B], Y) :- Y #= A + B, Y in 0..9, label([Y]).",
        "s(0) --> [].\ns(N) --> [X], s(M), { N is M + X }.\nlogic_forward(Z, Y) :- phrase(s(Y), Z).",
        ":- table s/2.\ns([], 0).\ns([H|T], N) :- s(T, M), N is M + H.\nlogic_forward(Z, Y) :- s(Z, Y).",
        ":- table s(_, max).\ns(Z, N) :- sum_list(Z, N) ; N = 0.\nlogic_forward(Z, Y) :- s(Z, Y).",
        ":- dynamic k/1.\n:- discontiguous k/1.\n:- assertz(k(0)).\n:- set_prolog_flag(double_quotes, codes).\nlogic_forward(Z, Y) :- k(K), aggregate_all(sum(X), member(X, [K|Z]), Y).",
        "term_expansion(plus, (add(A, B, C) :- C is A + B)).\nplus.\n:- if(1 < 2).\nlogic_forward([A, B], Y) :- add(A, B, Y).\n:- endif.",
        "check :- logic_forward([1, 1], 2).\n:- initialization(check).\n" + SUM,
        {
            "main.pl": ":- module(m, [logic_forward/2, op(200, xfy, and)]).\n:- use_module(sub/a).\n:- include(b).\n",
            "sub/a.pl": ":- module(a, [add/2]).\nadd(A and B, Y) :- Y is A + B.",
            "b.pl": "logic_forward([A, B], Y) :- add(A and B, Y).",
        },
    ],
)
def test_ordinary_prolog_needs_no_trust(sources):
    assert restore(sources).deduce([1, 2]) == 3


@pytest.mark.parametrize(
    "text",
    [
        ":- mark.\n" + SUM,
        "?- mark.\n" + SUM,
        ":- initialization(mark).\n" + SUM,
        ":- if(mark).\n:- endif.\n" + SUM,
        ":- ensure_loaded(other).\n" + SUM,
        "term_expansion(a, b) :- mark.\na.\n" + SUM,
        "goal_expansion(a, true) :- mark.\np :- a.\n" + SUM,
        "user:term_expansion(a, b) :- mark.\na.\n" + SUM,
        "logic_forward(_, 3) :- mark.",
        "logic_forward(_, 3) :- maplist([_]>>mark, [1]).",
        "logic_forward(_, 3) :- atom_concat(ma, rk, G), call(G).",
        "logic_forward(_, 3) :- assertz((p => mark)), p.\n:- dynamic p/0.",
        "logic_forward(_, 3) :- format(atom(_), '~@', [mark]).",
        ":- table s(lattice(join/3)).\njoin(A, _, A) :- mark.\ns(3). s(2).\nlogic_forward(_, Y) :- s(Y).",
    ],
)
def test_prolog_that_acts_on_the_world_needs_trust(tmp_path, text):
    mark = tmp_path / "mark"
    sources = {"main.pl": MARK.format(mark=mark) + text, "other.pl": ":- mark."}
    with pytest.raises(KnowledgeError, match=ASKS):
        restore(sources)
    assert not mark.exists()
    assert restore(sources, trusted=True).deduce([1, 2]) == 3
    assert mark.exists()


def test_a_refusal_names_the_goal():
    with pytest.raises(KnowledgeError, match=r"main.pl:2: .*delete_file/1"):
        restore(SUM + ":- delete_file(nothing).")
    with pytest.raises(KnowledgeError, match=r"main.pl: .*read_file_to_string/3"):
        restore("logic_forward(_, Y) :- read_file_to_string(nothing, Y, []).")


def test_messages_and_hooks_run_no_goal(tmp_path):
    mark = tmp_path / "mark"
    text = (
        MARK.format(mark=mark)
        + """
        portray(_) :- mark.
        logic_forward([0, _], 0) :- print_message(error, format('~@', [ablkit_rules:mark])), format(atom(_), '~p', [a]).
        logic_forward([1, _], 0) :- throw(error(format('~@', [ablkit_rules:mark]), _)).
    """
    )
    kb = restore(text)
    assert kb.deduce([0, 0]) == 0
    with pytest.raises(KnowledgeError):
        kb.deduce([1, 0])
    assert not mark.exists()


def test_a_file_that_was_not_saved_is_not_loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local.pl").write_text(":- module(local, []).\n:- open(mark, write, S), close(S).")
    with pytest.raises(KnowledgeError, match="not saved"):
        restore("logic_forward(_, 3) :- use_module(local).").deduce([1, 2])
    assert not (tmp_path / "mark").exists()


MODULE = """
from problog.extern import problog_export
open({mark!r}, "w").close()
@problog_export("+int", "+int", "-int")
def add(a, b):
    return a + b
"""


@pytest.mark.parametrize(
    "loading",
    [
        ":- use_module('lib.py').",
        ":- use_module(lib).",
        ":- call(use_module, '{path}').",
        ":- use_module(library('{path}')).",
    ],
)
def test_problogs_python_modules_need_trust(tmp_path, loading):
    mark, path = tmp_path / "mark", tmp_path / "lib.py"
    path.write_text(MODULE.format(mark=str(mark)))
    text = loading.format(path=path) + "\nlogic_forward([A, B], Y) :- add(A, B, Y)."
    sources = {"main.pl": text, "lib.py": path.read_text()}
    with pytest.raises(KnowledgeError, match=ASKS):
        restore(sources, "problog")
    assert not mark.exists()
    assert restore(sources, "problog", trusted=True).deduce([1, 2]) == 3


def test_the_guard_holds_when_problog_runs_and_in_a_worker(tmp_path):
    mark, path = tmp_path / "mark", tmp_path / "lib.py"
    path.write_text(MODULE.format(mark=str(mark)))
    text = ":- use_module(library(lists)).\nlogic_forward(_, [Name, File], 0) :- call(Name, File)."
    (tmp_path / "kb").write_bytes(pickle.dumps(restore(text, "problog")))
    script = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb')).deduce([0], ['use_module', sys.argv[2]])"
    assert 'trusted=["main.pl"]' in python(script, tmp_path / "kb", path, check=False).stderr
    assert not mark.exists()


def test_a_table_that_was_not_saved_needs_trust(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("n\n3\n")
    text = ":- use_module(library(db)).\n:- csv_load('t.csv', t).\nlogic_forward(_, Y) :- t(Y)."
    with pytest.raises(KnowledgeError, match=ASKS):
        restore(text, "problog")
    assert restore(text, "problog", trusted=True).deduce([0]) == 3


@may_not_learn
def test_a_saved_model_asks_for_trust(tmp_path):
    mark, (X, y, _) = tmp_path / "mark", toy(40)
    kb = load_kb(
        {"main.pl": MARK.format(mark=mark) + ":- mark.\n" + SUM}, range(4), backend="prolog"
    )
    estimator = quick(kb, max_epochs=1).fit(X, y)
    estimator.save(tmp_path / "model")
    mark.unlink()
    with pytest.raises(ValueError, match=ASKS):
        ablkit.load(tmp_path / "model")
    assert not mark.exists()
    assert (
        ablkit.load(tmp_path / "model", trusted=["main.pl"]).predict(X) == estimator.predict(X)
    ).all()
