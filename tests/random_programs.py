"""Seeded generators of small random rule files, each with `f`, `LABELS` and `LENGTH`."""

import random
import re

LENGTH = 4
HEAD = ["from random_prelude import *"]


class ArithmeticProgram:
    """Integers, lists and nested control flow. It never raises, and should compile whole."""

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
            *HEAD, f"LABELS, LENGTH = range(4), {LENGTH}",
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
            *HEAD, f"LABELS, LENGTH = range(3), {LENGTH}",
            "def f(z):", *indent([*start, *body, f"return {result}"]),
        ])  # fmt: skip


# A capital after $ stands for a random expression: I an integer, N any number, B a test, S a
# string, L a list, T a tuple, E a set, D a dict, G any iterable, X anything. $K is an index.
LEAVES = {
    "I": "z[0]; z[1]; z[2]; z[-1]; a; b; 0; 1; 2; -3",
    "N": "$I; 0.1; 2.5; Fraction(1, 3); FLOATS[$K]; REALS[$K]; MONEY[$K]; True; NARROW[$K]",
    "B": "($I < $I); ($I == $I); ($I != $I); ($I >= $I); ($I <= $I); ($I > $I); MASK[$K]",
    "S": "text; 'ab'; ''; str($I); WORDS[$K]; 'ab1 '[$K]; ''.join(map(str, z))",
    "L": "z; items; z[1:]; [$I, $I]; TABLE; []; [v for v in z if v]",
    "T": "tuple(z); ($I, $I); (); POINTS[$K]; (0, 1)",
    "E": "seen; set(z); {$I, $I}; {0, 1, 2}; FROZEN; frozenset(z); {8, 16, 0}",
    "D": "table; NAMES; {0: $I, 1: $I}; Counter(z); SHELVES; ORDERED; LENIENT",
    "G": "$L; $L; $T; $E; $D; range($K); QUEUE; BACKWARDS; W; rest",
    "X": "$I; $N; $B; $S; $L; $T; $E; $D; None; MIXED[$K]; COINS[$K]; LEVELS[$K]; LETTERS[$K]; "
    "CARDS[$K]; ANY; SHOUTED; BACKWARDS; QUEUE; TEXTS; SHELVES.keys(); W[$K]; math.nan",
    "K": "(z[0] % 4); (z[1] % 4); (z[2] % 4); 0; 1",
}
FORMS = {
    "I": "($I + $I); ($I - $I); ($I * $I); ($I // $I); ($I % $I); ($I ** 2); ($I << $K); ($I >> 1); "
    "($I & $I); ($I | $I); ($I ^ $I); (-$I); (+$B); (~$I); ($B + $B); abs($I); divmod($I, 3)[$K % 2]; "
    "len($G); len($S); sum($G); sum($G, $I); max($G); min($G, default=$I); max($I, $I); "
    "min($G, key=lambda v: -v); max($G, key=abs, default=0); math.prod($G); math.gcd($I, $I); "
    "$L[$I]; $T[$K]; $D[$I]; STOCK[$I]; $D.get($I, $I); $L.count($X); $L.index($I); $S.count('1'); "
    "$S.count('ab'); $S.find('b'); int($S); int($S, 4); int($N); int($B); round($N); ord($S); "
    "($I if $B else $I); ($I or $I); ($I and $I); helper($I, $I); helper(q=$I, p=$I); cached($I); "
    "passes_on($I, by=$I); helper(*$T); worth(1, table); total($L); require($I); bump(items, $I); "
    "ACTIONS[$K]($I, $I); COINS[$K].value; CARDS[$K].rank; CARDS[$K].double; POINTS[$K].x; W[$K]; "
    "LEVELS[$K]; next(iter($G), $I); next(rest); functools.reduce(operator.sub, $G, $I); "
    "functools.reduce(lambda u, v: 2 * u + v, $G); functools.partial(helper, by=2)($I); "
    "operator.itemgetter(1)($L); $I.bit_length(); (a := $I); pow($I, 2, 3); (lambda v=$I: v + b)(); "
    "max((len(list(g)) for _, g in itertools.groupby($G)), default=0); len(list(itertools.groupby($G)))",
    "N": "($N + $N); ($N - $N); ($N * $N); ($N / $N); ($N // $N); ($N % $N); ($I / $I); (-$N); "
    "abs($N); ($N ** 0.5); ($I ** $I); Fraction($I, $I); Fraction($N); float($I); round($N, 2); "
    "sum(FLOATS[v % 4] for v in $G); sum([$N, $N, $N]); sum(v / 10 for v in $G); math.fsum($G); "
    "sum((Fraction(v, 3) for v in $G), $N); max($N, $N); min([$N, $N]); math.sqrt($I); math.floor($N); "
    "math.prod([$N, $N]); statistics.mean($G); statistics.median($G); ($N if $B else $N); np.sqrt($I); "
    "np.median($L); np.zeros(2)[0]; np.sum($L); np.mean($L); np.ptp($L); np.polyval($L, 2)",
    "B": "($X == $X); ($X != $X); ($N < $N); ($N == $N); ($S == $S); ($S < $S); ($L == $L); ($L < $L); "
    "($T >= $T); ($E == $E); ($E <= $E); ($E < $E); ($E > $E); ($E >= $E); ($D == $D); ($X in $G); "
    "($I in $G); ($I not in $G); ($S in $S); ($X in $X); ($S in TEXTS); ($S in LETTERS); ($T in ORDERED); "
    "($E == $D.keys()); ($G == $G); ($X is None); ($X is $X); ($B is True); ($L is $L); "
    "(COINS[$K] is Coin.DIME); (not $X); bool($X); bool($G); ($B and $B); ($B or $B); ($B & $B); "
    "($B ^ $B); ($B | $B); (0 < $I <= $I); all($G); any($G); all($B for v in $G); "
    "any(v > $I for v in $G); isinstance($X, int); isinstance($X, (str, tuple, set)); "
    "isinstance($G, list | dict); (type($X) is int); $S.isdigit(); $S.isalpha(); $S.startswith($S); "
    "$E.issubset($G); $E.issuperset($G); CARDS[$K].beats($I); (CARDS[$K] < CARDS[$K]); "
    "bool(re.match('a+b', $S)); (sorted($L) == $L); (z == [2, 0, 1]); ($I in range(1, 3))",
    "S": "($S + $S); ($S * $K); $S[::-1]; $S[$K:]; $S[$I]; str($X); repr($X); str($S); f'{$I}-{$N}'; "
    "f'{$I:02d}'; f'{$X!r}'; f'{$S!s:>3}'; f'{$S}'; format($N, '.1f'); ('%s' % $X); ('%d%s' % ($I, $S)); "
    "'{}.{}'.format($X, $I); ''.join(str(v) for v in $G); '-'.join([$S, $S]); ''.join(sorted($S)); "
    "''.join(WORDS[v % 4] for v in z); $S.strip(); $S.lstrip('0'); $S.rstrip('b1'); $S.upper(); "
    "$S.lower(); str.upper($S); $S.replace('-', ''); $S.replace('1', 'xy'); $S.replace('ab', ''); "
    "$S.zfill(3); chr(97 + $K); bin($I); COINS[$K].name; CARDS[$K].suit; ($S if $B else $S); ($S or $S)",
    "L": "list($G); sorted($G); sorted($G, reverse=True); sorted($G, key=lambda v: v % 2); ($L + $L); "
    "($L * $K); $L[::-1]; $L[$K:]; $L[:-1]; $L[::2]; $L[-2:]; $L.copy(); [*$G, $I]; "
    "[v + $I for v in $G]; [v for v in $G if v != $I]; [u * v for u in $G for v in $T]; "
    "[len(p) for p in prefixes($G)]; [len(p) for p in list(prefixes($G))]; ($L if $B else $L); "
    "[sum(g) for _, g in itertools.groupby($G)]; [sum(g) for _, g in list(itertools.groupby($G))]; "
    "[i * v for i, v in enumerate($G, 1)]; [u - v for u, v in zip($G, $G)]; ($L or $L); "
    "[a for a in $G]; NAMES.get($I + 9, items); np.array($L).tolist()",
    "T": "tuple($G); tuple(v for v in $G); ($X, $X); ($T + $T); $T[1:]; divmod($N, 2); (*$G,); "
    "max(enumerate($G), key=lambda p: p[1]); next(itertools.pairwise($G)); min($D.items())",
    "E": "set($G); frozenset($G); {v % 2 for v in $G}; ($E | $E); ($E & $E); ($E - $E); ($E ^ $E); "
    "{$X, $X}; $E.union($G); $E.intersection($G); $E.difference($G); $E.copy(); {8 * $I, 8, 0}",
    "D": "dict($D); dict(enumerate($G)); dict(zip('ab', $G)); {v: $I for v in range(2)}; {$X: $I}; "
    "{**$D, 1: $I}; Counter($G); Counter(MIXED[v % 4] for v in z); $D.copy(); defaultdict(int); "
    "dict(x=$I); ($D if $B else $D)",
    "G": "$L; $T; $E; $D; $D.keys(); $D.values(); iter($G); reversed($G); range($I); running($G); "
    "(v * $I for v in $G); (v for v in $G if v not in items); map(abs, $G); map(lambda v: v + a, $G); "
    "map(operator.mul, $G, $G); filter(None, $G); filter(lambda v: v not in seen, $G); "
    "itertools.chain($G, $G); itertools.islice($G, 2); itertools.accumulate($G); "
    "itertools.accumulate($G, max, initial=$I); map(sum, itertools.combinations($G, 2)); "
    "map(sum, itertools.product($G, $T)); (p[0] for p in itertools.permutations($G, 2)); "
    "(u - v for u, v in itertools.pairwise($G)); map(sum, zip($G, itertools.count(1))); "
    "map(sum, zip($G, itertools.cycle([1, 3]))); map(sum, zip($G, $G, strict=True)); "
    "map(sum, itertools.zip_longest($G, $G, fillvalue=5)); (k for k, _ in itertools.groupby($G))",
    "X": "$I; $N; $B; $S; $L; $T; $E; $D; ($X if $B else $X); ($X or $X); (-$X); ($X + $X); ($X * $I)",
    "K": "($I % 4)",
}
STATEMENTS = (
    "a = $I; b += $I; a, b = b, $I; a, *items = $G; a, b = $G; text += $S; text = $S; items = $L[:]; "
    "items += $G; items *= 2; items.append($I); items.extend($G); items.insert($K, $I); items.reverse(); "
    "items.sort(); items.sort(key=abs, reverse=True); items.remove($I); a = items.pop(); b = items.pop(0); "
    "items.clear(); items[$I] = $I; items[1:] = $G; del items[0]; alias = items; alias.append($I); "
    "alias += [$I]; z[$K] = $I; seen.add($X); seen.update($G); seen.discard($I); seen.remove($I); "
    "seen |= set($G); seen -= {$I}; table[$I] = $I; table[$K] += 1; table.setdefault($I, $I); "
    "table = dict($D); rest = iter($G); rest = map(lambda v: v + b, $L); assert $B; b = require($I); "
    "raise BadError($I); raise KeyError; return $I; return None"
)
BLOCKS = (
    "if $B:|...; if $B:|...|else:|...; for v in $G:|...; for v in $G:|    if $B: break|...|else:|...; "
    "for v in $G:|    if v == $I: continue|    a += v|...; for _ in range(2):|...; "
    "try:|...|except ValueError:|...; try:|...|except (ZeroDivisionError, LookupError) as e:|...|else:|...; "
    "try:|...|finally:|...; try:|...|except KeyError:|    raise BadError from None|except Exception:|...; "
    "try:|...|except IndexError:|    b = 7|    raise; n = $K|while n > 0:|    n -= 1|    b += n; "
    "match $X:|    case [u, *_]: a = 5|    case 1: a = 6|    case None: a = 7; "
    "def inner(v):|    nonlocal b|    b += v|inner($I)"
)


class MixedProgram:
    """Every operator and built-in, on values of the right type and now and then a wrong one."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, options):
        return self.random.choice(options.split("; "))

    def fill(self, template, depth):
        def expression(match):
            kind = "X" if self.random.random() < 0.01 and match[1] != "K" else match[1]
            is_leaf = depth <= 0 or self.random.random() < 0.4
            text = self.fill(self.pick((LEAVES if is_leaf else FORMS)[kind]), depth - 1)
            return f"({text})" if text[0] in "-0123456789{" else text

        return re.sub(r"\$([A-Z])", expression, template)

    def block(self, depth):
        if not depth or self.random.random() < 0.5:
            return [self.fill(self.pick(STATEMENTS), 1)]
        return [
            filled
            for line in self.pick(BLOCKS).split("|")
            for filled in (indent(self.block(depth - 1)) if line == "..." else [self.fill(line, 1)])
        ]

    def draft(self):
        labels = self.random.choice([*["range(4)"] * 4, "[-1, 0, 2, 9]", "[0, 1, True, 2.0]"])
        start = [
            "a, b, text, items, seen, table = z[0], 1, 'a', [z[1], 2], {1}, {0: 1, 1: z[2]}",
            "alias, rest = [0], iter([1, z[2], 2])",
        ]
        body = [line for _ in range(self.random.randrange(3)) for line in self.block(2)]
        result = self.fill(self.pick("$I; $I; $N; $B; $B; $B; $S; $L; $T; list($G); sorted($E)"), 2)
        state = ", (a, b, text, items, alias, sorted(table.items()), len(seen))" if body else ""
        body = [*body, f"return {result}{state * self.random.randrange(2)}"]
        if self.random.random() < 0.3:
            body = ["try:", *indent(body), "except Exception:", "    return 'caught', a, b"]
        return "\n".join(
            [*HEAD, f"LABELS, LENGTH = {labels}, 3", "def f(z):", *indent(start + body)]
        )

    def source(self):
        while True:
            try:
                compile(source := self.draft(), "", "exec")
            except SyntaxError:  # Such as quotes within an f-string, or := within a comprehension.
                continue
            return source


def program(seed):
    """Return the text of a rule file."""
    kind = {0: ArithmeticProgram, 1: NumpyProgram}.get(seed % 10, MixedProgram)
    return kind(seed).source()


def indent(lines):
    return ["    " + line for line in lines]
