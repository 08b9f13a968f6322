"""Ordinary rules that the compiler cannot answer, at any size."""

import collections
import datetime
import itertools
import math
import re

DIGITS = list("0123456789")


def evaluated(z):
    return eval("+".join(z))


def day_of_week(z):
    try:
        return datetime.datetime.strptime("".join(z).rjust(6, "2"), "%y%m%d").isoweekday()
    except ValueError:
        return None


def motifs(z):
    return len(re.findall("ab+c", "".join(z)))


def balanced(z):
    stack = collections.deque()
    for symbol in z:
        if symbol in "([":
            stack.append(symbol)
        elif not stack or stack.pop() + symbol not in ("()", "[]"):
            return False
    return not stack


def sudoku_groups(side):
    box, cells = math.isqrt(side), list(itertools.product(range(side), repeat=2))
    keys = (lambda r, c: r, lambda r, c: c, lambda r, c: r // box * box + c // box)
    return [
        [i for i, cell in enumerate(cells) if key(*cell) == n] for key in keys for n in range(side)
    ]


GROUPS = {16: sudoku_groups(4), 81: sudoku_groups(9)}


def is_sudoku(z):
    return all(len({z[i] for i in group}) == len(group) for group in GROUPS[len(z)])


def counts(z):
    return tuple(z.count(label) for label in range(4))


def opaque_counts(z):
    return tuple(len(re.findall(str(label), str(z))) for label in range(4))


def in_hierarchy(z):
    return all(z[(child - 1) // 4] or not z[child] for child in range(1, len(z)))


def order(z):
    return tuple(sorted(range(len(z)), key=z.__getitem__))
