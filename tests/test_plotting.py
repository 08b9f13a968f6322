"""A drawn diagram spells the candidates, read back from the picture and compared with brute force."""

import itertools
from collections import defaultdict
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

from ablkit import AbductiveEstimator, load_kb, plotting
from ablkit.perception import ConceptMonitor, mlp

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def paths(ax, keep=lambda line: True):
    """Walk the drawn lines from left to right, and collect the texts on them."""
    spelled = defaultdict(list, {(0, 0): [()]})
    for line, text in sorted(
        zip(ax.lines, ax.texts, strict=True), key=lambda p: p[0].get_xdata()[0]
    ):
        start, end = map(tuple, line.get_xydata())
        names = text.get_text().split(", ") if keep(line) else []
        spelled[end] += [(*prefix, name) for prefix in spelled[start] for name in names]
    return sorted(spelled[max(spelled)])


def candidates(rule, labels, y, length):
    rows = itertools.product(labels, repeat=length)
    return sorted(tuple(map(str, z)) for z in rows if rule(list(z)) == y)


@pytest.mark.parametrize("route", ["tabulate", "compile", "factor", "infer", "search"])
def test_every_route_draws_the_candidates(route):
    def rule(z):
        return z[0] + z[1], z[2] + z[3]

    ax = plotting.plot_diagram(load_kb(rule, range(3), route=route), (2, 1), 4)
    assert paths(ax) == candidates(rule, range(3), (2, 1), 4)
    assert ax.get_title() == "Target (2, 1): 6 candidates" + " found" * (
        route in ("infer", "search")
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_random_table_gets_its_smallest_diagram(seed):
    table = np.random.default_rng(seed).integers(2, size=(2,) * 5)
    ax = plotting.plot_diagram(load_kb(lambda z: int(table[tuple(z)]), [0, 1]), 1, 5)
    assert paths(ax) == candidates(lambda z: table[tuple(z)], [0, 1], 1, 5)
    rests = [{tuple(rest) for rest in table.reshape(2**i, -1) if rest.any()} for i in range(6)]
    assert len(ax.collections[0].get_offsets()) == sum(map(len, rests))


@pytest.mark.parametrize("backend", ["prolog", "problog"])
def test_logic_rules_with_a_context(rules, backend):
    kb = rules("logic_forward([A, B], C, Y) :- Y is A + B + C.", range(4), backend=backend)
    assert paths(plotting.plot_diagram(kb, 7, 2, 2)) == [("2", "3"), ("3", "2")]


def test_a_sequence_counts_once_under_unknown_facts():
    kb = load_kb(lambda z, k: z[0] + k * z[1], range(3), unknown={"k": [1, 2]})
    ax = plotting.plot_diagram(kb, 2, 2)
    assert paths(ax) == [("0", "1"), ("0", "2"), ("1", "1"), ("2", "0")]
    assert ax.get_title() == "Target 2: 4 candidates"


def test_named_attributes():
    def count(scene):
        return sum(item["colour"] == "red" and item["big"] for item in scene)

    kb = load_kb(count, {"colour": ["red", "blue"], "big": [False, True]})
    proba = {"big": [[0.1, 0.9], [0.6, 0.4]], "colour": [[0.8, 0.2], [0.3, 0.7]]}
    ax = plotting.plot_diagram(kb, 1, 2, proba=proba)
    rows = itertools.product(["red", "blue"], ["False", "True"], repeat=2)
    assert paths(ax) == sorted(z for z in rows if [z[:2], z[2:]].count(("red", "True")) == 1)
    assert [tick.get_text() for tick in ax.get_xticklabels()][1:3] == ["0 big", "1 colour"]
    assert ("red", "True", "blue", "False") in paths(ax, lambda line: line.get_zorder() == 2)


def test_widths_follow_the_posterior():
    proba = [[0.2, 0.7, 0.1], [0.5, 0.2, 0.3]]
    ax = plotting.plot_diagram(load_kb(sum, range(3)), 2, 2, proba=proba)
    widths = np.array([line.get_linewidth() for line in ax.lines if line.get_xdata()[0] == 0])
    joint = np.array([0.2 * 0.3, 0.7 * 0.2, 0.1 * 0.5])
    assert np.corrcoef(widths, joint)[0, 1] == pytest.approx(1)
    assert paths(ax, lambda line: line.get_color() != ax.lines[0].get_color()) == [("1", "1")]


def test_a_large_space_is_cut_down_to_its_likeliest():
    proba = np.random.default_rng(0).dirichlet(np.ones(10), size=4)
    ax = plotting.plot_diagram(load_kb(sum, range(10)), 18, 4, proba=proba)
    drawn, every = paths(ax), candidates(sum, range(10), 18, 4)
    every.sort(key=lambda z: -proba[range(4), list(map(int, z))].prod())
    assert len(drawn) > 5 and drawn == sorted(every[: len(drawn)])
    assert ax.get_title() == f"Target 18: only {len(drawn)} of the candidates"


def test_a_narrow_diagram_with_too_many_paths_says_so():
    ax = plotting.plot_diagram(load_kb(any, [0, 1]), True, 20)
    assert ax.get_title() == f"Target True: only {len(paths(ax)):,} of the candidates"


@pytest.mark.parametrize(
    ("y", "length", "proba", "message"),
    [
        (3, 25, None, "1 to 24 positions"),
        (9, 2, None, "No labels entail 9"),
        (3, 2, np.full((1, 2, 4), 0.25), r"shape \(2, 4\)"),
        (3, 2, np.full((2, 4), -1.4), "from 0 to 1"),
    ],
)
def test_what_cannot_be_drawn_is_refused(four, y, length, proba, message):
    with pytest.raises(ValueError, match=message):
        plotting.plot_diagram(four, y, length, proba=proba)
    assert not plt.get_fignums()


def test_labels_are_text_and_not_tex():
    labels = ["$x^^$", "_b"]  # TeX would refuse the first, and a legend would hide the second.
    kb = load_kb("".join, labels)
    ax = plotting.plot_diagram(kb, "$x^^$_b", 2)
    assert paths(ax) == [tuple(labels)]

    X, Z = np.eye(2)[[0, 1] * 20, None], np.array(labels * 20)[:, None]
    net = mlp(2, callbacks=[ConceptMonitor(X[:, 0], [0, 1] * 20, every=1)])
    est = AbductiveEstimator(net, kb, max_epochs=10, random_state=0).fit(X, Z[:, 0])
    curves = plotting.plot_concept_curves(est)
    sizes = plotting.plot_space_size({label: {1: 2, 2: 40} for label in labels})
    for legend in (curves.get_legend(), sizes.get_legend()):
        assert [text.get_text() for text in legend.get_texts()] == labels
    for drawn in (ax, curves, sizes, plotting.plot_confusion(est, X, Z)):
        drawn.figure.canvas.draw()


@pytest.mark.parametrize(("x", "by", "style"), [("tau", "name", "-"), ("name", "tau", "None")])
def test_a_search_is_joined_by_lines_only_along_numbers(x, by, style):
    params = [{"tau": tau, "name": name} for tau in (2, 5) for name in "ab"]
    scores = {"mean_test_score": [0.1, 0.2, 0.3, 0.4], "std_test_score": [0.0] * 4}
    ax = plotting.plot_search(SimpleNamespace(cv_results_={"params": params, **scores}), x, by)
    first = ax.containers[0].lines[0]
    assert list(first.get_ydata()) == [0.1, 0.3 if x == "tau" else 0.2]
    assert first.get_linestyle() == style
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == (["a", "b"] if by == "name" else ["2", "5"])
