import itertools

import numpy as np
import pytest

import ablkit
from ablkit import Limits, load_kb
from ablkit.exceptions import KnowledgeError

CLEAN = "c a hierarchy\np cnf 4 3\n-2 1 0\n-3 1 0\n-1 2 3 0\n"


@pytest.fixture
def cnf(rules):
    return lambda text, labels=None, **options: rules(text, labels, "rules.cnf", **options)


def spelled(n, clauses):
    lines = [" ".join(map(str, [*clause, 0])) for clause in clauses]
    return "\n".join([f"p cnf {n} {len(clauses)}", *lines])


def holds(clauses, z):
    return all(
        any(z[abs(literal) - 1] == (literal > 0) for literal in clause) for clause in clauses
    )


@pytest.mark.parametrize("route", ["compile", "tabulate", "factor"])
def test_spaces_equal_brute_force(cnf, route):
    rng = np.random.default_rng(0)
    for _ in range(30):
        n = int(rng.integers(1, 8))
        literals = [sign * i for i in range(1, n + 1) for sign in (1, -1)]
        clauses = [
            rng.choice(literals, rng.integers(1, 4)).tolist() for _ in range(rng.integers(7))
        ]
        kb, scores = cnf(spelled(n, clauses), route=route), rng.normal(size=(n, 2))
        everything = list(map(list, itertools.product([False, True], repeat=n)))
        assert kb.deduce_all(everything) == [holds(clauses, z) for z in everything]
        for target in (True, False):
            members = [z for z in everything if holds(clauses, z) == target]
            best = max(
                members, key=lambda z: scores[range(n), np.array(z, int)].sum(), default=None
            )
            space = kb.space(target, n)
            assert space.best(scores) == best
            assert not space.exact or space.count() == len(members)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        CLEAN + "%\n0\n\n",
        CLEAN.removesuffix(" 0\n"),
        "p  cnf\t4  3 \n\n -2 1 0 -3\nc in between\n 1 0 c a dog is an animal\n-1\t2 3\n0",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_formula(cnf, text):
    kb = cnf(text)
    assert (kb.n_variables, kb.clauses) == (4, [[-2, 1], [-3, 1], [-1, 2, 3]])
    assert kb.digest() == cnf(CLEAN).digest() != cnf(CLEAN.replace("-3", "3")).digest()


def test_without_a_header_the_highest_variable_counts(cnf):
    assert cnf("1 -3 0\n").n_variables == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither"),
        ("1 2\n-1 3\n", "does not end with 0"),
        (CLEAN.replace("4 3", "4 5"), "announces 5 clauses, but there are 3"),
        (CLEAN.replace(" 0\n", "\n"), "there are 1. Each must end with 0"),
        (CLEAN.replace("4 3", "2 3"), "announces 2 variables, but a clause has variable 3"),
        (CLEAN.replace("cnf", "wcnf"), r"rules.cnf:2: .* not a header"),
        (CLEAN + CLEAN, r"rules.cnf:7: .* not a header"),
        (CLEAN.replace("-3 1", "-3,1"), r"rules.cnf:4: '-3,1' is not a literal"),
        (CLEAN + "0\n", "rules.cnf:6: this 0 ends an empty clause"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named(cnf, text, message):
    with pytest.raises(KnowledgeError, match=message):
        cnf(text)


def test_the_labels_and_the_length_must_fit(cnf):
    assert cnf(CLEAN, [1, 0]).space(True, 4).best(np.log([[0.2, 0.8]] * 4)) == [0] * 4
    with pytest.raises(ValueError, match="False and True"):
        cnf(CLEAN, ["no", "yes"])
    for length in (3, 30):
        with pytest.raises(KnowledgeError, match="pass n_concepts=4"):
            cnf(CLEAN).space(True, length)


def test_hundreds_of_clauses_compile_however_the_variables_are_numbered(cnf):
    parents = {child: (child - 2) // 3 + 1 for child in range(2, 122)}
    clauses = [[-child, parent] for child, parent in parents.items()]
    clauses += [[-a, -b] for a, b in itertools.combinations(parents, 2) if parents[a] == parents[b]]
    rng = np.random.default_rng(0)
    numbers = rng.permutation(122)
    numbers = np.append(0, numbers[numbers > 0])
    clauses = (np.sign(clauses) * numbers[np.abs(clauses)])[rng.permutation(len(clauses))]
    kb = cnf(spelled(121, clauses.tolist()))
    assert kb.space(True, 121).count() == 122  # A path from the root to any node, or nothing.
    assert kb.plans[121].route == "compile"


def test_a_hard_formula_goes_to_factors_and_is_still_repaired(cnf):
    rng = np.random.default_rng(0)
    secret = rng.random(100) < 0.5
    drawn = [(1 + rng.choice(100, 3, False)) * rng.choice([1, -1], 3) for _ in range(480)]
    clauses = [clause.tolist() for clause in drawn if holds([clause], secret)]
    kb = cnf(spelled(100, clauses), limits=Limits(work=1_000_000, queries=100))
    space, mask = kb.space(True, 100), np.ones((100, 2), bool)
    mask[0, int(not secret[0])] = False
    assert kb.plans[100].route == "factor"
    best = space.best(rng.normal(size=(100, 2)), mask)
    assert holds(clauses, best)
    assert best[0] == secret[0]


@pytest.mark.filterwarnings("ignore::ablkit.exceptions.AbductionWarning")
def test_it_conforms_trains_and_is_saved_with_the_model(cnf, tmp_path):
    torch = pytest.importorskip("torch")
    from ablkit.nn import AbductiveLoss
    from ablkit.testing import check_backend

    check_backend(kb := cnf(CLEAN), 4)
    assert AbductiveLoss(kb)(torch.zeros(1, 4, 2), [True]).item() == pytest.approx(-np.log(0.5))
    rng = np.random.default_rng(0)
    Z = rng.random((200, 4)) < 0.5
    Z[:, 0] = Z[:, 1] | Z[:, 2]
    X = Z + 0.2 * rng.normal(size=Z.shape)
    known = np.where(np.arange(200)[:, None] < 30, Z, None)
    estimator = ablkit.AbductiveEstimator(kb=kb, n_concepts=4, max_epochs=15, random_state=0)
    estimator.fit(X, [True] * 200, concepts=known).save(tmp_path / "model")
    (tmp_path / "rules.cnf").unlink()
    repaired = ablkit.load(tmp_path / "model").abduce(X, [True] * 200)
    assert all(holds(kb.clauses, z) for z in repaired)
    assert (repaired == Z).mean() > 0.95
    assert load_kb("other", backend="dimacs", text=CLEAN).clauses == kb.clauses
