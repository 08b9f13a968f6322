import ast
import itertools
import pickle

import numpy as np
import pytest

import ablkit
from ablkit import Limits, load_kb
from ablkit.datasets import rule_file
from ablkit.exceptions import KnowledgeError
from brute import assert_fully_compiled, assert_matches_engine
from helpers import blobs, python, quick


@pytest.fixture(scope="module")
def noisy():
    return load_kb(rule_file("noisy_addition"), range(10), query="addition", backend="problog")


def infer(program):
    """Run ProbLog by itself, in a process of its own."""
    script = """
        import sys, problog
        found = problog.get_evaluatable("ddnnf").create_from(problog.program.PrologString(sys.argv[1])).evaluate()
        print({tuple(map(int, term.args)): p for term, p in found.items()})
    """
    return ast.literal_eval(python(script, program).stdout)


@pytest.mark.parametrize("y", [0, 7, 18])
def test_the_noisy_sum_matches_problogs_own_posterior(noisy, y):
    proba = np.random.default_rng(y).dirichlet(np.ones(10), 2) * (1 - 1e-12)
    digits = [
        "; ".join(f"{p:.15f}::digit({i}, {d})" for d, p in enumerate(row)) + "."
        for i, row in enumerate(proba)
    ]
    goal = f"seen :- digit(0, A), digit(1, B), addition([A, B], {y})."
    program = "\n".join([rule_file("noisy_addition").read_text(), *digits, goal])
    expected = np.zeros((2, 10))
    for place, p in infer(program + "\nevidence(seen). query(digit(_, _)).").items():
        expected[place] = p
    space = noisy.space(y, 2)
    np.testing.assert_allclose(space.marginals(np.log(proba)), expected, atol=1e-9, rtol=0)
    assert np.exp(space.log_likelihood(np.log(proba))) == pytest.approx(
        *infer(program + "\nquery(seen).").values(), abs=1e-9
    )
    assert_fully_compiled(noisy)


def test_inference_that_explodes_is_refused(rules):
    text = r"""
        0.3::on(I).
        logic_forward(_, 1) :-
            between(1, 60, I), J is I * I mod 61, K is 17 * I mod 61, on(I), on(J), \+ on(K).
    """
    with pytest.raises(KnowledgeError, match=r"Limits\.work"):
        rules(text, [0], backend="problog", limits=Limits(work=100_000)).deduce([0] * 2)


def test_deduce_gives_the_most_probable_target(noisy):
    pairs = list(map(list, itertools.product(range(10), repeat=2)))
    assert noisy.deduce_all(pairs) == list(map(sum, pairs))
    assert pickle.loads(pickle.dumps(noisy)).deduce([9, 8]) == 17


def test_float32_softmax_rows_are_accepted(noisy):
    proba = np.full((2, 10), 0.1, np.float32) * np.float32(1.0000002)
    assert noisy.space(3, 2).marginals(np.log(proba)).sum(axis=1) == pytest.approx([1, 1])


def test_training_and_prediction_do_not_ground_each_example(noisy, monkeypatch):
    Z = np.random.default_rng(0).integers(10, size=(1500, 2))
    y = np.where(
        np.arange(1500) % 5, Z.sum(axis=1), np.random.default_rng(1).integers(19, size=1500)
    )
    noisy.observe(range(19), 2)
    monkeypatch.setattr(type(noisy.database), "ground", None)
    estimator = quick(noisy).fit(X := blobs(Z, 10), y)
    assert (estimator.predict(X) == Z.sum(axis=1)).mean() > 0.95


def test_one_fact_is_one_choice_wherever_it_is_used(rules):
    text = "0.5::on(X).\nlogic_forward([A, B, C], 1) :- S is A + B, on(S), on(C).\nlogic_forward([A, _, _], 0) :- \\+ on(A)."
    assert_matches_engine(kb := rules(text, range(3), backend="problog", route="compile"), 3)
    assert_fully_compiled(kb)


def test_probabilities_that_depend_on_labels_and_cyclic_rules(rules):
    text = """
        P::edge(A, B) :- between(0, 2, A), between(0, 2, B), A \\= B, P is (A + 1) / 5.
        path(A, B) :- edge(A, B).
        path(A, B) :- path(A, C), edge(C, B).
        logic_forward([A, B], yes) :- path(A, B).
    """
    assert_matches_engine(rules(text, range(3), backend="problog"), 2)


def test_problogs_arithmetic_is_kept_and_quotes_do_not_matter(rules):
    kb = rules(
        "logic_forward(['a', b], [X, Y]) :- X is 4 / 2, Y is -7 // 2.", "ab", backend="problog"
    )
    assert repr(kb.deduce(["a", "b"])) == "(2.0, -4)"
    assert_matches_engine(kb, 2)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (":- module(m, [logic_forward/2]).", "a module header"),
        (":- dynamic seen/1.", "the directive dynamic"),
        (":- op(700, xfx, likes).", "an operator declaration"),
        ("p(X) :- X > 1, !.", r"the cut \(!\)"),
        ("p(X, Y) :- ( X > 1 -> Y = 1 ; Y = 0 ).", "if-then-else"),
        ("s --> [a].", "a DCG rule"),
        ("p(X, Y) :- Y #= X + 1.", "clpfd"),
        ("t(_, X)::rain(X).", "a probability for each value"),
        ("t(1.5)::rain.", "not a number from 0 to 1"),
        ("t(0.7)::rain; t(0.7)::sun.", "add up to more than 1"),
        ("logic_forward(Z, Y) :- member(Y, Z).", "member/2 is not defined"),
        ("p(X) :- q(X) r(X).", "syntax error"),
    ],
)
def test_what_problog_would_misread_is_refused_by_name(rules, text, name):
    with pytest.raises(KnowledgeError, match=rf"odd.pl:3: .*{name}"):
        rules(
            f"% a comment! with -> in it\nlogic_forward(_, 'a!').\n{text}",
            range(2),
            name="odd.pl",
            backend="problog",
        )


ALARM = r"""
0.3::storm. 0.2::thief(1). 0.4::thief(2).
0.6::alarm :- storm.
0.9::alarm :- thief(_).
0.5::dog(1); 0.3::dog(2) :- \+ storm.
quiet(dog(2)).
logic_forward([0], 0) :- storm.
logic_forward([N], N) :- thief(N).
logic_forward([_], 3) :- dog(_), \+ thief(1).
"""


@pytest.mark.parametrize(
    "evidence",
    [
        "evidence(alarm).",
        r"evidence(alarm, true). evidence(\+ thief(2)).",
        "evidence(dog(_), false). evidence(storm, none).",
        "evidence(Goal, false) :- quiet(Goal). evidence(alarm, false).",
    ],
)
def test_evidence_conditions_as_in_problog(rules, evidence):
    asked = "\nask(Z, Y) :- between(0, 2, Z), logic_forward([Z], Y). query(ask(_, _))."
    expected = {pair: p for pair, p in infer(ALARM + evidence + asked).items() if p > 0}
    for route in ("tabulate", "compile"):
        kb = rules(ALARM + evidence, range(3), backend="problog", route=route)
        answers = kb.solve([[0], [1], [2]], [None] * 3)
        found = {(z, y): p for z, row in enumerate(answers) for y, p in row.items()}
        assert found == pytest.approx(expected)
        assert_matches_engine(kb, 1)


def test_impossible_evidence_is_refused(rules):
    with pytest.raises(KnowledgeError, match="the evidence is impossible"):
        rules(ALARM + "evidence(storm). evidence(dog(1)).", range(3), backend="problog")


def test_learnable_probabilities_go_by_their_atoms(rules):
    text = """
        t(0.25)::wet(Day).
        0.2::sky(grey); t(_)::sky(blue); t(_)::sky(red).
        t(0.1)::wind(north); t(1/5)::wind(south).
        t(0.3)::late :- wet(1).
        t(0.4)::late :- sky(red).
        logic_forward([0], late) :- late.
        logic_forward([1], Way) :- wind(Way).
    """
    kb = rules(text, [0, 1], backend="problog")
    params = kb.params
    red = params.pop("sky(red)")
    assert red == pytest.approx(0.4, abs=0.03)
    expected = {"wet(Day)": 0.25, "sky(grey)": 0.2, "sky(blue)": 0.8 - red, "wind(north)": 0.1}
    expected |= {"wind(south)": 0.2, "late :- wet(1)": 0.3, "late :- sky(red)": 0.4}
    assert params == pytest.approx(expected)
    late = 1 - (1 - 0.25 * 0.3) * (1 - red * 0.4)
    assert kb.solve([[0]], [None]) == [pytest.approx({"late": late})]
    assert_matches_engine(kb, 1)


@pytest.mark.parametrize("route", ["tabulate", "compile"])
def test_probabilities_are_learned_with_the_net_and_saved(rules, tmp_path, route):
    text = r"""
        nn(reader, [X], D, [0, 1, 2]) :: digit(X, D).
        t(_)::lost(X).
        t(_)::tip(0); t(_)::tip(10); t(_)::tip(20).
        bill(X, Y) :- \+ lost(X), digit(X, D), tip(T), Y is D + T.
        bill(X, blank) :- lost(X).
    """
    rng = np.random.default_rng(0)
    Z, lost = rng.integers(3, size=(1000, 1)), rng.random(1000) < 0.15
    tips = rng.choice(3, 1000, p=[0.6, 0.3, 0.1])
    X, y = blobs(Z, 3), np.where(lost, "blank", (Z[:, 0] + 10 * tips).astype(object))
    fitted = quick(kb := rules(text, None, query="bill", route=route)).fit(X, y)
    shares = np.bincount(tips[~lost]) / np.sum(~lost)
    expected = {"lost(X)": lost.mean()} | {f"tip({10 * i})": p for i, p in enumerate(shares)}
    assert fitted.kb_.params == pytest.approx(expected, abs=0.02)
    assert kb.params["lost(X)"] > 0.4
    fitted.save(tmp_path / "model")
    loaded = ablkit.load(tmp_path / "model")
    assert loaded.kb_.params == fitted.kb_.params
    assert loaded.kb_.solve([[1]], [None])[0]["blank"] == pytest.approx(lost.mean(), abs=0.02)
    assert (loaded.predict_concepts(X) == Z).mean() > 0.98
