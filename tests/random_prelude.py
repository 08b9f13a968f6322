"""What the random programs import: tables, helpers, and types that are and are not modelled."""

import collections
import dataclasses
import enum
import functools
import itertools
import math
import operator
import re
import statistics
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction

import numpy as np

MODULES = collections, functools, itertools, math, operator, re, statistics, Counter, Fraction

TABLE, NAMES, WORDS = [3, 1, 4, 1], {0: 2, 2: 5}, ["ab", "b", "", "12"]
MIXED, FLOATS = [1, True, 1.0, "1"], (0.1, 0.7, 1e16, -1e16)
SHELVES, ORDERED = dict.fromkeys(range(3), 1), OrderedDict({(0, 1): 1, (2, 3): 2})
STOCK, QUEUE, FROZEN = defaultdict(int, {1: 4}), deque([0, 1]), frozenset({8, 0, 1})
W, NARROW = np.array([3, 1, 4, 1]), np.array([200, 100, 3, 0], np.uint8)
TEXTS, REALS = np.array(["ab", "01", "ba"]), np.array([0.1, 0.7, 2.675, -3.0])
MASK, MONEY = np.array([True, False, True, True]), [Decimal("0.10"), Decimal(2), 1, 0]
ACTIONS = {0: lambda a, b: a + b, 1: operator.sub, 2: max, 3: lambda a, b: a if a else b}

Coin = enum.Enum("Coin", {"PENNY": 1, "NICKEL": 5, "DIME": 10, "QUARTER": 25})
Level = enum.IntEnum("Level", "LOW MID HIGH TOP")
Letter = enum.StrEnum("Letter", {"A": "a", "AB": "ab", "B": "b", "ONE": "01"})
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, order=True)
class Card:
    rank: int
    suit: str

    @property
    def double(self):
        return 2 * self.rank

    def beats(self, other):
        return self.rank > other


class Anything:
    def __eq__(self, other):
        return True

    def __contains__(self, item):
        return item != 1

    def __hash__(self):
        return 0

    def __repr__(self):
        return "anything"


class Backwards(list):
    def __iter__(self):
        return reversed(self[:])

    def __eq__(self, other):
        return self[::-1] == other


class Shouted(str):
    def __eq__(self, other):
        return self.lower() == other

    __hash__ = str.__hash__


class Lenient(dict):
    def __missing__(self, key):
        return -1


class BadError(ValueError):
    pass


COINS, LEVELS, LETTERS = list(Coin), list(Level), list(Letter)
CARDS = [Card(2, "a"), Card(1, "b"), Card(2, "a"), Card(3, "b")]
POINTS = [Point(0, 1), Point(1, 1), Point(2, 0), Point(0, 0)]
ANY, BACKWARDS, SHOUTED, LENIENT = Anything(), Backwards([0, 1]), Shouted("AB"), Lenient({1: 2})


def helper(p, q=2, *, by=1):
    if p > q:
        return p - q * by
    return q


@functools.cache
def cached(x):
    return x * x - 1


def passes_on(*args, **keywords):
    return helper(*args, **keywords)


def worth(k, stock):
    return 0 if k < 0 else stock[k] + worth(k - 1, stock)


def total(items):
    return items[0] + total(items[1:]) if items else 0


def require(x):
    if x > 1:
        raise BadError(f"{x} is too much")
    return x


def running(items):
    so_far = 0
    for item in items:
        so_far += item
        yield so_far


def prefixes(items):
    seen = []
    for item in items:
        seen.append(item)
        yield seen


def bump(items, x):
    items.append(x)
    return len(items)
