import math
import os
import shutil
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ablkit import Limits, load_kb
from ablkit.exceptions import KnowledgeError
from ablkit.logic import NIL, Struct, Text, make_list
from ablkit_prolog._wire import as_term, write
from brute import assert_matches_engine
from helpers import python

SUM = "logic_forward(Z, Y) :- sum_list(Z, Y).\n"
ECHO = "logic_forward(Z, Z).\nlogic_forward(_, C, C).\n"


def test_two_kbs_keep_their_own_predicates_modules_and_operators(rules):
    text = ":- module(same, [logic_forward/2, op(200, {}, ^^)]).\nf({}).\nlogic_forward([A], Y) :- f(K), Y is A * K."
    double, triple = rules(text.format("xfy", 2), range(4)), rules(text.format("fy", 3), range(4))
    assert [kb.deduce([3]) for kb in (double, triple, double)] == [6, 9, 6]
    with pytest.raises(KnowledgeError, match="Syntax error"):
        rules("logic_forward(_, a ^^ b).", range(4))


def test_every_answer_is_entailed_and_the_first_is_deduced(rules):
    kb = rules("logic_forward([A, B], Y) :- A < B, member(Y, [B, A]).", range(3))
    assert (kb.deduce([0, 2]), kb.deduce([2, 0])) == (2, None)
    assert kb.space(1, 2).count() == 2


def test_a_label_is_a_predicate_unless_the_file_defines_it(rules):
    kb = rules(
        "b(a). b(b).\nlogic_forward([X], Y) :- ( a(X) -> Y = 1 ; Y = 0 ).\nlogic_forward([X], 2) "
        ":- b(X).",
        "abc",
    )
    assert kb.solve([["a"], ["b"], ["c"]], [None] * 3) == [(1, 2), (0, 2), (0,)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a(1).\n\nlogic_forward(Z, Y) :- a(Z) a(Y).\n", r"bad.pl:3:\d+: Syntax error"),
        (
            "logic_forward(Z, Y) :-\n  total(Z, Y).\ntotal(Z, Y) :- summ(Z, Y).\nsum(_, 0).",
            r"bad.pl:3: summ/2 is not defined. Did you mean sum/2",
        ),
        (
            "f(_, _, 0).\nlogic_forward(Z, Y) :- f(Z, Y).",
            r"bad.pl:2: f/2 is not defined. Did you mean f/3",
        ),
        (
            "logic_forward(Z, Y) :- maplist(dgit, Z, Y).\ndigit(X, X).",
            r"bad.pl:1: dgit/2 is not defined",
        ),
        ("logic_forward(_, _, _, _).", r"defines neither logic_forward.*logic_forward/4"),
        (SUM + ":- halt.", r"bad.pl:2: the rules call halt"),
        (SUM + ":- initialization(halt(0)).", r"bad.pl.*the rules call halt"),
        (SUM + ":- fail.", r"bad.pl:2: .*failed"),
        (SUM + ":- include(nowhere).", r"bad.pl:2: cannot read nowhere.pl"),
        (SUM + ":- use_module(library(nowhere)).", r"bad.pl:2: .*nowhere"),
        (SUM + "atom_length(_, 0).", r"bad.pl:2: No permission"),
        (SUM + "p :- p.\n:- p.", r"bad.pl.*inferences"),
        ((SUM + "% caf\xe9").encode("latin-1"), r"bad.pl:2: the file is not UTF-8"),
    ],
)
def test_load_errors_name_the_place(rules, text, message):
    with pytest.raises(KnowledgeError, match=message):
        rules(text, range(3), name="bad.pl", limits=Limits(inferences=200_000))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "helper(Z, Y) :- helper(Z, Y).",
            r"run.pl:2: more than .* endless recursion, for the labels \[\d, \d\]",
        ),
        ("helper(_, 0) :- catch(loop, _, true).\nloop :- loop.", r"run.pl:\d: more than"),
        ("helper(_, Y) :- length(L, 500000000), Y = L.", r"run.pl.*stack overflow"),
        ("helper(_, _) :- halt.", r"run.pl:\d: the rules call halt"),
        ("helper(_, 0) :- catch(halt(1), _, true).", "the rules call halt"),
        (
            "helper([A, B], Y) :- Y is A // B.",
            r"run.pl:2: .*zero_divisor', for the labels \[\d, 0\]",
        ),
        ("helper(_, _).", "the target is left unbound"),
    ],
)
def test_run_errors_name_the_place_and_leave_the_engine_usable(rules, body, message):
    kb = rules(
        "logic_forward(Z, Y) :- helper(Z, Y).\n" + body,
        range(3),
        name="run.pl",
        limits=Limits(inferences=200_000),
    )
    with pytest.raises(KnowledgeError, match=message):
        kb.space(0, 2)
    assert rules(SUM, range(3)).deduce([1, 2]) == 3


def test_a_context_must_suit_the_arity(rules):
    with pytest.raises(KnowledgeError, match="defines logic_forward/2, not logic_forward/3"):
        rules(SUM, range(3)).deduce([1], context=5)


@pytest.mark.parametrize("backend", ["prolog", "problog"])
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda s: s.encode("utf-8-sig"),
        lambda s: s.replace("\n", "\r\n").encode(),
        lambda s: s.replace("\n", "\r").encode(),
    ],
)
def test_files_as_people_save_them(rules, tmp_path, backend, saved):
    (folder := tmp_path / "Ana's rules (é)/parts").mkdir(parents=True)
    (folder / "values.pl").write_bytes(
        saved("% 数字\nvalue('零', 0).\n:- consult('../more.pl').\n")
    )
    (folder.parent / "more.pl").write_bytes(saved("other('é', 1). % no newline at the end"))
    text = "% naïve\n:- ensure_loaded('parts/values').\nlogic_forward([X], Y) :- value(X, Y) ; other(X, Y).\n"
    kb = rules(saved(text), ["零", "é"], name="Ana's rules (é)/main.pl", backend=backend)
    shutil.rmtree(folder.parent)
    assert [type(kb)(kb.sources, kb.labels).deduce([x]) for x in kb.labels] == [0, 1]


def test_includes_and_neighbouring_modules(rules, tmp_path):
    (tmp_path / "facts.pl").write_text("v(a, 1).")
    (tmp_path / "twice.pl").write_text(":- module(twice, [twice/2]).\ntwice(A, B) :- B is 2 * A.")
    text = ":- use_module(twice).\nv(b, 5).\n:- include(facts).\nlogic_forward([X], Y) :- v(X, V), twice(V, Y)."
    assert rules(text, "ab").deduce_all([["a"], ["b"]]) == [2, 10]
    (tmp_path / "facts.pl").write_text("v(a, 2).\nv(a 3).")
    with pytest.raises(KnowledgeError, match=r"facts.pl:2"):
        rules(text, "ab")


@pytest.mark.parametrize("backend", ["prolog", "problog"])
def test_labels_and_context_stay_data(rules, backend):
    labels = [
        "Abc",
        "it's",
        'a"b',
        "a), halt, (b",
        "\\",
        "_",
        "[]",
        "",
        "1",
        "%",
        "~w %p",
        "\n",
        "😀",
        "+",
        -3,
    ]
    kb = rules(ECHO, labels, backend=backend)
    assert kb.deduce(labels) == tuple(labels)
    assert kb.deduce(["_"], context=[labels, True, 2.5, 2**80]) == (tuple(labels), True, 2.5, 2**80)
    assert kb.variant(route="compile").space(("it's", "[]"), 2).count() == 1


def test_values_survive_the_way_back(rules):
    kb = rules(
        'logic_forward(_, [A, B, C, "text", f(x, 1), false, []]) :- A is 2 ** 70, B is -1 rdiv 3, C is 7 ** 6000.',
        [0],
    )
    assert kb.deduce([0]) == (2**70, Fraction(-1, 3), 7**6000, "text", ("f", "x", 1), False, ())


def test_arrays_dicts_and_tuple_labels(rules):
    assert rules(ECHO, [0]).deduce([0], context=np.array([1, 2])) == (1, 2)
    assert rules(ECHO, [0]).deduce([0], context={"k": np.float32(0.5)}) == (("-", "k", 0.5),)
    pairs = rules(
        "logic_forward([[A, _], [_, B]], Y) :- Y is A + B.",
        [(0, 1), (1, 2), (2, 2)],
        route="compile",
    )
    assert_matches_engine(pairs, 2)


@pytest.fixture(scope="module")
def ask():
    return load_kb({"sum.pl": SUM}, [0], backend="prolog").database.session.ask


texts = st.text(st.characters(exclude_categories=["Cs", "Cn"]), max_size=6)
terms = st.recursive(
    st.one_of(
        texts,
        texts.map(Text),
        st.integers(),
        st.builds(pow, st.integers(-99, 99), st.integers(0, 3000)),
        st.fractions().filter(lambda x: x.denominator > 1),
        st.floats(allow_nan=False),
        st.just(NIL),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4).map(make_list),
        st.builds(Struct, texts, st.lists(inner, min_size=1, max_size=3).map(tuple)),
        st.builds(lambda head, tail: make_list([head], tail), inner, inner),
    ),
)


@settings(
    max_examples=300 * int(os.environ.get("ABLKIT_FUZZ", "1")),
    deadline=None,
    derandomize=True,
    database=None,
)
@given(terms)
def test_terms_survive_the_round_trip(ask, term):
    same = Struct("", (as_term(ask(f"R = {write(term)}")),)) == Struct("", (term,))
    assert same


def test_special_floats_survive_the_round_trip(ask):
    assert math.isnan(ask(f"R = {write(math.nan)}"))
    assert math.copysign(1, ask(f"R = {write(-0.0)}")) == -1


def test_loading_leaves_the_process_as_it_was(tmp_path):
    (path := tmp_path / "é.pl").write_text("logic_forward(_, 'é').", encoding="utf-8")
    script = """
        import gc, locale, os, sys
        import ablkit
        from ablkit.extension import registry
        registry()
        assert not {"pyswip", "problog", "torch", "numba"} & set(sys.modules)
        def state():
            return sys.exit, locale.setlocale(locale.LC_ALL), sys.getrecursionlimit(), dict(os.environ), list(sys.path), gc.isenabled()
        before = state()
        for backend in ("prolog", "problog"):
            assert ablkit.load_kb(sys.argv[1], [0], backend=backend).deduce([0]) == "\\xe9"
        assert before == state()
    """
    python(script, path, LC_ALL="C")


def test_without_swi_prolog_all_else_works(tmp_path):
    script = """
        from ablkit import load_kb
        from ablkit.datasets import DIGITS, rule_file
        assert load_kb(sum, range(3)).space(2, 2).count() == 3
        assert load_kb(rule_file("addition"), DIGITS, query="addition", backend="problog").deduce(["one", "two"]) == 3
        load_kb(rule_file("addition"), DIGITS, query="addition")
    """
    nowhere = {"LIBSWIPL_PATH": str(tmp_path / "libswipl.so"), "SWI_HOME_DIR": str(tmp_path)}
    done = python(script, check=False, **nowhere)
    assert "Prolog rules need SWI-Prolog" in done.stderr
    assert "apt install swi-prolog-nox" in done.stderr


def test_a_missing_file_is_reported(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"none\.pl"):
        load_kb(tmp_path / "none.pl", [0])
