import pytest

from ablkit import load_kb
from brute import assert_fully_compiled, assert_matches_engine
from rule_sets import RULE_SETS


@pytest.fixture(params=["python", "prolog"])
def load(request, rules):
    def load(rule_set, **options):
        if request.param == "python":
            return load_kb(rule_set.function, rule_set.labels, **options)
        return rules(rule_set.prolog, rule_set.labels, **options)

    return load


@pytest.mark.parametrize("name", RULE_SETS)
def test_small_spaces_equal_brute_force(load, name):
    kb = load(RULE_SETS[name], route="compile")
    assert_matches_engine(kb, RULE_SETS[name].small)
    assert_fully_compiled(kb)


@pytest.mark.parametrize("name", RULE_SETS)
def test_a_trillion_sequences_compile_exactly(load, name):
    rule_set = RULE_SETS[name]
    assert len(rule_set.labels) ** rule_set.length >= 10**12
    kb = load(rule_set)
    if name == "two_kinds_of_bracket" and hasattr(kb, "function"):
        pytest.xfail("A Python list used as a stack passes the work limit at about 16 positions.")
    space = kb.space(rule_set.target, rule_set.length)
    assert_fully_compiled(kb)
    assert space.count() == rule_set.count
