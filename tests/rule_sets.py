"""Rule sets of different kinds, each written the plain way in Python and in Prolog.

`count` is the size of the space of `target` at `length`, worked out without ablkit.
"""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from typing import Any


@dataclass
class RuleSet:
    function: Any
    prolog: str
    labels: Any
    length: int
    target: Any
    count: int
    small: int = 4


RULE_SETS = {}


def rule_set(prolog, labels, length, target, count, small=4):
    def register(function):
        RULE_SETS[function.__name__] = RuleSet(
            function, prolog, list(labels), length, target, count, small
        )
        return function

    return register


def walks(start, step, labels, length):
    """Count the sequences that lead to each state; None is a dead end."""
    states = Counter([start])
    for position in range(length):
        following = Counter()
        for (state, count), label in itertools.product(states.items(), labels):
            following[step(state, label, position)] += count
        following.pop(None, None)
        states = following
    return states


@rule_set(
    """
    logic_forward(Ds, Check) :- reverse(Ds, R), luhn(R, 0, 0, Sum), Check is Sum mod 10.
    luhn([], _, Sum, Sum).
    luhn([D|Ds], I, Acc, Sum) :-
        (   I mod 2 =:= 1 -> Double is 2 * D, ( Double > 9 -> V is Double - 9 ; V = Double )
        ;   V = D ),
        Acc1 is Acc + V, I1 is I + 1, luhn(Ds, I1, Acc1, Sum).
    """,
    range(10), 16, 0, 10**15,
)  # fmt: skip
def luhn(z):
    total = 0
    for i, digit in enumerate(reversed(z)):
        if i % 2 == 1:
            digit *= 2
            if digit > 9:
                digit -= 9
        total += digit
    return total % 10


@rule_set(
    """
    logic_forward(Ds, R) :- foldl([D, A, B]>>(B is (10 * A + D) mod 97), Ds, 0, R).
    """,
    range(10), 24, 1, (10**24 - 2) // 97 + 1,
)  # fmt: skip
def mod_97(z):
    return functools.reduce(lambda rest, digit: (10 * rest + digit) % 97, z, 0)


@rule_set(
    """
    logic_forward(Xs, true) :- ascending(Xs), !.
    logic_forward(_, false).
    ascending([_]).
    ascending([A, B|T]) :- A =< B, ascending([B|T]).
    """,
    range(10), 30, True, math.comb(39, 9),
)  # fmt: skip
def ascending(z):
    return all(a <= b for a, b in itertools.pairwise(z))


@rule_set(
    "logic_forward(Xs, Y) :- ( msort(Xs, Xs) -> Y = true ; Y = false ).",
    range(10), 20, False, 10**20 - math.comb(29, 9),
)  # fmt: skip
def equals_its_sort(z):
    return z == sorted(z)


@rule_set(
    """
    logic_forward(Xs, N) :- include(even, Xs, Evens), length(Evens, N).
    even(X) :- X mod 2 =:= 0.
    """,
    range(10), 30, 12, math.comb(30, 12) * 5**30,
)  # fmt: skip
def count_even(z):
    return len([x for x in z if x % 2 == 0])


@rule_set(
    """
    logic_forward(Xs, N) :- rises(Xs, N).
    rises([_], 0).
    rises([A, B|T], N) :- A < B, rises([B|T], M), N is M + 1.
    rises([A, B|T], N) :- A >= B, rises([B|T], N).
    """,
    range(4), 22, 9,
    sum(n for (_, k), n in walks((9, 0), lambda s, x, _: (x, s[1] + (x > s[0])), range(4), 22).items() if k == 9),
)  # fmt: skip
def count_rises(z):
    return sum(1 for i in range(1, len(z)) if z[i - 1] < z[i])


MOVES = {
    ("idle", "a"): "armed", ("idle", "b"): "idle", ("idle", "c"): "idle",
    ("armed", "a"): "armed", ("armed", "b"): "ready", ("armed", "c"): "idle",
    ("ready", "a"): "armed", ("ready", "b"): "idle", ("ready", "c"): "fired",
    ("fired", "a"): "fired", ("fired", "b"): "idle", ("fired", "c"): "fired",
}  # fmt: skip


@rule_set(
    """
    logic_forward(Xs, End) :- run(idle, Xs, End).
    run(State, [], State).
    run(State, [X|Xs], End) :- move(State, X, Next), run(Next, Xs, End).
    """
    + "".join(f"move({state}, {x}, {to}).\n" for (state, x), to in MOVES.items()),
    "abc", 40, "fired", walks("idle", lambda s, x, _: MOVES[s, x], "abc", 40)["fired"],
)  # fmt: skip
def automaton(z):
    state = "idle"
    for symbol in z:
        state = MOVES[state, symbol]
    return state


@rule_set(
    """
    logic_forward(Xs, Y) :- ( phrase(balanced, Xs) -> Y = true ; Y = false ).
    balanced --> [].
    balanced --> ['('], balanced, [')'], balanced.
    """,
    "()", 40, True, math.comb(40, 20) // 21, small=8,
)  # fmt: skip
def brackets(z):
    depth = 0
    for symbol in z:
        depth += 1 if symbol == "(" else -1
        if depth < 0:
            return False
    return depth == 0


@rule_set(
    """
    logic_forward(Tokens, Value) :- phrase(sum(Value), Tokens).
    sum(V) --> digit(D), rest(D, V).
    rest(A, V) --> [+], digit(D), { B is A + D }, rest(B, V).
    rest(A, V) --> [-], digit(D), { B is A - D }, rest(B, V).
    rest(V, V) --> [].
    digit(D) --> [D], { integer(D) }.
    """,
    [*range(10), "+", "-"], 15, 7,
    walks(0, lambda s, x, i: s + x[0] * x[1] if i or x[0] > 0 else None, list(itertools.product((1, -1), range(10))), 8)[7],
    small=3,
)  # fmt: skip
def signed_sum(z):
    if any(not isinstance(x, int) for x in z[::2]) or any(x not in ("+", "-") for x in z[1::2]):
        return None
    value = z[0]
    for sign, digit in zip(z[1::2], z[2::2], strict=True):
        value = value + digit if sign == "+" else value - digit
    return value


@rule_set(
    """
    logic_forward(Row, Y) :- ( distinct_cells(Row) -> Y = true ; Y = false ).
    distinct_cells([]).
    distinct_cells([X|Xs]) :- \\+ member(X, Xs), distinct_cells(Xs).
    """,
    range(1, 13), 12, True, math.factorial(12), small=3,
)  # fmt: skip
def sudoku_row(z):
    return len(set(z)) == len(z)


@rule_set(
    """
    logic_forward(Xs, Y) :- ( reverse(Xs, Xs) -> Y = true ; Y = false ).
    """,
    range(10), 30, True, 10**15,
)  # fmt: skip
def palindrome(z):
    return z == z[::-1]


@rule_set(
    """
    logic_forward(Xs, Y) :- max_list(Xs, Hi), min_list(Xs, Lo), Y is abs(Lo - Hi).
    """,
    range(10), 25, 3, 7 * (4**25 - 2 * 3**25 + 2**25),
)  # fmt: skip
def spread(z):
    return abs(min(z) - max(z))


@rule_set(
    """
    logic_forward(Xs, Y) :- sum_list(Xs, Sum), length(Xs, N), Y is Sum rdiv N.
    """,
    range(10), 14, Fraction(9, 2), walks(0, lambda s, x, _: s + x, range(10), 14)[63],
)  # fmt: skip
def mean(z):
    return sum(Fraction(x, len(z)) for x in z)


def _kings(state, cell, position):
    """The state is the last seven cells of a board six wide."""
    column = position % 6
    near = [state[-6], column > 0 and state[-1], column > 0 and state[-7], column < 5 and state[-5]]
    return None if cell and any(near) else (*state[1:], cell)


@rule_set(
    """
    logic_forward(Board, Y) :- ( touching(Board) -> Y = false ; Y = true ).
    touching(Board) :-
        nth0(I, Board, king), nth0(J, Board, king), I < J,
        abs(I // 6 - J // 6) =< 1, abs(I mod 6 - J mod 6) =< 1.
    """,
    ["empty", "king"], 42, True, sum(walks((0,) * 7, _kings, (0, 1), 42).values()), small=9,
)  # fmt: skip
def peaceful_kings(z):
    for i, j in itertools.combinations(range(len(z)), 2):
        close = abs(i // 6 - j // 6) <= 1 and abs(i % 6 - j % 6) <= 1
        if close and z[i] == "king" and z[j] == "king":
            return False
    return True


@rule_set(
    """
    logic_forward(Ds, Check) :- length(Ds, N), numlist(1, N, Is), maplist(weighted, Is, Ds, Ws),
        sumlist(Ws, Sum), Check is (10 - Sum mod 10) mod 10.
    weighted(I, D, D) :- 1 is I mod 2, !.
    weighted(_, D, W) :- W is 3 * D.
    """,
    range(10), 12, 7, 10**11,
)  # fmt: skip
def ean_13(z):
    return (10 - sum(d * w for d, w in zip(z, itertools.cycle([1, 3]))) % 10) % 10


def _runs(state, label, _):
    run = state[1] * (label == state[0]) + 1
    return label, run, max(run, state[2])


@rule_set(
    """
    logic_forward([X|Xs], Best) :- runs(Xs, X, 1, 1, Best).
    runs([], _, _, Best, Best).
    runs([X|Xs], X, Run, Best0, Best) :- !, R is Run + 1, B is max(R, Best0), runs(Xs, X, R, B, Best).
    runs([X|Xs], _, _, Best0, Best) :- runs(Xs, X, 1, Best0, Best).
    """,
    "abc", 26, 3,
    sum(n for s, n in walks((None, 0, 0), _runs, "abc", 26).items() if s[2] == 3),
)  # fmt: skip
def longest_run(z):
    best = run = 0
    previous = None
    for x in z:
        run = run + 1 if x == previous else 1
        best, previous = max(best, run), x
    return best


PAIRS = {")": "(", "]": "["}


@rule_set(
    """
    logic_forward(Xs, Y) :- ( nested(Xs, []) -> Y = true ; Y = false ).
    nested([], []).
    nested([X|Xs], Stack) :- pair(X, _), nested(Xs, [X|Stack]).
    nested([X|Xs], [Top|Stack]) :- pair(Top, X), nested(Xs, Stack).
    pair('(', ')').
    pair('[', ']').
    """,
    "()[]", 20, True, math.comb(20, 10) // 11 * 2**10,
)  # fmt: skip
def two_kinds_of_bracket(z):
    stack = []
    for symbol in z:
        if symbol not in PAIRS:
            stack.append(symbol)
        elif not stack or stack.pop() != PAIRS[symbol]:
            return False
    return not stack


@rule_set(
    """
    logic_forward(Votes, Winner) :-
        findall(N-C, (member(C, [a, b, c]), aggregate_all(count, member(C, Votes), N)), Tally),
        length(Votes, All),
        (   member(N-C, Tally), 2 * N > All -> Winner = C ; Winner = nobody ).
    """,
    "abc", 26, "b", sum(math.comb(26, k) * 2 ** (26 - k) for k in range(14, 27)),
)  # fmt: skip
def majority(z):
    votes = Counter(z)
    for candidate in "abc":
        if 2 * votes[candidate] > len(z):
            return candidate
    return "nobody"


@rule_set(
    """
    logic_forward(Cells, Y) :- ( forall(unit(Cells, Unit), all_different(Unit)) -> Y = true ; Y = false ).
    unit(Cells, Unit) :- length(Cells, N), Last is N // 4 - 1, between(0, Last, R),
        findall(X, (nth0(I, Cells, X), I // 4 =:= R), Unit).
    unit(Cells, [A, B]) :- nth0(I, Cells, A), J is I + 4, nth0(J, Cells, B).
    all_different(Xs) :- sort(Xs, Sorted), length(Xs, N), length(Sorted, N).
    """,
    range(4), 20, True, 24 * 9**4,
)  # fmt: skip
def stacked_rows(z):
    rows = [z[i : i + 4] for i in range(0, len(z), 4)]
    if any(sorted(row) != [0, 1, 2, 3] for row in rows):
        return False
    return all(
        a != b
        for upper, lower in itertools.pairwise(rows)
        for a, b in zip(upper, lower, strict=True)
    )


@rule_set(
    """
    logic_forward(Bits, Sum) :- length(Bits, N), H is N // 2, length(As, H), append(As, Bs, Bits),
        reverse(As, Ra), reverse(Bs, Rb), adder(Ra, Rb, 0, Rs), reverse(Rs, Sum).
    adder([], [], Carry, [Carry]).
    adder([A|As], [B|Bs], C0, [S|Ss]) :- T is A + B + C0, S is T mod 10, C is T // 10, adder(As, Bs, C, Ss).
    """,
    range(10), 20, (0, *[7] * 10), 7_777_777_778,
)  # fmt: skip
def schoolbook(z):
    half, carry, digits = len(z) // 2, 0, []
    for a, b in zip(reversed(z[:half]), reversed(z[half:]), strict=True):
        carry, digit = divmod(a + b + carry, 10)
        digits.append(digit)
    return [carry, *reversed(digits)]
