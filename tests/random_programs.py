"""Seeded generators of small random programs over four labels from 0 to 3."""

import random

LENGTH = 4


class PythonProgram:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = ["a", "b"]

    def pick(self, *options):
        return self.random.choice(options)

    def number(self, depth=2):
        if depth <= 0:
            return self.pick(
                *self.names,
                f"z[{self.random.randrange(-2, LENGTH)}]",
                str(self.random.randrange(-2, 6)),
            )
        x, y, test = self.number(depth - 1), self.number(depth - 1), self.test(depth - 1)
        k = self.pick(2, 3, 5, -3)
        return self.pick(
            f"({x} + {y})", f"({x} - {y})", f"({x} * {y})", f"({k} * {x})", f"({x} // {k})", f"({x} % {k})",
            f"({x} % (abs({y}) + 1))", f"({x} // (abs({y}) + 1))", f"abs({x})", f"min({x}, {y})",
            f"max({x}, {y}, 1)", f"({x} if {test} else {y})", f"int({test})", f"TABLE[{x} % 4]",
            f"z[{x} % 4]", f"sum(v for v in z if v > {x})", f"z.count({x})", "len(items)", "sum(items)",
            "len(set(z))", "sorted(z)[1]", f"({x} ^ {y})", f"({x} & 3)", "(items[-1] if items else 0)",
            f"NAMES.get({x}, 7)", "max(items, default=2)", f"counts[{x} % 2]", f"helper({x}, {y})",
            "max(range(4), key=lambda i: z[i])", f"next((i for i, v in enumerate(z) if v == {x}), -1)",
            f"round({x} / 2)", f"int(Fraction({x}, 2) + Fraction({y}, 3) > 1)", "max(Counter(z).values())",
        )  # fmt: skip

    def test(self, depth=1):
        x, y = self.number(depth - 1), self.number(depth - 1)
        simple = f"({x} {self.pick('<', '<=', '==', '!=', '>', '>=')} {y})"
        if depth <= 0:
            return simple
        other = self.test(depth - 1)
        return self.pick(
            simple, f"({simple} and {other})", f"({simple} or {other})", f"(not {other})", f"({x} in z)",
            f"({x} in (1, 3))", f"(0 < {x} <= {y})", f"all(v >= {x} for v in z)", f"any(v == {y} for v in items)",
            "(z[:2] == z[2:])", "(items == z[:2])", "(sorted(z) == [0, 1, 2, 3])", "(z[:2] < z[2:])",
        )  # fmt: skip

    def block(self, depth, in_loop=False):
        return [
            line
            for _ in range(self.random.randint(1, 2))
            for line in self.statement(depth, in_loop)
        ]

    def statement(self, depth, in_loop):
        kind = self.random.randrange(9 if depth else 5)
        if kind < 5:
            return [
                [f"{self.pick('a', 'b')} = {self.number()}"],
                [f"{self.pick('a', 'b')} += {self.number(1)}"],
                [
                    self.pick(
                        f"items.append({self.number(1)})",
                        f"counts[{self.number(1)} % 2] += 1",
                        "a, b = b, a",
                    )
                ],
                [
                    f"if {self.test()}:",
                    "    "
                    + self.pick(
                        f"return {self.number(1)}", "return None", *["break", "continue"] * in_loop
                    ),
                ],
                ["if items:", "    b = items.pop()"],
            ][kind]
        if kind < 7:
            head, then, otherwise = (
                self.test(),
                self.block(depth - 1, in_loop),
                self.block(depth - 1, in_loop),
            )
            return [f"if {head}:", *indent(then), "else:", *indent(otherwise)]
        self.names.append(name := f"x{depth}")
        body = self.block(depth - 1, True)
        self.names.pop()
        if kind == 7:
            return [
                f"for {name} in "
                f"{self.pick('z', 'z[1:3]', 'range(z[0])', '[v for v in z if v % 2]')}:",
                *indent(body),
            ]
        return [f"{name} = z[1]", f"while {name} > 0:", f"    {name} -= 2", *indent(body)]

    def source(self):
        body = [line for _ in range(2) for line in self.block(2)]
        result = self.pick(self.number(), self.test(), f"(a % 3, {self.number(1)})", "items[:2]")
        start = ["a, b, items, counts = z[0], 1, [], [0, 0]"]
        return "\n".join([
            "from collections import Counter", "from fractions import Fraction",
            "TABLE, NAMES = [3, 1, 4, 1], {0: 2, 2: 5}",
            "def helper(p, q):", "    if p > q:", "        return p - q", "    return q",
            "def f(z):", *indent([*start, *body, f"return {result}"]),
        ])  # fmt: skip


class NumpyProgram:
    """Vectors have four cells, and `g` is a 2 by 2 view of `a`."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *options):
        return self.random.choice(options)

    def vector(self, depth=2):
        if depth <= 0:
            return self.pick("a", "b", "np.array(z)", "a[::-1]", "np.arange(4)", "(W * z)")
        v, w, x = self.vector(depth - 1), self.vector(depth - 1), self.number(depth - 1)
        mask = self.mask(depth - 1)
        return self.pick(
            f"({v} + {w})", f"({v} - {x})", f"({x} * {v})", f"({v} % 3)", f"({v} // 2)", f"(-{v})",
            f"(~{v})", f"abs({v})", f"np.sort({v})", f"np.cumsum({v})", f"np.roll({v}, 1)",
            f"np.maximum({v}, {w})", f"np.minimum({v}, {x})", f"np.where({mask}, {v}, {x})",
            f"{v}.clip(1, 2)", f"{mask}.astype(int)", f"W[{v} % 4]", f"{v}[[2, 0, 0, -1]]",
            f"np.bincount({v} % 4, minlength=4)", f"np.concatenate([np.diff({v}), [{x}]])",
            "g.T.ravel()", f"(g @ {v}.reshape(2, 2)).flatten()", f"(g + {v}[:2]).reshape(-1)",
            "np.sort(g, axis=0).ravel()", "np.hstack([g.sum(axis=0), g.max(axis=1)])",
            "np.rot90(g).cumsum(axis=1).ravel()", f"np.tile({v}[1:3], 2)", f"({v} + [1, 0, 2, 0])",
            f"np.array([e % 2 for e in {v}])", f"np.asarray({v}.tolist())", f"np.multiply(z, {mask})",
        )  # fmt: skip

    def mask(self, depth):
        v, w = self.vector(depth - 1), self.vector(depth - 1)
        simple = f"({v} {self.pick('<', '==', '!=', '>=')} {self.pick(w, '1', 'z[2]')})"
        if depth <= 0:
            return simple
        other = self.mask(depth - 1)
        return self.pick(
            simple, f"(~{other})", f"({simple} & {other})", f"np.logical_or({v}, {other})",
            f"{v}.astype(bool)", f"np.where({simple}, {other}, True)",
        )  # fmt: skip

    def number(self, depth=2):
        if depth <= 0:
            return self.pick("z[0]", "a[1]", "b[-1]", "g[1, 0]", "2")
        v, w, mask = self.vector(depth - 1), self.vector(depth - 1), self.mask(depth - 1)
        return self.pick(
            f"{v}.sum()", f"np.max({v})", f"min({v})", f"np.prod({v} % 3)", f"({v} @ {w})", f"W.dot({v})",
            f"np.dot(z, {v})", f"np.argmax({v})", f"{v}.argmin()", f"np.count_nonzero({v})", f"sum({mask})",
            f"{v}[{mask}].sum()", f"len({v}[{mask}])", f"{v}[{mask}].size", f"len(np.unique({v} % 4))",
            f"int({mask}.all())", f"int(np.any({mask}))", "np.trace(g)", f"{v}[z[1]]", f"{v}.sum().item()",
            f"int(np.array_equal({v}, {w}))", f"int(2 in {v})", f"int({v}.mean() > 1)", "g.shape[0]",
            f"len(np.bincount({v} % 4))", f"int(np.sum([e for e in [*{v}, z[3]] if e > 1]))",
        )  # fmt: skip

    def statement(self):
        v, x, mask = self.vector(1), self.number(1), self.mask(0)
        return self.pick(
            f"b = {v}", f"a += {v}", f"a[1::2] *= {x}", f"b[{mask}] = {x}", f"a[{mask}] -= 2", "b = a",
            f"g[0] = {v}[2:]", f"b[z[0]] += {x}", "b = a.copy()", f"if {mask}[0]: a[2] = {x}",
            "a[1:] = a[:-1]", "b = g.T.reshape(4)",
        )  # fmt: skip

    def source(self):
        start = ["a, b = np.array(z), np.zeros(4, dtype=int)", "g = a.reshape(2, 2)"]
        body = [self.statement() for _ in range(3)]
        result = self.pick(self.number(), self.number(), self.vector(1), f"a[{self.mask(0)}]", "g")
        return "\n".join([
            "import numpy as np", "W = np.array([3, 1, 4, 1])",
            "def f(z):", *indent([*start, *body, f"return {result}"]),
        ])  # fmt: skip


def indent(lines):
    return ["    " + line for line in lines]
