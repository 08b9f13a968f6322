"""Python rules: what is followed, what loses track, and what never ends."""

import collections
import dataclasses
import enum
import functools
import gc
import itertools
import math
import operator
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ablkit import Limits, load_kb
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, LimitError
from ablkit_python import _instructions
from brute import assert_fully_compiled, assert_matches_engine
from random_prelude import ANY, BACKWARDS, CARDS, COINS, LETTERS, ORDERED, BadError, Coin, prefixes

WORDS, SHELVES = np.array(["011", "120"]), dict.fromkeys(range(3))
WEIGHTS, FLAGS = np.array([2**62, 1, 2]), np.array([True, False, True])


def traced(rule, labels, length, budget=Limits().early_work):  # noqa: B008
    """Return the program of a rule, and the work that tracing it took."""
    pool = sym.Pool(length, len(labels))
    pool.budget = budget
    variables = [pool.table(i, labels) for i in range(length)]
    with sym.deep_recursion():
        return load_kb(rule, labels).trace(pool, variables, None), budget - pool.budget


def restocked(z):
    def worth(k, stock):
        return 0 if k < 0 else stock[k] + worth(k - 1, stock)

    stock = {0: 1, 1: 1}
    before = worth(1, stock)
    if sum(z) == 3:
        stock[0] = 5
    return worth(1, stock) - before


def swapped_keywords(z):
    def walk(n, up=0, down=0):
        return walk(0, up=1, down=2) * 10 + walk(0, down=1, up=2) if n else up - down

    return walk(1) + z[0]


def late_map(z):
    step = 1
    shifted = map(lambda x: x + step, z)  # noqa: C417
    step = 5
    return sum(shifted)


def extends_itself(z):
    seen = []
    seen.extend(x for x in z if x not in seen)
    return len(seen)


def frozen_alias(z):
    first = second = frozenset(z[:1])
    second |= {7}
    return len(first), len(second)


def set_history(z):
    kept = {0, 8, 16}
    kept.discard(0)
    kept.add(24)
    return [*kept, z[0]]


def default_alias(z):
    mine = [1]
    found = SHELVES.get(9, mine)
    mine.append(z[0])
    return len(found)


TRAPS = {
    "numpy_strings": lambda z: "".join(map(str, z)) in WORDS,
    "dict_view": lambda z: set(z) == SHELVES.keys(),
    "empty_view": lambda z: bool(collections.Counter(x for x in z if x).keys()),
    "equal_to_all": lambda z: z == ANY,
    "list_subclass": lambda z: z[:2] == BACKWARDS,
    "string_enum": lambda z: f"{z[0]}{z[1]}" == LETTERS[3],
    "ordered_dict": lambda z: dict(ORDERED).get((0, 1), 0) + z[0],
    "substring": lambda z: {f"{z[0]}1"}.issubset("011"),
    "numpy_constant": lambda z: WEIGHTS[0] * (z[0] + 2) > 0,
    "numpy_flags": lambda z: FLAGS[z[0]] + FLAGS[z[1]],
    "numpy_type": lambda z: isinstance(WEIGHTS[1], int) + z[0],
    "float_text": lambda z: str(np.zeros(3)[0] + z[0]),
    "float_sum": lambda z: sum((0.1, 1e16, -1e16)[x] for x in z) == 0.1,
    "shared_list": lambda z: [sum(seen) for seen in prefixes(z)],
    "stale_groups": lambda z: [len(list(g)) for _, g in list(itertools.groupby(z))],
    "large_identity": lambda z: z[0] + 1000 is z[1] + 1000,
} | {
    rule.__name__: rule
    for rule in (
        *(restocked, swapped_keywords, late_map, extends_itself, frozen_alias, set_history),
        default_alias,
    )
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", TRAPS)
def test_a_trace_is_right_wherever_it_answers(name):
    kb, (program, _) = load_kb(TRAPS[name], range(3)), traced(TRAPS[name], range(3), 3)
    for z in itertools.product(range(3), repeat=3):
        assert program.evaluate(z) in (None, {kb.deduce(z): 1.0}), z


def require_check_digit(code):
    code = str(code).strip().replace("-", "").upper()
    if not code.isdigit() or sum(int(c) * (1 + i % 2 * 2) for i, c in enumerate(code)) % 10:
        raise BadError(code)


def is_barcode(z):
    try:
        require_check_digit("".join(z))
    except ValueError:
        return False
    return True


def shares(z):
    total = 0
    for x in z:
        try:
            total += 6 // x
        except ZeroDivisionError:
            total -= 1
        finally:
            total %= 5
    return total


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


@pytest.mark.parametrize(
    ("rule", "labels"),
    [
        (is_barcode, "0123456789"),
        (shares, range(4)),
        (logged(shares), range(4)),
        (lambda z: sum(coin.value for coin in z if coin is not Coin.DIME), COINS),
        (lambda z: sum(c.double + c.beats(1) + (c == z[0]) for c in z), [*dict.fromkeys(CARDS)]),
        (lambda z: all(x < 3 for x in z) + len(tuple(f"{x!s}" for x in z if x)), range(4)),
        (lambda z: sum(x / 4 for x in z), range(4)),
    ],
)
def test_ordinary_code_compiles_whole(no_safety_net, rule, labels):
    kb = load_kb(rule, list(labels), route="compile")
    assert_matches_engine(kb, 3)
    assert kb.space(kb.deduce(kb.labels[1:2] * 13), 13).exact
    assert_fully_compiled(kb)


@pytest.mark.parametrize(
    "rule",
    [
        lambda z: "".join(z),
        lambda z: "-".join(x for x in z if x != "b"),
        lambda z: ("".join(z[::-1]), z[0] == "a") if z[1] else "none",
    ],
)
def test_text_of_many_labels_is_compiled_as_a_target(no_safety_net, rule):
    kb = load_kb(rule, ["a", "b", "ab", "", "ba", "-"], route="compile")
    assert_matches_engine(kb, 5)
    assert kb.space(kb.deduce(["ab"] * 30), 30).exact
    assert_fully_compiled(kb)


@pytest.mark.parametrize("use", [len, bool, str.strip, str.isalpha, lambda s: s.count("-")])
def test_a_join_of_some_labels_is_right_where_it_is_used(no_safety_net, use):
    def rule(z):
        return use("-".join(x for x in z if x != "c"))

    assert_matches_engine(load_kb(rule, "abc ", route="compile"), 3)


def test_a_result_that_cannot_be_followed_is_placed():
    kb = load_kb(lambda z: frozenset(z), range(3), route="compile", limits=Limits(table=9))
    with pytest.raises(LimitError, match=r"test_python_rules.py:\d+: a result other"):
        kb.space(frozenset({1}), 3)


def test_the_tracer_runs_none_of_the_users_code():
    ran = []

    class Spy:
        def __getattr__(self, name):
            return ran.append(name) or 1

        __getitem__ = __add__ = __eq__ = __getattr__

    class Named(enum.Enum):
        ONE = 1

        def __str__(self):
            return ran.append("str") or ""

    spy = Spy()
    held = dataclasses.make_dataclass("Held", ["part"])(spy)
    table = collections.defaultdict(lambda: ran.append("default"))
    for rule in (
        *(lambda z: spy.x, lambda z: spy[z[0]], lambda z: spy + z[0], lambda z: z[0] in [spy]),
        *(lambda z: held == held, lambda z: table[z[0]], lambda z: f"{Named.ONE}"),
    ):
        assert traced(rule, range(3), 2)[0].opaque is True
    assert not ran


def test_the_rules_run_in_the_process_as_the_user_left_it():
    seen = set()

    def rule(z):
        if sum(z) < 2:
            seen.add((gc.isenabled(), sys.getrecursionlimit()))
        return sum(z)

    before = gc.isenabled(), sys.getrecursionlimit()
    assert load_kb(rule, range(10)).space(1, 8).count() == 8
    assert seen == {before} == {(gc.isenabled(), sys.getrecursionlimit())}


def test_a_failure_inside_the_tracer_falls_back(monkeypatch):
    monkeypatch.setitem(_instructions._HANDLERS, "BINARY_OP", lambda step: step.stack[99])
    kb = load_kb(lambda z: z[0] + z[1] if max(z) < 2 else 9, range(10))
    assert kb.space(2, 8).count() == 2**6
    assert "the tracer failed with IndexError" in kb.describe()


def is_sudoku(z):
    groups = [z[9 * r : 9 * r + 9] for r in range(9)] + [z[c::9] for c in range(9)]
    return "ok" if all(len(set(group)) == 9 for group in groups) else "bad"


def respects_hierarchy(z):
    for child in range(1, len(z)):
        if z[child] and not z[(child - 1) // 4]:
            return "bad"
    return "ok"


@pytest.mark.parametrize(
    ("rule", "n_labels", "length", "parts"),
    [(is_sudoku, 9, 81, 18 * 36), (respects_hierarchy, 2, 1000, 999)],
)
def test_a_conjunction_is_traced_as_one(rule, n_labels, length, parts):
    ((_, answer),) = traced(rule, range(n_labels), length)[0].answers
    with sym.deep_recursion():
        conjuncts = sym.conjuncts(sym.equal(answer, "ok"))
    assert [part.support.bit_count() for part in conjuncts] == [2] * parts


def running_remainder(z):
    total = 0
    for x in z:
        total = (total + x) % 3
    return total


def odd_one_out(z):
    odd = False
    for x in z:
        odd ^= x > 0
    return odd


@pytest.mark.parametrize(
    ("rule", "count"),
    [
        (lambda z: sum(z) % 2, lambda n: 2 ** (n - 1)),
        (lambda z: functools.reduce(operator.xor, z), lambda n: 2 ** (n - 1)),
        (odd_one_out, lambda n: 2 ** (n - 1)),
        (running_remainder, lambda n: sum(math.comb(n, k) for k in range(1, n + 1, 3))),
        (lambda z: sum(z) < 3, lambda n: 1 + n + math.comb(n, 2)),
        (lambda z: sum(z) + sum(z[::-1]) - 3, lambda n: math.comb(n, 2)),
    ],
)
def test_long_sums_take_nearly_linear_work(monkeypatch, rule, count):
    work, spend = collections.Counter(), sym.Pool.spend

    def counted(pool, amount):
        work[pool.length] += amount
        spend(pool, amount)

    monkeypatch.setattr(sym.Pool, "spend", counted)
    for length in (300, 900):
        assert load_kb(rule, range(2), route="compile").space(1, length).count() == count(length)
    assert work[900] < 6 * work[300]  # The square would be 9 times as much.


def test_many_labels_are_charged_for():
    with pytest.raises(LimitError):
        traced(lambda z: max(collections.Counter(z).values()), range(10_000), 2, budget=300_000)
    assert traced(lambda z: z[0] == z[1], range(10_000), 2)[1] < 100_000


def collatz(z):
    n = z[0]
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
    return n


def stubborn(z):
    try:
        return collatz(z)
    except BaseException:
        return None


@pytest.mark.parametrize("rule", [collatz, stubborn])
@pytest.mark.parametrize("in_thread", [False, True])
def test_an_endless_rule_is_stopped(rule, in_thread):
    kb = load_kb(rule, range(3), limits=Limits(seconds=1))
    with (
        pytest.raises(KnowledgeError, match=r"labels \[0\].*Limits.seconds"),
        ThreadPoolExecutor() as threads,
    ):
        threads.submit(kb.deduce, [0]).result() if in_thread else kb.deduce_all([[2], [0], [1]])
    assert kb.deduce([2]) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Memory is watched on Linux.")
def test_a_rule_that_fills_memory_is_stopped():
    def hoards(z):
        kept = []
        while True:
            kept.append([0] * 1000)

    with pytest.raises(KnowledgeError, match=r"at test_python_rules.py:\d+ .*Limits.megabytes"):
        load_kb(hoards, range(3), limits=Limits(megabytes=50)).deduce([0])


def test_the_limit_is_for_one_sequence_and_not_for_all():
    kb = load_kb(lambda z: time.sleep(0.1) or z[0], range(3), limits=Limits(seconds=1))
    assert kb.deduce_all([[2]] * 15) == [2] * 15


@pytest.mark.parametrize("step", ["n *= n + 2", "s += s", "z += z", "z.append(n)", "n += 1"])
def test_the_trace_of_an_endless_rule_ends(step):
    exec(f"def f(z):\n  n, s = z[0] + z[1], 'a'\n  while True: {step}", names := {})
    pool = sym.Pool(2, 3)
    pool.budget = 200_000
    try:
        program = load_kb(names["f"], range(3)).trace(pool, [pool.table(0, range(3)), 2], None)
    except LimitError:
        assert pool.budget < 0
    else:
        assert program.opaque is True


NEWER_SYNTAX = {
    "constants": "def rule(z): return (True, '', -1, None)[z[0]], z[1] == -1 or False",
    "strict map": "def rule(z): return sum(map(max, z[:2], z[1:], strict=True))",
    "inlined calls": "def rule(z): return len(set(x % 2 for x in z)), list(x for x in z)[1]",
    "unpacking": "def rule(z): return sum([*pair for pair in zip(z, z[1:])])",
    "lazy import": "lazy import math\ndef rule(z): return math.prod(z)",
}


@pytest.mark.parametrize("name", NEWER_SYNTAX)
def test_what_newer_pythons_spell_differently_is_followed(name, no_safety_net):
    if name in ("unpacking", "lazy import") and sys.version_info < (3, 15):
        pytest.skip("needs Python 3.15")
    exec(NEWER_SYNTAX[name], names := {})
    kb = load_kb(names["rule"], range(3), route="compile")
    assert_matches_engine(kb, 3)
    assert_fully_compiled(kb)


def test_the_bytecode_of_an_unknown_python_is_not_followed(monkeypatch):
    monkeypatch.setattr(_instructions, "_IS_KNOWN", False)
    kb = load_kb(lambda z: sum(z), range(10))
    assert kb.space(1, 8).log_likelihood(np.zeros((8, 10))) == pytest.approx(math.log(8))
    assert "this version of Python" in kb.plans[8].reason
