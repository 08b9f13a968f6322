import ast
import itertools
import pickle

import numpy as np
import pytest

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
    text = "0.7::on(I).\nc([], _, 0).\nc([_|T], I, N) :- J is I + 1, c(T, J, M), ( on(I), N is M + 1 ; \\+ on(I), N = M ).\nlogic_forward(Z, N) :- c(Z, 0, N)."
    with pytest.raises(KnowledgeError, match=r"Limits\.work"):
        rules(text, [0], backend="problog", limits=Limits(work=100_000)).deduce([0] * 30)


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
