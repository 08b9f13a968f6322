"""Unknown facts with too many joint values to list."""

import itertools
import math

import numpy as np
import pytest

from ablkit import Examples, Gaussian, Limits, load, load_kb
from ablkit.exceptions import KnowledgeError, LimitError
from helpers import blobs, may_not_learn, quick

PROLOG = """
logic_forward([First|Rest], Y) :- chain(Rest, First, Y).
chain([], R, R).
chain([_|_], -1, -1).
chain([Next|Rest], R, Y) :- compose(R, Next, S), chain(Rest, S, Y).
"""


def by_pair(z, table):
    relation = z[0]
    for step in z[1:]:
        if relation == -1:
            break
        relation = table[relation, step]
    return relation


def by_row(z, table):
    relation = z[0]
    for step in z[1:]:
        if relation >= 0:
            relation = table[relation][step]
    return relation


def by_get(z, table):
    relation = z[0]
    for step in z[1:]:
        relation = table.get((relation, step), -1)
    return relation


WAYS = {
    "pair": (by_pair, "python", "table[{}, {}]"),
    "row": (by_row, "python", "table[{}][{}]"),
    "get": (by_get, "python", "table[{}, {}]"),
    "prolog": ({"chain.pl": PROLOG}, "prolog", "compose({}, {})"),
    "problog": ({"chain.plp": PROLOG}, "problog", "compose({}, {})"),
}


def relations(way, size=3, **options):
    source, backend, name = WAYS[way]
    pairs = itertools.product(range(size), repeat=2)
    unknown = {name.format(*pair): [*range(size), -1] for pair in pairs}
    return load_kb(source, range(size), backend=backend, unknown=unknown, **options)


@pytest.mark.parametrize(("route", "length"), [("tabulate", 3), ("compile", 3), ("compile", 7)])
@pytest.mark.parametrize("way", WAYS)
def test_a_table_weighs_as_a_markov_chain(way, route, length):
    rng, kb = np.random.default_rng(0), relations(way, route=route)
    table, proba = rng.dirichlet(np.ones(4), size=(3, 3)), rng.dirichlet(np.ones(3), size=length)
    kb = kb.reweighed(dict(zip(kb.unknown, table.reshape(9, 4), strict=True)))
    state = np.append(proba[0], 0.0)
    for step in proba[1:]:
        state = np.einsum("a,b,abc->c", state[:3], step, table) + [0, 0, 0, state[3]]  # noqa: RUF005
    found = kb.observe([0, 1, 2, -1], length).probabilities(np.log(proba)[None])
    assert found[0] == pytest.approx(state, abs=1e-9)


def twice(z, a, b, c):
    return a * z[0] + b * z[1] + (a if z[0] else c)


@pytest.mark.parametrize("noise", [None, Gaussian(1.0)])
@pytest.mark.parametrize("route", ["tabulate", "compile"])
def test_a_plain_fact_is_drawn_once_for_an_example(route, noise):
    rng, unknown = np.random.default_rng(0), dict.fromkeys("abc", range(3))
    beliefs = dict(zip("abc", rng.dirichlet(np.ones(3), size=3), strict=True))
    options = {"limits": Limits(worlds=26), "route": route, "noise": noise}
    kb = load_kb(twice, range(3), unknown=unknown, **options).reweighed(beliefs)
    scores, total, posterior = rng.normal(size=(2, 3)), 0.0, np.zeros((3, 3))
    for *z, a, b, c in itertools.product(range(3), repeat=5):
        error = twice(z, a, b, c) - 4
        weight = math.exp(-(error**2) / 2) if noise else error == 0
        weight *= beliefs["a"][a] * beliefs["b"][b] * beliefs["c"][c]
        total += (weight := weight * math.exp(scores[[0, 1], z].sum()))
        posterior[[0, 1, 2], [a, b, c]] += weight
    assert kb.space(4, 2).log_likelihood(scores) == pytest.approx(math.log(total))
    for (name, counts), expected in zip(
        kb.observe([4], 2).counts(scores).items(), posterior, strict=True
    ):
        unused = (1 - counts.sum()) * beliefs[name]
        assert counts + unused == pytest.approx(expected / total)


@pytest.mark.parametrize("worlds", [1, 2])
@pytest.mark.parametrize("route", ["tabulate", "compile"])
def test_facts_go_with_learned_probabilities(route, worlds):
    rules = {"a.plp": "t(0.5)::on.\nlogic_forward([A], Y) :- on, k(K), Y is K * A."}
    options = {"unknown": {"k": [1, 2]}, "limits": Limits(worlds=worlds), "route": route}
    kb = load_kb(rules, range(3), backend="problog", **options)
    kb = kb.reweighed(dict.fromkeys(kb.distributions, (3, 1)))
    # Either k explains the target by one label. Listed worlds add up, and drawn ones are averaged.
    assert kb.space(2, 1).log_likelihood(np.zeros((1, 3))) == pytest.approx(math.log(0.75 * worlds))


@pytest.mark.parametrize("words", [[(), (0,), (1, 0)], [[], [0], [1, 0]]])
def test_drawn_facts_may_be_lists(words):
    rules = {"a.pl": "logic_forward([A, B], Y) :- word(A, U), word(B, V), append(U, V, Y)."}
    unknown = {"word(0)": words, "word(1)": words}
    kb = load_kb(rules, range(2), backend="prolog", unknown=unknown, limits=Limits(worlds=2))
    assert kb.space((0, 1, 0), 2).log_likelihood(np.zeros((2, 2))) == pytest.approx(math.log(2 / 9))


def chains(size, count, seed=0):
    rng = np.random.default_rng(seed)
    table = rng.integers(-1, size, size=(size, size))
    Z = [rng.integers(size, size=2 + i % 2) for i in range(count)]
    X = Examples([blobs(z, size, seed=i) for i, z in enumerate(Z)])
    labelled = blobs(range(size), size), range(size)
    return table, (X, [int(by_pair(z, table)) for z in Z], None, labelled)


@pytest.mark.parametrize(("way", "size"), [("pair", 9), ("prolog", 3), ("problog", 3)])
def test_a_table_is_learned_with_the_labels_and_holds_on_long_chains(way, size, tmp_path):
    table, arguments = chains(size, 25 * size**2)
    est = quick(relations(way, size)).fit(*arguments)
    assert list(est.facts_.values()) == table.ravel().tolist()
    assert f"{next(iter(est.facts_))} = {table[0, 0]} (probability " in est.kb_.describe()
    est.save(tmp_path / "model")
    loaded = load(tmp_path / "model", trusted=[by_pair])
    assert loaded.kb_.distributions == est.kb_.distributions
    Z = np.random.default_rng(1).integers(size, size=(50, 10))
    assert loaded.predict(blobs(Z, size, noise=0.05)).tolist() == [by_pair(z, table) for z in Z]


def test_partial_fit_goes_on_from_the_table_so_far():
    table, (X, y, _, labelled) = chains(3, 300)
    est = quick(relations("pair")).fit(X, y, labelled=labelled).partial_fit(X[:2], y[:2])
    assert list(est.facts_.values()) == table.ravel().tolist()


@may_not_learn
def test_a_checkpoint_keeps_the_distributions(tmp_path, monkeypatch):
    from ablkit.estimator._checkpoint import Checkpoint

    def interrupt(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    arguments, write = chains(3, 100)[1], Checkpoint.write
    whole, resumed = (quick(relations("pair"), checkpoint=tmp_path / name) for name in "ab")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "write", interrupt)
        resumed.fit(*arguments)
    ends = [est.fit(*arguments).kb_.distributions.values() for est in (whole, resumed)]
    for own, other in zip(*ends, strict=True):
        assert own.probabilities == pytest.approx(other.probabilities, abs=1e-6)


def test_a_small_table_is_listed_as_ever():
    kb = relations("row", 2)
    assert len(kb.worlds) == 81
    assert not kb.open_distributions
    assert kb.assume(kb.worlds[0] | {"table[0][1]": 1}).deduce([0, 1]) == 1
    assert kb.space(1, 2).count() == 4 * 27


def test_what_cannot_be_drawn_is_refused():
    def opaque(z, table):
        return eval("table[z[0]]")

    unknown = {f"table[{i}]": range(10) for i in range(4)}
    with pytest.raises(LimitError, match=r"Limits.worlds.*test_drawn_facts.py:\d+"):
        load_kb(opaque, range(4), unknown=unknown).space(1, 2)
    with pytest.raises(KnowledgeError, match="unknown facts"):
        relations("pair").deduce([0, 1])
    with pytest.raises(ValueError, match="groups needs"):
        quick(relations("pair")).fit(Examples(np.zeros((2, 2, 3)), groups=[0, 1]), [0, 1])
    with pytest.raises(ValueError, match="Python literals"):
        load_kb(by_pair, "ab", unknown={"table[a, b]": "ab"})
    with pytest.raises(ValueError, match="same entry"):
        load_kb(by_pair, "ab", unknown={"table[0, 1]": "ab", "table[0,1]": "ab"})
    with pytest.raises(ValueError, match="no possible values"):
        load_kb(twice, range(3), unknown={"a": []})
