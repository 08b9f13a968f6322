import itertools
import math
import pickle

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import ablkit
from ablkit import AbductiveEstimator, Examples
from ablkit.exceptions import KnowledgeError
from ablkit.perception import mlp
from brute import assert_fully_compiled
from helpers import blobs, may_not_learn, quick

NUMBERS = r"""
:- use_module(library(lists)).
:- use_module(library(apply)).
nn(reader, [Picture], D, [0, 1, 2]) :: shows(Picture, D).
value([], N, N).
value([P|Ps], Before, N) :- shows(P, D), After is 3 * Before + D, value(Ps, After, N).
gap(Left, Right, Gap) :- value(Left, 0, A), value(Right, 0, B), Gap is A - B.
pair(P, Q, Sum) :- shows(P, A), shows(Q, B), Sum is A + B.
packed(P, Q, R, N) :- value([P, Q, R], 0, N).
times(Ps, Q, N) :- value(Ps, 0, A), shows(Q, B), N is A * B.
alike(P, Q) :- shows(P, D), shows(Q, D).
shifted(Ps, By, N) :- value(Ps, By, N).
mapped(Ps, N) :- maplist(shows, Ps, Ds), sum_list(Ds, N).
found(Ps, N) :- findall(D, (member(P, Ps), shows(P, D)), Ds), sum_list(Ds, N).
larger(P, Q, P) :- shows(P, A), shows(Q, B), A >= B.
larger(P, Q, Q) :- shows(P, A), shows(Q, B), A < B.
top([P], P).
top([P, Q|Rest], Top) :- larger(P, Q, R), top([R|Rest], Top).
highest(Ps, D) :- top(Ps, P), shows(P, D).
"""

# The signs come first, and share a label with the digits, so no net's columns are in order.
SIGNED = """
nn(signs, [P], S, [minus, 1]) :: sign(P, S).
nn(digits, [P], D, [3, 2, 1]) :: digit(P, D).
total([P], D) :- digit(P, D).
total([P, Q|Rest], N) :- digit(P, D), sign(Q, minus), total(Rest, M), N is D - M.
total([P, Q|Rest], N) :- digit(P, D), sign(Q, 1), total(Rest, M), N is D + M.
last([P], Q, D) :- digit(P, D), sign(Q, 1).
last([P, R|Ps], Q, N) :- digit(P, D), last([R|Ps], Q, M), N is D + M.
"""

DICE = """
nn(left, [Photo], Pips, [1, 2, 3]) :: die(left, Photo, Pips).
nn(right, [Photo], Pips, [1, 2]) :: die(right, Photo, Pips).
score(Photo, N) :- die(left, Photo, A), die(right, Photo, B), N is 10 * A + B.
scores([], 0).
scores([Photo|Rest], N) :- score(Photo, A), scores(Rest, B), N is A + B.
"""


def base3(digits, start=0):
    return start * 3 ** len(digits) + int("".join(map(str, digits)), 3)


def signed(z):
    return z[0] if len(z) == 1 else z[0] + (-1 if z[1] == "minus" else 1) * signed(z[2:])


def assert_means(kb, length, rule, context=None):
    """Compare the engine and the spaces with a Python function."""
    rows = np.array(list(itertools.product(*kb.domains(length * kb.width))))
    sequences = kb.sequences(rows)
    targets = list(map(rule, sequences))
    assert list(map(list, kb.solve(sequences, [context] * len(rows)))) == [[y] for y in targets]
    scores = np.random.default_rng(0).normal(size=(length, len(kb.labels)))
    weights = np.exp(scores[np.arange(length).repeat(kb.width), rows].sum(axis=1))
    for y in set(targets):
        expected = math.log(weights[[target == y for target in targets]].sum())
        assert kb.space(y, length, context).log_likelihood(scores) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("query", "length", "rule"),
    [
        ("pair", 2, sum),
        ("gap", 4, lambda z: base3(z[:2]) - base3(z[2:])),
        ("gap([A], [B, C], Gap)", 3, lambda z: z[0] - base3(z[1:])),
        ("value([A, B], 2, N)", 2, lambda z: base3(z, 2)),
        ("packed", 3, base3),
        ("times", 3, lambda z: base3(z[:2]) * z[2]),
        ("alike", 2, lambda z: z[0] == z[1]),
        ("mapped", 3, sum),
        ("highest", 4, max),
        ("top", 3, lambda z: ("instance", z.index(max(z)))),
    ],
)
def test_queries_take_instances_and_lists_of_them(rules, no_safety_net, query, length, rule):
    kb = rules(NUMBERS, None, query=query, route="compile")
    assert kb.labels == [0, 1, 2]
    assert_means(kb, length, rule)
    assert_fully_compiled(kb)


def test_what_the_compiler_cannot_follow_is_left_to_the_engine(rules):
    assert_means(rules(NUMBERS, None, query="found"), 3, sum)


def test_a_context_comes_before_the_target(rules):
    assert_means(rules(NUMBERS, None, query="shifted"), 2, lambda z: base3(z, 5), context=5)


def test_long_numbers_compile_as_with_labels_in_the_query(rules):
    kb = pickle.loads(pickle.dumps(rules(NUMBERS, None, query="gap")))
    assert kb.space(0, 60).count() == 3**30
    assert_fully_compiled(kb)


def test_each_position_takes_the_labels_of_its_net(rules):
    kb = rules(SIGNED, None, query="total", route="compile")
    assert kb.nets == {"signs": ["minus", 1], "digits": [3, 2, 1]}
    assert kb.readers(5) == ["digits", "signs"] * 2 + ["digits"]
    assert_means(kb, 5, signed)


def test_neural_facts_compound_labels_and_bodies(rules):
    text = r"""
        nn(lamp, [P]) :: lit(P).
        nn(suit, [P], S, [card(red), "black", 0.5]) :: suit(P, S) :- playing.
        playing.
        f(P, Q, S) :- lit(P), suit(Q, S).
        f(P, _, dark) :- \+ lit(P).
    """
    kb = rules(text, None, query="f", route="compile")
    assert kb.nets == {"lamp": [False, True], "suit": [("card", "red"), "black", 0.5]}
    assert_means(kb, 2, lambda z: z[1] if z[0] else "dark")


def formulas(length, count):
    rng = np.random.default_rng(length)
    codes = np.where(np.arange(length) % 2, rng.integers(2, size=(count, length)), 0)
    codes[:, ::2] = 2 + rng.integers(3, size=(count, length // 2 + 1))
    Z = np.array(["minus", 1, 3, 2, 1], object)[codes].tolist()
    return blobs(codes, 5), list(map(signed, Z)), Z


@pytest.mark.parametrize("perception", [None, "by name", LogisticRegression()])
def test_several_nets_are_learned_saved_and_serve_longer_examples(rules, tmp_path, perception):
    if perception == "by name":
        perception = {"digits": mlp(3, module__width=16, lr=0.02), "signs": LogisticRegression()}
    kb = rules(SIGNED, None, query="total")
    (X, y, _), (single, digits, _) = formulas(3, 300), formulas(1, 60)
    fitted = AbductiveEstimator(perception, kb, max_epochs=6, random_state=0)
    fitted.fit([*X, *single], y + digits).save(tmp_path / "model")
    assert set(fitted.perception_) == {"digits", "signs"}
    X, y, Z = formulas(5, 20)
    for estimator in (fitted, ablkit.load(tmp_path / "model")):
        assert estimator.predict_concepts(X).tolist() == Z
        assert estimator.predict(X).tolist() == y
    outputs = fitted.perception_["digits"].predict_proba(np.eye(5, dtype=np.float32)[2:])
    assert outputs.argmax(axis=1).tolist() == [0, 1, 2]


def test_nets_that_read_one_instance_are_its_attributes(rules, tmp_path):
    kb = rules(DICE, None, query="scores", route="compile")
    assert kb.attributes == {"left": [1, 2, 3], "right": [1, 2]}
    assert_means(kb, 2, lambda z: sum(10 * die["left"] + die["right"] for die in z))
    left, right = np.random.default_rng(0).integers([3, 2], size=(300, 2)).T
    X, y = np.hstack([blobs(left, 3), blobs(right, 2)])[:, None], 10 * left + right + 11
    nets = {"left": mlp(3, module__width=16, lr=0.02), "right": mlp(2, module__width=16, lr=0.02)}
    quick(rules(DICE, None, query="score"), nets).fit(X, y).save(tmp_path / "model")
    assert ablkit.load(tmp_path / "model").score(X, y) > 0.97


@may_not_learn
def test_one_net_may_be_named_and_a_wrong_name_is_refused(rules):
    kb, Z = (
        rules(NUMBERS, None, query="shifted"),
        np.random.default_rng(0).integers(3, size=(99, 1)),
    )
    X, y = Examples(blobs(Z, 3), context=[1] * 99), 3 + Z[:, 0]
    assert quick(kb, {"reader": LogisticRegression()}).fit(X, y).score(X, y) > 0.95
    with pytest.raises(ValueError, match=r"nets \['reader'\] .* names \['raeder'\]"):
        quick(kb, {"raeder": LogisticRegression()}).fit(X, y)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nn(n, [A, B], Y, [0, 1]) :: p(A, B, Y).", "reads 2 inputs at once"),
        ("nn(n, [A], E) :: p(A, E).", "gives an embedding"),
        ("nn(n, [A], Y, Ys) :: p(A, Y) :- Ys = [0, 1].", "written out as a list"),
        ("nn(n, [A], Y, [0, 0]) :: p(A, Y).", "a label more than once"),
        ("nn(n, [A], Y, [0, 1]) :: p(A, Time, Y).", "neither its input nor its output"),
        ("nn(n, [a], Y, [0, 1]) :: p(Y).", "is not a variable"),
        ("nn(n) :: p.", r"expected nn\(name"),
        ("nn(m, [A], Y, [1, 0]) :: p(A, Y).", "other labels than at nets.pl:1"),
    ],
)
def test_declarations_that_do_not_fit_are_refused_by_name(rules, text, cause):
    with pytest.raises(KnowledgeError, match=rf"nets.pl:2: .*{cause}"):
        rules(f"nn(m, [A], Y, [0, 1]) :: q(A, Y).\n{text}", None, name="nets.pl", query="q")


def test_queries_that_do_not_fit_are_refused_by_name(rules):
    with pytest.raises(KnowledgeError, match=r"cannot take 3 instance.*write it out"):
        rules(NUMBERS, None, query="gap").space(0, 3)
    with pytest.raises(KnowledgeError, match=r"does not define piar\. Did you mean pair/3"):
        rules(NUMBERS, None, query="piar")
    with pytest.raises(ValueError, match=r"declares the labels \[0, 1, 2\]"):
        rules(NUMBERS, [2, 1, 0], query="pair")
    with pytest.raises(TypeError, match="needs labels="):
        rules("% nn(a, [X]) :: p(X).\nlogic_forward(_, nn(1)).", None)
    chained = NUMBERS + "twice(P, N) :- shows(P, D), shows(D, N)."
    with pytest.raises(KnowledgeError, match=r":4: the net reader is given a term that is no inst"):
        rules(chained, None, query="twice").space(0, 1)
    again = (
        NUMBERS + "nn(reader, [P], D, [0, 1, 2]) :: too(P, D). f(P, D) :- shows(P, D), too(P, D)."
    )
    with pytest.raises(KnowledgeError, match="would draw its label twice"):
        rules(again, None, query="f").space(0, 1)
    kb = rules(SIGNED, None, query="last")
    assert kb.readers(3) == ["digits", "digits", "signs"]
    with pytest.raises(KnowledgeError, match="cannot depend on the length"):
        kb.readers(2)


SAVED = (
    "% Café\nnn(net, [X], Y, [a, 'thé']) :: d(X, Y).\nlogic_forward(X, Y) :-\n    d(X, Y). % end\n"
)


@pytest.mark.parametrize(
    "data",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.replace("\n", "\r\n"),
        SAVED.replace("\n", "\r"),
        SAVED.rstrip(),
        "#!/usr/bin/env problog\n" + SAVED,
    ],
)
def test_files_as_people_save_them(rules, data):
    assert rules(data, None).deduce(["thé"]) == "thé"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (SAVED.encode("utf-16"), "1: the file is not UTF-8"),
        (SAVED.replace("é", "e").encode("utf-16-le"), "1: the file is not UTF-8"),
        (SAVED.replace("    ", "\xa0"), r"4: syntax error: Unexpected character '\\xa0'"),
    ],
)
def test_files_that_cannot_be_read_name_the_cause(rules, data, cause):
    with pytest.raises(KnowledgeError, match=cause):
        rules(data, None)
