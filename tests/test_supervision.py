"""Partial labels, wrong targets, costs, learnable rules and unknown facts."""

import json
import operator

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from ablkit import Examples, Gaussian, Laplace, datasets, load_kb
from ablkit.exceptions import KnowledgeError
from ablkit.metrics import concept_accuracy
from helpers import blobs, may_not_learn, quick, toy

X, y, Z = toy(500)


@pytest.mark.parametrize("model", [None, LogisticRegression(alpha=0.01)])
def test_one_label_for_each_concept_settles_what_the_rules_cannot(model):
    kb, agree = load_kb(lambda z: z[0] == z[1], range(4)), Z[:, 0] == Z[:, 1]
    known = np.full(Z.shape, np.nan)
    for label in range(4):
        known[np.argmax(Z[:, 0] == label), 0] = label
    for extra in ({"concepts": known}, {"labelled": (blobs(range(4), 4), range(4))}):
        assert concept_accuracy(quick(kb, model, max_epochs=10).fit(X, agree, **extra), X, Z) > 0.97


def test_a_target_that_says_nothing_does_not_add_to_a_classifiers_doubt():
    kb, known = load_kb(lambda z: True, range(4)), np.where(np.arange(500)[:, None] < 100, Z, None)

    def sureness(rows):
        fitted = quick(kb, LogisticRegression(alpha=20)).fit(
            X[rows], [True] * len(rows), known[rows]
        )
        return fitted.predict_concept_proba(X).max(axis=2).mean()

    assert sureness(np.arange(500)) == pytest.approx(sureness(np.arange(100)))


def test_examples_without_a_target(four):
    targets = [target if i % 3 == 0 else None for i, target in enumerate(y)]
    assert quick(four).fit(X, targets).score(X, targets) > 0.97
    assert concept_accuracy(quick(four).fit(X, [None] * len(X), concepts=Z), X, Z) > 0.97
    assert load_kb(lambda z: sum(z) or None, range(4)).space(None, 2).count() == 15


@pytest.mark.parametrize(
    "options", [{"tolerance": 0.9}, {"noise": Gaussian(0.5)}, {"noise": Laplace(0.5)}]
)
def test_numeric_targets_with_noise(options):
    blurred = y + np.random.default_rng(0).uniform(-0.9, 0.9, len(y))
    assert concept_accuracy(quick(load_kb(sum, range(4), **options)).fit(X, blurred), X, Z) > 0.97


@may_not_learn
def test_targets_that_are_sometimes_wrong(four):
    wrong = np.where(np.arange(len(y)) % 10 < 7, y, y[::-1])
    sure = [
        quick(four, target_noise=noise, max_epochs=10).fit(X, wrong).predict_concept_proba(X)
        for noise in (0, 0.3)
    ]
    plain, robust = (np.take_along_axis(proba, Z[..., None], axis=2).mean() for proba in sure)
    assert robust > max(0.9, plain + 0.05)


def test_a_cost_to_minimise():
    kb = load_kb(lambda z, hint: 3 * abs(sum(z) - hint), range(4), cost=True)
    assert kb.space(None, 2, context=0).marginals(np.zeros((2, 4)))[0, 1] == pytest.approx(
        np.exp(-3) / np.exp(-3 * np.arange(4)).sum()
    )
    examples = Examples(X, context=y)
    fitted = quick(kb).fit(examples, [None] * len(X))
    assert concept_accuracy(fitted, examples, Z) > 0.97
    assert fitted.score(examples, [None] * len(X)) > 0.95


def test_learnable_parameters_are_refitted_and_used():
    def price(z, fee, rates):
        return fee + rates[0] * z[0] + rates[1] * z[1]

    kb = load_kb(price, range(4), noise=Gaussian(1.0), params={"fee": 0.0, "rates": [1.0, 1.0]})
    targets, known = 5 + Z @ [2.0, 7.0], np.where(np.arange(500)[:, None] < 15, Z, None)
    fitted = quick(kb).fit(X, targets, concepts=known)
    assert [fitted.kb_.params["fee"], *fitted.kb_.params["rates"]] == pytest.approx(
        [5, 2, 7], abs=0.1
    )
    assert np.abs(fitted.predict(X) - targets).mean() < 0.1
    assert kb.params["fee"] == 0
    with pytest.raises(ValueError, match="noise="):
        load_kb(price, range(4), params={"fee": 0.0, "rates": [1.0, 1.0]})


def weighted(z, factor):
    return z[0] + factor * z[1]


@pytest.fixture(params=["python", "prolog", "problog", "search"])
def unknown_factor(request, rules):
    if request.param in ("python", "search"):
        return load_kb(
            weighted,
            range(4),
            unknown={"factor": [1, 2, 5]},
            route=request.param.replace("python", "auto"),
        )
    return rules(
        "logic_forward([A, B], Y) :- factor(K), Y is A + K * B.",
        range(4),
        unknown={"factor": [1, 2, 5]},
        backend=request.param,
    )


def test_unknown_facts_are_marginalised_exactly(unknown_factor):
    scores = np.random.default_rng(0).normal(size=(2, 4))
    totals = [
        load_kb(lambda z, k=k: weighted(z, k), range(4)).space(5, 2).log_likelihood(scores)
        for k in (1, 2, 5)
    ]
    if unknown_factor.route != "search":
        assert unknown_factor.observe([5], 2).evidence(scores)[0] == pytest.approx(totals)
    assert unknown_factor.space(5, 2).log_likelihood(scores) == pytest.approx(
        np.logaddexp.reduce(totals)
    )
    with pytest.raises(KnowledgeError, match="unknown facts"):
        unknown_factor.deduce([1, 1])


def test_a_fact_of_the_whole_data_set_is_induced_and_used(unknown_factor):
    fitted = quick(unknown_factor, max_epochs=3).fit(X[:200], Z[:200] @ [1, 5])
    assert fitted.facts_ == {"factor": 5}
    assert fitted.score(X, Z @ [1, 5]) > 0.97


@pytest.mark.parametrize("selector", ["posterior", "confidence", "psp"])
def test_each_group_has_its_own_facts(selector):
    groups = np.arange(500) // 10
    factors = np.array([1, 2, 5])[groups % 3]
    examples, targets = Examples(X, groups=[f"g{g}" for g in groups]), Z[:, 0] + factors * Z[:, 1]
    fitted = quick(
        load_kb(weighted, range(4), unknown={"factor": [1, 2, 5]}), selector=selector
    ).fit(examples, targets)
    assert [fitted.group_facts_[f"g{g}"]["factor"] for g in groups] == factors.tolist()
    assert fitted.score(examples[::7], targets[::7]) > 0.97
    assert (fitted.abduce(examples[::7], targets[::7]) == Z[::7]).mean() > 0.97


@pytest.fixture(scope="module")
def equations():
    return datasets.equation_kb()


@pytest.mark.parametrize(
    ("operation", "one_and_one"), [(operator.add, {(1, 0)}), (operator.xor, {(0,), (0, 0)})]
)
def test_equations_teach_their_symbols_and_their_operator(equations, operation, one_and_one):
    classes = np.arange(400) % 4
    train, test = (
        datasets.make_equations(
            blobs(classes, 4),
            classes,
            n_examples=400,
            lengths=range(5, 9),
            operation=operation,
            false_share=share,
            random_state=0,
        )
        for share in (0, 0.5)
    )
    fitted = quick(equations, n_init=4).fit(train.X, train.y)
    assert fitted.facts_["operator(1, 1)"] in one_and_one
    assert fitted.score(test.X, test.y) > 0.97
    if operation is operator.add:
        assert datasets.equation_kb(complete=True).deduce_all(test.concepts) == test.y.tolist()


def test_formulas():
    classes, rng = np.arange(700) % 14, np.random.default_rng(0)
    texts = [
        "".join(rng.choice(list("+-*/" if i % 2 else "123456789")) for i in range(1 + 2 * (n % 3)))
        for n in range(900)
    ]
    split = datasets.make_formulas(
        blobs(classes, 14, noise=0.1), classes, [*texts, *["0"] * 30], random_state=0
    )
    assert split.y[:900].tolist() == pytest.approx(list(map(eval, texts)))
    assert (
        quick(load_kb(datasets.evaluate_formula, datasets.FORMULA_SYMBOLS))
        .fit(split.X, split.y)
        .score(split.X, split.y)
        > 0.97
    )


def test_the_sentencing_rules():
    kb = datasets.sentencing_kb().variant(params={"w": [0.5] * 9, "a": 0.001, "b": 2.0})
    assert kb.space(None, 9, 1000.0).count() == 2**9 * 27 // 64
    (answers,) = kb.solve([[0, 0, 0, 1, 1, 0, 0, 0, 0]], [1000.0])
    assert answers == {6.0: pytest.approx(0.0111)}


HEADER = (
    "filename,ah,sum,"
    + ",".join(f"{name}_bool" for name in datasets.FACTORS)
    + ",year_num,probation,money_num"
)


def write_cases(folder, rows):
    (folder / "10.csv").write_text(
        "\r\n".join([HEADER, *rows, ""]), encoding="utf-8-sig", newline=""
    )
    cases = [
        [
            {"ah": ah, "sentence": "甲。", "label": [], "file": "private"},
            {"ah": ah, "sentence": ah, "label": ["x", "again"]},
        ]
        for ah in ("案2", "案1")
    ]
    (folder / "10.json").write_text(
        "\n".join(json.dumps(case, ensure_ascii=False) for case in cases), encoding="utf-8"
    )


@pytest.mark.parametrize("separator", [b",", b";", b"\t"])
def test_the_sentencing_loader(tmp_path, separator):
    write_cases(
        tmp_path,
        [
            "private,案1,1500.5,1,0,0,0,0,0,0,0,1,6,0,1000",
            "private,案2,900,0,1,0,0,0,0,0,0,0,4.5,0,0",
            ",,,",
        ],
    )
    (path := tmp_path / "10.csv").write_bytes(path.read_bytes().replace(b",", separator))
    split = datasets.load_sentencing(tmp_path, "test")
    assert (split.X.instances, split.X.context, split.y.tolist()) == (
        ["甲。\n案1", "甲。\n案2"],
        [1500.5, 900],
        [6, 4.5],
    )
    assert split.concepts.tolist() == [[1, 0, 0, 0, 0, 0, 0, 0, 1], [0, 1, 0, 0, 0, 0, 0, 0, 0]]
    _, (sentences, stated) = datasets.load_labelled_sentences(tmp_path, "test")
    assert (sentences, np.argwhere(stated).tolist()) == (["甲。", "案2"], [[1, 3]])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('p,案1,"1,500",1,0,0,0,0,0,0,0,1,6,0,0', "10.csv:2: sum is '1,500'"),
        ("p,案1,1,500,1,0,0,0,0,0,0,0,1,6,0,0", "10.csv:2: the row does not have 15 values"),
        ("p,案1,1500,2,0,0,0,0,0,0,0,1,6,0,0", "no_damage_bool is '2'"),
        ("p,案3,1500,1,0,0,0,0,0,0,0,1,6,0,0", "no text for this case"),
    ],
)
def test_the_sentencing_loader_names_bad_rows(tmp_path, line, message):
    write_cases(tmp_path, [line])
    with pytest.raises(ValueError, match=message):
        datasets.load_sentencing(tmp_path, "test")


def test_images_come_from_a_folder_or_from_openml(tmp_path, monkeypatch):
    np.savez(tmp_path / "own.npz", x_train=[[1]], y_train=[2], x_test=[[3]], y_test=[4])
    assert datasets.fetch_images("own", tmp_path).y_test.tolist() == [4]
    with pytest.raises(ValueError, match="pass the folder"):
        datasets.fetch_images("own")
    monkeypatch.setattr(
        "sklearn.datasets.fetch_openml",
        lambda **_: (np.ones((60_002, 784), np.uint8), np.array(["7"] * 60_002, object)),
    )
    images = datasets.fetch_images("mnist")
    assert (images.x_test.shape, images.y_test.tolist()) == ((2, 28, 28), [7, 7])
