"""Programs with a random choice at every position, against the forward algorithm."""

import numpy as np
import pytest

from ablkit.solvers.compile import _expansion
from ablkit.symbolic import _program
from brute import assert_fully_compiled, enumerate_spaces

RNG = np.random.default_rng(0)
MOVE, EMIT = RNG.dirichlet(np.ones(3), 3), RNG.dirichlet(np.ones(2), 3)
STEER = RNG.dirichlet(np.ones(3), (2, 3))


def choice(chances, head, body=""):
    return "; ".join(f"{float(p)!r}::{head.format(k)}" for k, p in enumerate(chances)) + body + "."


TABLES = "\n".join(
    [
        *(choice(MOVE[s], f"move(T, {s}, {{}})") for s in range(3)),
        *(choice(EMIT[s], f"emit(T, {s}, {{}})") for s in range(3)),
        *(choice(STEER[x, s], f"steer(T, {x}, {s}, {{}})") for x in range(2) for s in range(3)),
        *(choice(MOVE[s], "at(T, {})", f" :- T > 0, P is T - 1, at(P, {s})") for s in range(3)),
        "at(0, 0).",
    ]
)
HIDDEN = np.stack([MOVE * EMIT[:, x] for x in range(2)])

# Each is a program, and for each label the weight of going from one state to another.
CHAINS = {
    "forwards": (
        """
        run([], _, S, S).
        run([X|Xs], T, S, End) :- move(T, S, R), emit(T, R, X), U is T + 1, run(Xs, U, R, End).
        logic_forward(Z, End) :- run(Z, 0, 0, End).
        """,
        HIDDEN,
    ),
    "steered": (
        """
        run([], _, S, S).
        run([X|Xs], T, S, End) :- steer(T, X, S, R), U is T + 1, run(Xs, U, R, End).
        logic_forward(Z, End) :- run(Z, 0, 0, End).
        """,
        STEER,
    ),
    "from the tail": (
        """
        :- use_module(library(lists)).
        state([], _, 0).
        state([X|Xs], T, R) :- U is T + 1, state(Xs, U, S), move(T, S, R), emit(T, R, X).
        logic_forward(Z, End) :- reverse(Z, Back), state(Back, 0, End).
        """,
        HIDDEN,
    ),
    "by time": (
        """
        seen([], _).
        seen([X|Xs], T) :- at(T, S), emit(T, S, X), U is T + 1, seen(Xs, U).
        logic_forward(Z, End) :- seen(Z, 1), length(Z, N), at(N, End).
        """,
        HIDDEN,
    ),
}

COUNT = r"""
0.9::noticed(Place).
seen([], _, N, N).
seen([0|T], I, A, N) :- J is I + 1, seen(T, J, A, N).
seen([1|T], I, A, N) :- ( noticed(I), B is A + 1 ; \+ noticed(I), B = A ), J is I + 1, seen(T, J, B, N).
logic_forward(Bits, N) :- seen(Bits, 0, 0, N).
"""


@pytest.mark.parametrize("name", CHAINS)
def test_a_hidden_markov_model_compiles_to_a_few_nodes_a_position(rules, name):
    (text, steps), length = CHAINS[name], 30
    kb = rules(TABLES + text, [0, 1], backend="problog", route="compile")
    proba, forward = np.random.default_rng(1).dirichlet(np.ones(2), length), np.eye(3)[0]
    for row in proba:
        forward = forward @ np.tensordot(row, steps, 1)
    total = kb.space(2, length).log_likelihood(np.log(proba))
    assert total == pytest.approx(np.log(forward[2]), abs=1e-9)
    assert_fully_compiled(kb)
    assert int(kb.describe().split("diagram: ")[1].split()[0]) < 8 * length


def test_a_noisy_count_over_100_positions(rules):
    kb = rules(COUNT, [0, 1], backend="problog")
    ones = np.random.default_rng(2).random(100)

    def chance(ones):
        counts = np.ones(1)
        for p in ones:
            counts = np.convolve(counts, [1 - 0.9 * p, 0.9 * p])
        return counts[41]

    space, scores = kb.space(41, 100), np.log([1 - ones, ones]).T
    assert space.log_likelihood(scores) == pytest.approx(np.log(chance(ones)), abs=1e-9)
    posterior = [ones[i] * chance([1, *np.delete(ones, i)]) / chance(ones) for i in range(100)]
    np.testing.assert_allclose(space.marginals(scores)[:, 1], posterior, atol=1e-9, rtol=0)
    assert_fully_compiled(kb)
    (answers,) = kb.solve([[1] * 100], [None])
    assert answers[99] == pytest.approx(100 * 0.9**99 * 0.1, rel=1e-9)
    assert answers[0] == pytest.approx(0.1**100, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    "text",
    [
        TABLES + CHAINS["forwards"][0] + "evidence(emit(1, 2, 0)). evidence(move(2, 0, 1), false).",
        TABLES + CHAINS["by time"][0] + "evidence(at(2, 1)).",
        COUNT.replace("0.9", "t(0.9)"),
    ],
    ids=["forwards", "by time", "count"],
)
def test_the_sweep_agrees_with_splitting_on_each_choice(rules, monkeypatch, no_safety_net, text):
    kb, race = rules(text, [0, 1], backend="problog", route="compile"), _expansion._race
    monkeypatch.setattr(_expansion, "_race", lambda runs: race([r for r in runs if r.is_chain]))
    monkeypatch.setattr(_program, "_LONG_CHAIN", 1000)
    scores = np.random.default_rng(0).normal(size=(3, 2))
    for target, members in enumerate_spaces(kb, 3).items():
        total = sum(weight * np.exp(scores[range(3), z].sum()) for z, weight in members.items())
        assert kb.space(target, 3).log_likelihood(scores) == pytest.approx(np.log(total), abs=1e-9)
    (split,) = kb.solve([[1, 0, 1]], [None])
    monkeypatch.setattr(_program, "_LONG_CHAIN", 1)
    assert kb.solve([[1, 0, 1]], [None]) == [pytest.approx(split)]
