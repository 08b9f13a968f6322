"""The example backend for answer-set programs."""

import runpy

import pytest

from ablkit.exceptions import KnowledgeError
from helpers import ROOT

ClingoKB = runpy.run_path(ROOT / "examples/ablkit-clingo/ablkit_clingo.py")["ClingoKB"]
SUM = (ROOT / "examples/ablkit-clingo/sum.lp").read_text()


def answers(text, *sequences):
    return ClingoKB({"a.lp": text}, range(10)).solve(sequences, [None] * len(sequences))


@pytest.mark.parametrize(
    "output", ["", "#show.", "#show label/2.", "#show target(99).", "#project label/2."]
)
def test_what_is_shown_changes_nothing(output):
    assert answers(f"{SUM} 1 {{ target(20); target(21) }} 1. {output}", [1, 2]) == [(3, 20, 21)]


def test_each_sequence_has_its_own_optimum():
    text = (
        "1 { target(0..9) } 1. :- target(Y), label(0, X), Y < X. #minimize { Y / 2 : target(Y) }."
    )
    assert answers(text, [2], [7], [4]) == [(2, 3), (7,), (4, 5)]


def test_arithmetic_keeps_its_meaning():
    text = "#const k = 1 + 1. target(X * k - 2 ** (0..1)) :- label(0, X + 1). target(-a). target(a + 1)."
    assert answers(text, [5]) == [(6, 7, "-a")]


@pytest.mark.parametrize(
    "text",
    [
        "target(X * 1000000000) :- label(0, X).",
        "target(Y) :- label(0, X), Y = X ** 40.",
        "target(S) :- S = #sum { 2000000000, P : label(P, _) }.",
    ],
)
def test_a_number_that_would_wrap_is_refused(text):
    with pytest.raises(KnowledgeError, match="32-bit"):
        answers(text, [9, 9])


def test_bad_input_is_refused_by_name():
    with pytest.raises(KnowledgeError, match="32-bit"):
        ClingoKB({"a.lp": SUM}, [2**31]).deduce([2**31])
    with pytest.raises(KnowledgeError, match=r"a\.lp:2"):
        answers("a.\nb c.", [1])
