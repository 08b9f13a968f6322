"""One trace serves many contexts, and gives what the rules give in each."""

import collections
import itertools
import runpy

import numpy as np
import pytest

from ablkit import load_kb
from ablkit.exceptions import LimitError
from cpython_oracle import RAISES
from random_programs import program
from test_random_programs import ask_cpython

pytestmark = [
    pytest.mark.usefixtures("no_safety_net"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::SyntaxWarning"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]


def counting_traces(kb, monkeypatch):
    calls, trace = [], type(kb).trace
    monkeypatch.setattr(type(kb), "trace", lambda *args: calls.append(1) or trace(*args))
    return calls


def totals(kb, targets, contexts, scores):
    spaces = kb.observe(targets, len(scores), contexts).spaces()
    return np.exp(spaces.log_total(np.tile(scores, (len(targets), 1))))


def test_random_programs_whose_first_arguments_are_a_context(tmp_path, monkeypatch):
    monkeypatch.setattr("ablkit.solvers.compile._tracer._MANY_CONTEXTS", 2)
    paths = [tmp_path / f"seed{seed}.py" for seed in range(5000, 5120)]
    for seed, path in enumerate(paths, 5000):
        path.write_text(program(seed))
    calls, n_shared = counting_traces(load_kb(sum, [0]), monkeypatch), 0
    for path, answers in zip(paths, ask_cpython(paths), strict=True):
        if answers is None or RAISES in answers or "nan" in repr(answers):
            continue
        names = runpy.run_path(str(path))
        f, labels, length = names["f"], list(names["LABELS"]), names["LENGTH"] - 2
        if length < 1:
            continue
        contexts = [{"one": a, "two": [b]} for a, b in itertools.product(labels, repeat=2)]
        kb = load_kb(
            lambda z, c, f=f: f([c["one"], *c["two"], *z]), labels, route="compile", tolerance=0
        )
        size, scores = (
            len(labels) ** length,
            np.random.default_rng(0).normal(size=(length, len(labels))),
        )
        rows = list(itertools.product(range(len(labels)), repeat=length))
        weights = np.exp(scores[np.arange(length), rows].sum(axis=1))
        blocks = [answers[start : start + size] for start in range(0, len(answers), size)]
        targets = [block[i % size] for i, block in enumerate(blocks)]
        calls.clear()
        try:
            found = totals(kb, targets, contexts, scores)
        except LimitError:
            continue
        n_shared += len(calls) == 1
        members = [
            [x is not None if y is None else x == y for x in block]
            for block, y in zip(blocks, targets, strict=True)
        ]
        np.testing.assert_allclose(found, np.array(members) @ weights, err_msg=path.read_text())
    assert n_shared > 20


@pytest.mark.parametrize("backend", ["python", "prolog"])
def test_boards_are_traced_once(backend, monkeypatch):
    pytest.importorskip("sklearn")
    from ablkit import datasets

    boards = datasets.make_chess(
        np.zeros(6), np.arange(6), n_boards=200, n_pieces=3, random_state=0
    )
    kb = load_kb(datasets.any_attack, datasets.PIECES)
    if backend == "prolog":
        kb = load_kb(datasets.rule_file("chess"), datasets.PIECES, query="attack")
    calls, squares = counting_traces(kb, monkeypatch), boards.X.context
    rows = list(itertools.product(datasets.PIECES, repeat=3))
    counts = [collections.Counter(datasets.any_attack(z, own) for z in rows) for own in squares]
    found = totals(kb, boards.y, squares, np.zeros((3, 6)))
    np.testing.assert_allclose(found, [count[y] for count, y in zip(counts, boards.y, strict=True)])
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("rule", "context"),
    [
        (lambda z, c: sum(z[: len(c)]) + sum(c), lambda i: list(range(i))),
        (lambda z, c: sum(z) * c, lambda i: i / 8),
        (lambda z, c: sum(z) * c * 0.5, lambda i: i),
        (lambda z, c: sum(z[i % 3] for i in range(c)), lambda i: i),
        (lambda z, c: z[0] // c[0] + z[c[1]], lambda i: (2 * i - 41, i % 3)),
        (lambda z, c: sum(z) + (c is True) + (c == 1), lambda i: True if i == 0 else i),
        (lambda z, c: z[0] + len(c) + c.count("1"), str),
    ],
)
def test_contexts_of_any_kind_give_what_the_rules_give(rule, context):
    contexts, rows = (
        list(map(context, range(40))),
        list(map(list, itertools.product(range(3), repeat=3))),
    )
    targets = [rule(rows[i % 27], c) for i, c in enumerate(contexts)]
    expected = [sum(rule(z, c) == y for z in rows) for c, y in zip(contexts, targets, strict=True)]
    found = totals(load_kb(rule, range(3), route="compile"), targets, contexts, np.zeros((3, 3)))
    np.testing.assert_allclose(found, expected)


def test_rules_that_cannot_be_followed_are_not_traced_for_every_context(monkeypatch):
    kb = load_kb(lambda z, c: eval("+".join(map(str, z))) + c, range(3))
    calls, contexts = counting_traces(kb, monkeypatch), list(range(500))
    found = totals(kb, [c + 1 for c in contexts], contexts, np.zeros((4, 3)))
    np.testing.assert_allclose(found, 4)
    assert 0 < len(calls) < 40
