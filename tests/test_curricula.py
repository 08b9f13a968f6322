import itertools
import random

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ablkit import Examples, Rule, load_kb
from ablkit.datasets import DIGITS, PIECES, make_chess, rule_file
from ablkit.extension import registry
from ablkit.metrics import concept_accuracy
from ablkit.testing import check_curriculum
from ablkit_curricula import ByAttributes, Manual, partition
from ablkit_selectors import Posterior
from helpers import blobs, may_not_learn, quick, toy


def added(phases):
    return [
        phase.labels[len(before) :]
        for before, phase in zip([(), *(p.labels for p in phases)], phases, strict=False)
    ]


@pytest.mark.parametrize(
    "curriculum",
    [*(cls() for cls in registry().entries["curriculum"].values()), Manual([[3], [0, 2]])],
)
def test_conformance(curriculum):
    check_curriculum(curriculum)


@pytest.mark.parametrize("backend", ["prolog", "problog"])
def test_addition_as_in_the_paper(backend):
    phases = partition(
        load_kb(rule_file("addition"), DIGITS, query="addition", backend=backend), tau=2
    )
    assert [phase.labels for phase in phases] == [DIGITS[:n] for n in (2, 4, 6, 8, 10)]
    for phase in phases:
        assert [rule.head for rule in phase.rules] == [
            "addition/2",
            "number/3",
            "number/3",
            *["digit/2"] * len(phase.labels),
        ]


def test_chess_as_in_the_paper():
    phases = partition(load_kb(rule_file("chess"), PIECES, query="attack"))
    assert added(phases)[:4] == [("knight",), ("rook",), ("bishop",), ("queen",)]
    heads = [{rule.head.split("/")[0] for rule in phase.rules} for phase in phases]
    assert heads[0] == {"attack", "threat", "attacks", "lshape", "left", "fwd"}
    assert [b - a for a, b in itertools.pairwise(heads[:4])] == [
        {"line"},
        {"diag"},
        {"line_or_diag"},
    ]
    for labels in itertools.islice(itertools.permutations(PIECES), 0, 720, 97):
        order = partition(load_kb(rule_file("chess"), labels, query="attack"))[-1].labels
        assert order.index("queen") > max(order.index("rook"), order.index("bishop"))


def test_duplicates_merge_cycles_end_and_dependencies_order(rules):
    text = """
        logic_forward([X], Y) :- kind(X, Y).
        kind(X, 1) :- a(X), kind(b, _).
        kind(X, 2) :- b(X).
        kind(X, 3) :- ( c(X) ; d(X) ).
        kind(X, 4) :- e(X), ping(X).
        kind(X, 5) :- f(X), pong(X), extra.
        ping(X) :- f(X), pong(X).
        ping(_).
        pong(X) :- e(X), ping(X).
        extra.
    """
    order = added(partition(rules(text, "abcdfe")))
    assert order.index(("b",)) < order.index(("a",))
    assert ("c", "d") in order
    assert sorted(itertools.chain(*order)) == list("abcdef")


@pytest.mark.parametrize(
    ("tau", "sizes"), [(None, [1] * 10), (3, [3, 3, 3, 1]), (10, [10]), (99, [10])]
)
def test_no_structure_means_the_order_of_the_labels(rules, sum_kb, tau, sizes):
    for kb in (sum_kb, rules("logic_forward(Z, Y) :- sum_list(Z, Y).", range(10))):
        phases = partition(kb, tau)
        assert list(map(len, added(phases))) == sizes
        assert phases[-1].labels == tuple(range(10))
        assert "order of the labels" in phases[0].reason


def random_rules(seed):
    """Rules that use labels in heads, as tests, under negation, after cuts and as outputs."""
    rng = random.Random(seed)

    def clause(level):
        a, b, k, callee = (
            rng.choice("abcd"),
            rng.choice("abcd"),
            rng.randrange(3),
            f"p{rng.randrange(level or 1)}",
        )
        options = [
            f"({a}, {k})",
            f"(X, {k}) :- {a}(X)",
            f"(X, {k}) :- {a}(X), !",
            f"(X, {k}) :- \\+ {a}(X)",
            f"(X, {k}) :- !, {a}(X)",
        ]
        options += [
            f"(X, {k}) :- X == {a}, !, fail",
            f"(X, {k}) :- ( {a}(X) ; {b}(X) )",
            f"(_, {k})",
        ]
        if level:
            options += [
                f"(X, Y) :- {a}(X), {callee}({b}, Y)",
                f"(X, {k}) :- {a}(X), \\+ {callee}(X, {k})",
                f"(X, Y) :- {callee}(X, Y), !",
            ]
            options += [
                f"(X, {k}) :- {a}(X), {callee}(Other, {k}), Other \\== X",
                f"(X, {k}) :- {b}(X), \\+ {callee}({a}, _)",
            ]
        return f"p{level}{rng.choice(options)}."

    lines = [clause(level) for level in range(3) for _ in range(rng.randint(2, 4))]
    top = rng.choice(
        [
            "p2(A, P), p1(B, Q), Y is P + Q",
            "maplist(p2, [A, B], Y)",
            "p2(A, K), p1(B, _), p0(Y, K), nonvar(Y)",
        ]
    )
    return "\n".join([*lines, f"logic_forward([A, B], Y) :- {top}."])


@pytest.mark.parametrize("seed", range(24))
def test_each_phase_agrees_with_the_whole_on_its_own_labels(rules, seed):
    kb = rules(random_rules(seed), "abcd")
    phases = partition(kb, tau=[None, 2][seed % 2])
    for phase, following in itertools.pairwise(phases):
        assert set(phase.rules) <= set(following.rules)
        part = rules(
            ":- dynamic p0/2, p1/2, p2/2.\n" + "\n".join(rule.text for rule in phase.rules), "abcd"
        )
        sequences = list(map(list, itertools.product(phase.labels, repeat=2)))
        assert part.solve(sequences, [None] * len(sequences)) == kb.solve(
            sequences, [None] * len(sequences)
        )


def test_ten_thousand_rules_with_long_chains(four):
    class Wide(type(four)):
        query_head = ("top",)
        rules = (
            Rule("top", frozenset({"kind"})),
            *(
                Rule(
                    "kind", frozenset({f"h{2500 * label}"}), frozenset({label}), frozenset({label})
                )
                for label in range(4)
            ),
            *(Rule(f"h{i}", frozenset({f"h{i + 1}"})) for i in range(10_000)),
        )

    # Of clusters that share helpers the smaller goes first. What all share orders none.
    assert added(partition(Wide(sum, range(4)))) == [(2,), (1,), (0,), (3,)]


@pytest.mark.parametrize("model", [None, LogisticRegression()])
def test_phases_are_recorded_and_the_last_is_always_reached(four, model):
    X, y, _ = toy()
    fitted = quick(four, model, tau=1, max_epochs=5).fit(X, y)
    assert [phase["labels"] for phase in fitted.phases_] == [[0], [0, 1], [0, 1, 2], [0, 1, 2, 3]]
    steps = [phase["steps"] for phase in fitted.phases_]
    assert min(steps) > 0
    assert steps[-1] >= sum(steps[:-1])
    assert [phase["start"] for phase in fitted.phases_] == [0, *np.cumsum(steps[:-1])]
    assert sum(steps) == fitted.history_[-1]["step"]
    assert fitted.history_[-1]["phase"] == 3
    assert 0 < fitted.phases_[-1]["log10_size"] < np.log10(4)
    assert fitted.score(X, y) > 0.95


def test_the_papers_scheduler_passes_over_empty_phases(sum_kb):
    X, y, Z = toy(400, 8, 10)
    phases = (
        quick(sum_kb, tau=2, curriculum="cabl-paper", max_epochs=10).fit(X, y, concepts=Z).phases_
    )
    assert (phases[0]["examples"], phases[0]["steps"]) == (0, 0)
    assert phases[3]["steps"] > 0
    assert phases[3]["log10_size"] < phases[4]["log10_size"]


@may_not_learn
def test_the_papers_scheduler_never_trains_on_concept_labels(four):
    X, y, Z = toy()
    # Swapping labels within each phase leaves the choice of examples as it was.
    fits = [
        quick(four, tau=2, curriculum="cabl-paper").fit(X, y, concepts=labels)
        for labels in (Z, Z ^ 1)
    ]
    assert min(concept_accuracy(fit, X, Z) for fit in fits) > 0.95
    assert (
        fits[0].phases_[0]["steps"]
        < fits[1].phases_[0]["steps"]
        <= fits[1].history_[-1]["step"] / 2
    )


def test_the_length_and_attribute_curricula_limit_what_is_trained_on():
    seen = []

    class Spy(Posterior):
        def select(self, batch):
            active = batch.spaces.best(np.tile([0.0, 1.0], (len(batch.log_proba), 1)))
            seen.append(
                (
                    batch.observations.lengths.max(),
                    np.add.reduceat(active, batch.spaces.offsets[:-1]).max(),
                )
            )
            return super().select(batch)

    rows = [np.random.default_rng(i).integers(2, size=1 + i % 4) for i in range(200)]
    X, y, kb = (
        [blobs(row, 2, i) for i, row in enumerate(rows)],
        [row.sum() for row in rows],
        load_kb(sum, (0, 1)),
    )
    for column, curriculum in enumerate(("length", ByAttributes(3))):
        seen.clear()
        for bound, phase in enumerate(
            quick(kb, selector=Spy(), curriculum=curriculum, warm_up=0).fit(X, y).phases_, 1
        ):
            assert (
                max(row[column] for row in seen[phase["start"] : phase["start"] + phase["steps"]])
                == bound
            )


@pytest.mark.parametrize("tau", [None, 2])
def test_chess_is_learned_from_attacks(tau):
    classes = np.arange(600) % 6
    boards = make_chess(
        blobs(classes, 6), classes, n_boards=1500, n_pieces=2, size=4, random_state=0
    )
    assert isinstance(boards.X, Examples)
    fitted = quick(load_kb(rule_file("chess"), PIECES, query="attack"), tau=tau, max_epochs=8).fit(
        boards.X, boards.y
    )
    assert concept_accuracy(fitted, boards.X, boards.concepts) > 0.97


def test_tau_shrinks_the_space_where_the_targets_show_a_phases_examples(four):
    X, y, _ = toy()
    first, last = quick(four, tau=2).fit(X, y).phases_
    # Sums of 0 and 1 need only the first two labels, and a sum of 2 mostly needs more.
    assert first["examples"] == np.count_nonzero(y <= 1)
    assert first["log10_size"] <= np.log10(2) < last["log10_size"]
