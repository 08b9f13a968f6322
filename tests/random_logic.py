"""Seeded random logic programs."""

import random

LENGTH = 4


class PrologProgram:
    def __init__(self, seed, problog=False):
        self.random, self.problog = random.Random(seed), problog
        self.count = 0

    def pick(self, *options):
        return self.random.choice(options)

    def number(self, names, depth=1):
        if depth <= 0:
            return self.pick(*names, *names, str(self.random.randrange(5)))
        x, y, k = self.number(names, depth - 1), self.number(names, depth - 1), self.pick(2, 3)
        return self.pick(
            f"({x} + {y})", f"({x} - {y})", f"({x} * {y})", f"(({x} - {y}) // {k})", f"(({x} - {y}) mod {k})",
            f"(({x} - 2) rem {k})", f"abs({x} - {y})", f"min({x}, {y})", f"max({x}, {y})", f"sign({x} - {y})", x,
        )  # fmt: skip

    def test(self, names, depth=1):
        x, y = self.pick(*names), self.pick(*names, "1")
        simple = f"{self.number(names)} {self.pick('<', '=<', '=:=', '=' + chr(92) + '=', '>')} {self.number(names, 0)}"
        if depth <= 0:
            return simple
        other = self.test(names, 0)
        shared = [
            simple,
            f"\\+ ({other})",
            f"({simple} ; {other})",
            f"{x} = {y}",
            f"{x} \\= {y}",
            f"small({x})",
        ]
        if self.problog:
            return self.pick(*shared, f"coin({x})", f"\\+ coin({y})", "lucky")
        return self.pick(
            *shared,
            f"{x} == {y}",
            f"memberchk({x}, [1, {y}])",
            f"forall(member(E, [{x}, {y}]), E < 3)",
        )

    def goal(self, names, level):
        """Return a goal that binds a new variable, and add it to `names`."""
        self.count += 1
        new, x, y, test = f"V{self.count}", self.pick(*names), self.pick(*names), self.test(names)
        three = f"[{x}, {y}, {self.pick(*names)}]"
        options = [
            f"{new} is {self.number(names, 2)}", f"{test}, {new} = {x}", f"member({new}, [{x}, {y}])",
            f"table({x}, {new})", f"({test}, {new} = {x} ; {new} = {y})", f"walk({three}, 0, {new})",
            f"sum_list({three}, {new})", f"max_list({three}, {new})",
            *[f"p{callee}({x}, {y}, {new})" for callee in range(level)] * 3,
        ]  # fmt: skip
        if self.problog:
            options += [f"die({x}, {new})"] * 2
        else:
            options += [
                f"({test} -> {new} = {x} ; {new} is {self.number(names)})", f"once(member({new}, {three}))",
                f"(member({new}, {three}), {new} > 1 -> true ; {new} = 0)", f"({test}, !, {new} = 1 ; {new} = 2)",
                f"findall(F{new}, (member(F{new}, {three}), F{new} > 1), L{new}), length(L{new}, "
                f"{new})",
                f"findall(F{new}, table({x}, F{new}), L{new}), last([0|L{new}], {new})",
                f"aggregate_all(count, member({x}, {three}), {new})", f"msort({three}, [_, {new}, _])",
                f"setof(F{new}, (member(F{new}, {three}), F{new} > 1), [{new}|_])",
                f"bagof(F{new}, table({x}, F{new}), L{new}), length(L{new}, {new})",
                f"sort({three}, [{new}|_])", f"nth0({new}, {three}, {x})", f"phrase(ones({new}), {three}, _)",
                f"exclude(small, {three}, L{new}), sum_list(L{new}, {new})", f"between(1, {x}, {new})",
                f"(member({new}, {three}), {new} > 2 *-> true ; {new} = 9)", f"select({x}, {three}, [{new}|_])",
            ]  # fmt: skip
        names.append(new)
        return self.pick(*options)

    def body(self, names, level):
        goals = [self.goal(names, level) for _ in range(self.random.randint(1, 3))]
        if not self.problog and self.random.random() < 0.4:
            goals.insert(self.random.randint(1, len(goals)), "!")
        return ", ".join([*goals, f"Out is {self.number(names[-2:])}"])

    def source(self):
        lines = [
            ":- use_module(library(lists)).", "small(0). small(1).", "table(0, 2). table(1, 0). table(1, 3). table(3, 3).",
            "walk([], Acc, Acc).",
            f"walk([H|T], Acc, Out) :- H > 1, Next is {self.number(['H', 'Acc'])}, walk(T, Next, "
            "Out).",
            f"walk([H|T], Acc, Out) :- H =< {self.pick(1, 2)}, walk(T, Acc, Rest), Out is Rest + "
            "H.",
        ]  # fmt: skip
        if self.problog:
            lines += [
                "0.3::coin(X).",
                "0.6::lucky.",
                "0.5::die(X, X); 0.2::die(X, 0); 0.1::die(X, Y) :- Y is X + 1.",
            ]
        else:
            lines += ["ones(N) --> [1], ones(M), { N is M + 1 }.", "ones(0) --> []."]
        for level in range(2):
            for _ in range(self.random.randint(1, 3)):
                lines.append(f"p{level}(A, B, Out) :- {self.body(['A', 'B'], level)}.")
        for _ in range(self.random.randint(1, 2)):
            names = ["A", "B", "C", "D"][: 2 if self.problog else 4]
            lines.append(f"logic_forward([{', '.join(names)}], Out) :- {self.body(names, 2)}.")
        return "\n".join(lines)
