"""Seeded random logic programs, many to a file.

A template's holes are filled anew each time: `$i` an integer, `$e` an integer expression, `$f`
any numeric one, `$x` any term, `$v` one in a variable, `$l` and `$m` lists of integers and of terms, `$t` a test, `$g` a
goal that binds `$N`, the new variable. `$A` to `$C` are variables of this use alone.
"""

import random
import re
from dataclasses import dataclass
from fractions import Fraction


def lines(text):
    return [line.strip() for line in re.split(r"\n| {3,}", text) if line.strip()]


@dataclass
class Dialect:
    integers: list
    numbers: list
    tests: list
    to_integer: list
    to_term: list
    constants: list
    label_sets: list
    lengths: list
    headers: list
    helpers: str
    goals: int
    cuts: float


INTEGERS = lines(r"""
    $e + $e   $e - $e   $e * $e   $e // 2   $e // (-3)   $e mod 3   $e mod (-2)   $e rem 3   $e div 2
    abs($e)   min($e, $e)   max($e, $e)   sign($e)   - $e   + $e   $e /\ $e   $e \/ $e   $e xor $e
    $e >> 1   $e << 2   $e ** 2   2 ^ abs($i mod 4)   \ $e   $e // (abs($i) + 1)   $e mod (abs($i) + 1)
    $e rem (abs($i) + 1)   $e div (abs($i) + 1)   truncate($f)   floor($f)   ceiling($f)   round($f)   integer($f)
""")
NUMBERS = lines(r"""
    $e / 2   $f / 4   $f + $f   $f - $f   $f * $f   - $f   abs($f)   float($e)   $i * 0.1   $i / (abs($i) + 1)
    min($f, $f)   max($f, $f)   sqrt(abs($i))   $f ** 2   pi * $i   $i + 0.5   $e / 3
""")
RISKY = lines(r"$e / $i   $e // $i   $e mod $i   $e rem $i   $f / $f   $v + 1   1 << $i   2 ** $i")
TESTS = lines(r"""
    $e < $i   $e =< $i   $e > $i   $e >= $i   $e =:= $i   $e =\= $i   $f < $f   $f =:= $f   $f >= $i
    $x = $x   $x \= $x   $x == $x   $x \== $x   $x @< $x   $x @=< $x   $i @> $i   $i * 1 @>= $i * 2   $i @< 10
    \+ ($t)   not(small($i))   ($t ; $t)   ($t, $t)   small($x)   true   (fail ; $t)   (false ; $t)
    var($x)   nonvar($x)   atom($x)   integer($x)   float($x)   number($x)   atomic($x)   compound($x)
    is_list($x)   ground($x)   callable($x)   is_list([$x|_])   ground(f($x, _))   memberchk($x, $m)   member($x, $m)
    between(0, $i, $i)   is_set($m)   subset($l, $l)   maplist(small, $l)   forall(member($A, $l), small($A))
    f($x, $A) = f($A, $x)   [$x|_] \= $m   length($m, 2)   call(small, $i)   prefix([$i], $l)   same_length($l, $m)
""")
TO_INTEGER = lines(r"""
    $N is $e   $N is $e   $t, $N = $i   $t, $N = $i   member($N, $l)   table($i, $N)   ($t, $N = $i ; $g)   walk($l, 0, $N)
    sum_list($l, $N)   max_list($l, $N)   min_list($l, $N)   nth0($N, $m, $x)   $A is $i mod 2, nth0($A, $l, $N)
    $A is $i mod 3, nth1($A, $l, $N)   length($m, $N)   select($i, $l, [$N|_])   last($l, $N)   reverse($l, [$N|_])
    append(_, [$N|_], $l)   append($l, $l, [_, _, $N|_])   $A is $i mod 3, between(0, $A, $N)   $A is abs($i), succ($A, $N)
    plus($i, $i, $N)   once(member($N, $l))   sort($l, [$N|_])   foldl(add, $l, 0, $N)   maplist(add(1), $l, [$N|_])
    include(small, $l, $A), length($A, $N)   exclude(small, $l, $A), sum_list($A, $N)   call(add($i), $i, $N)
    findall($A, (member($A, $l), $A > 0), $B), length($B, $N)   findall($A, table($i, $A), $B), last([0|$B], $N)
    functor(f($x, $x), _, $N)   nextto($i, $N, $l)   partition(small, $l, $A, _), length($A, $N)
    $A is $i mod 3, length($B, $A), length($B, $N)   $A =.. [add, $i, $i], call($A, $N)
""")
TO_TERM = lines(r"""
    $N is $f   $N is $f   member($N, $m)   $N = f($x, $x)   $N = $m   f($x) =.. $N   $N =.. [g, $x]   arg(1, f($x, $x), $N)
    sort($m, $N)   compare($N, $x, $x)   reverse($m, $N)   select($x, $m, $N)   selectchk($x, $m, $N)   delete($m, $x, $N)
    subtract($l, $l, $N)   intersection($l, $l, $N)   union($l, $l, $N)   flatten([$l, [$l]], $N)
    list_to_set($l, $N)   name_of($x, $N)   ($N = $x ; $N = $x)   permutation([$x, $x], $N)   numlist(0, 2, $N)
    maplist(add, $l, [1, 2|_], $N)   memberchk($x-$N, [$x-1, $x-2])
""")
HELPERS = r"""
small(0). small(1).
table(0, 2). table(1, 0). table(1, 3). table(3, 3). table(2, 1).
name_of(1, one). name_of(1.0, real). name_of(true, yes). name_of(a, 'A b'). name_of(0, []). name_of(f(_, X), X).
add(A, B, C) :- C is A + B.
walk([], Acc, Acc).
walk([H|T], Acc, Out) :- H > 1, Next is 2 * Acc - H, walk(T, Next, Out).
walk([H|T], Acc, Out) :- H =< 2, walk(T, Acc, Rest), Out is Rest + H.
"""

PROLOG = Dialect(
    integers=[*INTEGERS, "gcd($e, $e)", "msb(abs($e) + 1)"],
    numbers=[*NUMBERS, "$e rdiv 3", "$e rdiv (abs($i) + 1)", "[2]", "$i * 1.0e17 + $i"],
    tests=TESTS
    + lines(r"""
        $e rdiv 10 =:= $i * 0.1   $e rdiv 3 > $i / 3   2 ** 53 + $e > 2.0 ** 53   dif($x, $x)   ($t -> $t ; $t)   ($t *-> $t)   once(($t))   ignore(($t))   forall(member($A, $l), ($A > 0, $t))
        call(($t, !))   $A = !, call((member($B, $l), $A, $B > 1))   $x =@= $x   rational($x)   string($x)   ord_memberchk($i, [0, 2])
        catch((risky($i), $t), _, ($t))   catch(\+ risky($i), low(_), fail)   catch(($t, throw(t), fail ; $t), t, ($t))
        catch($R > 0, error(_, _), ($t))   phrase(([$x], ones(_)), $m, _)   maplist([$A]>>($A >= $i), $l)
    """),
    to_integer=TO_INTEGER
    + lines(r"""
        ($t -> $g ; $g)   ($t -> $g)   ($g, $N > 1 -> true ; $N = 0)   ($t, !, $g ; $g)   ($g, $N > 0 *-> true ; $N = 9)
        ($g, ! ; $g)   once(($g))   call(($g ; $g))   aggregate_all(count, member($x, $m), $N)   sumlist($l, $N)
        aggregate_all(sum($A * 2), table($i, $A), $N)   aggregate_all(max($A), (member($A, $l), $A < 2), $N)
        aggregate_all(min($A), table($i, $A), $N)   aggregate_all(bag($A), table($i, $A), [$N|_])   msort($l, [_, $N|_])
        setof($A, (member($A, $l), $A > 0), [$N|_])   bagof($A, $B^table($B, $A), $C), nth1($N, $C, $i)
        bagof($A, table($N, $A), [_, _])   phrase(ones($N), $m, _)   max_member($N, $l)   min_member($N, $l)
        include([$A]>>($A = $i), $l, $B), length($B, $N)   include({$N}/[$A]>>($A = $N), $l, _)   nth1($N, $m, $x)
        foldl([$A, $B, $C]>>($C is $B * 2 + $A), $l, 0, $N)   $A = $i, maplist([$B, $C]>>($C = $A), [1], [$D]), (var($D) -> $N = -1 ; $N = $D)
        foldl(add3, [$i, $i], [$i, $i], 0, $N)   twice(add($i), $i, $N)   nth0($i, $l, $N)   divmod($i, 2, $N, _)   seen($i, $N)
        catch(($g), _, $N = -1)   catch((risky($i), $g), low($N), true)   catch(($g, risky($N)), low(_), $g)
        catch(catch((risky($i), $g), low(0), $g), _, $g)   catch((member($N, $l), risky($N), !), _, $N = 7)
        catch(($g ; throw(late)), late, $N = 5)   catch((once(($g ; throw(never))), $t), _, $N = 6)
        catch((findall($A, (member($A, $l), risky($A)), $B), length($B, $N)), $C, ($C = low($N) -> true ; $N = 8))
        catch(checked_sum($l, 0, $N), _, $N = -2)   catch((risky($i) -> $g ; $g), high, $g)   catch(($g, (risky($i) *-> true ; fail)), _, $N = 4)
        catch((forall(member($A, $l), risky($A)), $g), low($N), true)   catch((include(risky, $l, [$N|_])), _, $N = 3)
        catch($N is $e // $i, error(evaluation_error(zero_divisor), _), $N = 0)   catch(atom_length($x, $N), _, $N = 0)
        catch((maplist(risky, $l), $g), _, $g)   pairs_keys([$i-a, $i-b], [_, $N])   pairs_values([a-$i], [$N])
    """),
    to_term=TO_TERM
    + lines(r"""
        msort($m, $N)   setof($A, member($A, $m), $N)   findall($A-$B, (member($A, $l), table($A, $B)), $N)   list_to_set($m, $N)
        max_member($N, $m)   sum_list([$i, 0.5], $N)   copy_term($x, $N)   keysort([$i-a, $i-b], $N)   clumped($l, $N)
        atomic_list_concat($l, $N)   catch($N is $R, error($A, _), functor($A, $N, _))   catch($N is $R + $R, error($A, _), $A = evaluation_error($N))
        $N is $R   maplist(letter, $l, $A), string_chars($B, $A), ($B == "ab" -> $N = yes ; string_chars($B, $N))
        maplist(letter, $l, $A), string_chars($N, $A)   maplist(letter, $l, $A), string_chars("aba", $A), $N = $A
        maplist(letter, $l, $A), reverse($A, $B), string_chars($C, $A), string_chars($D, $B), ($C = $D -> $N = $x ; string_length($C, $N))
        append([$l, $l], $N)   pairs_keys_values($N, [$x], [$x])   sort([$i, $i], [$i, 1.0]), $N = $x   $N = "text"   maplist(add3, [$i], [$i], [$i], $N)
    """),
    constants=lines('a   b   []   1   1.0   0.0   (-0.0)   true   f(1)   "s"   \'A b\'   [1]'),
    label_sets=[[0, 1, 2], [0, 1, 3], [-1, 0, 2], [0, 1, 2], [1, 2.5, "a"], [0, "b", Fraction(1, 2)], [1, 1.0, True]],
    lengths=[2, 2, 2, 3],
    headers=lines(r"""
        %   %   %   %   :- use_module(library(apply)).   :- use_module(library(yall)).   :- use_module(library(apply_macros)).
        :- use_module(library(clpfd)).   :- set_prolog_flag(prefer_rationals, true).   :- set_prolog_flag(double_quotes, codes).
        :- set_prolog_flag(float_zero_div, infinity).   :- set_prolog_flag(occurs_check, true).   :- set_prolog_flag(optimise, true).
        :- set_prolog_flag(float_rounding, to_positive).   :- op(200, xfy, mod).   :- maplist([X]>>atom(X), [a]).
    """),
    helpers=HELPERS
    + r"""
ones(N) --> [1], ones(M), { N is M + 1 }.
ones(0) --> [].
add3(A, B, C, D) :- D is A * B + C.
:- meta_predicate twice(2, ?, ?).
twice(G, A, C) :- call(G, A, B), call(G, B, C).
:- dynamic seen/2.
seen(0, 1). seen(2, 0).
letter(N, C) :- ( N mod 2 =:= 0 -> C = a ; C = b ).
risky(N) :- N < 1, throw(low(N)).
risky(N) :- N =\= 2.
risky(N) :- N > 2, throw(high).
checked_sum([], S, S).
checked_sum([H|T], S0, S) :- risky(H), S1 is S0 + H, checked_sum(T, S1, S).
checked_sum([_|T], S0, S) :- checked_sum(T, S0, S).
""",
    goals=3,
    cuts=0.3,
)  # fmt: skip

PROBLOG = Dialect(
    integers=[*INTEGERS, "$e # $e", "$e >< $e"],
    numbers=[*NUMBERS, "$f // 2", "exp($i mod 2)"],
    tests=TESTS + lines(r"coin($i)   \+ coin($x)   lucky   \+ lucky   simple($x)   once(coin($i))   wet($i)") * 2,
    to_integer=TO_INTEGER
    + lines(r"die($i, $N)   die($i, $N)   max_member($l, $N)   min_member($l, $N)   select_uniform(id, [$i, $i], $N, _)"),
    to_term=[*TO_TERM, "$N is $R", "atom_number($N, $i)", "select_weighted(w, [1, 3], [$x, $x], $N, _)"],
    constants=lines("a   b   []   1   1.0   0.0   true   f(1)   \"s\"   'A b'   [1]   '1'   10"),
    label_sets=[[0, 1], [1, 2], [-1, 3], [0, 2], [2, 10], [2.5, "a"], [0, "1"], [1, 1.0], [1, True]],
    lengths=[2],
    headers=[":- use_module(library(lists)).\n:- use_module(library(apply))."],
    helpers=HELPERS
    + r"""
0.3::coin(X).
0.6::lucky.
0.5::die(X, X); 0.2::die(X, 0); 0.1::die(X, Y) :- Y is X + 1.
P::wet(X) :- P is 1 / (2 + abs(X)).
0.25::wet(X) :- coin(X).
""",
    goals=2,
    cuts=0,
)  # fmt: skip


def spell(label):
    """Write a label as a term."""
    if isinstance(label, Fraction):
        return f"{label.numerator}r{label.denominator}"
    if isinstance(label, str):
        return label if label.isalpha() else f"'{label}'"
    return str(label).lower()


class Body:
    """The goals of one clause."""

    def __init__(self, file, integers, terms):
        self.file, self.dialect, self.pick = file, file.dialect, file.random.choice
        self.integers, self.terms = integers, terms

    def fill(self, template, depth, new=None):
        own = {"N": new}

        def hole(match):
            if match[1] in "ABCDN":
                return own.setdefault(match[1], self.file.variable())
            return self.part(match[1], depth, new)

        return re.sub(r"\$(\w)", hole, template)

    def part(self, kind, depth, new):
        dialect, pick = self.dialect, self.pick
        if kind == "i":
            return pick([*self.integers * 3, *self.integers[-1:] * 2, pick("0123")])
        if kind == "v":
            return pick(self.terms)
        if kind == "x":
            return pick([*self.terms * 2, *self.integers, pick(dialect.constants)])
        if kind in "lm":
            items = ["$i" if kind == "l" else "$x"] * pick([2, 3])
            return self.fill(f"[{', '.join(items)}]", 0)
        if kind in "ef" and (depth <= 0 or pick([0, 1])):
            return self.part("i", 0, new)
        if depth <= 0 and kind in "tg":
            return self.fill(
                pick(TESTS[:13] if kind == "t" else TO_INTEGER[:1] + TO_INTEGER[4:6]), 0, new
            )
        options = {
            "e": dialect.integers,
            "f": dialect.numbers,
            "R": RISKY,
            "t": dialect.tests,
            "g": dialect.to_integer,
        }
        text = self.fill(pick(options[kind]), depth - 1, new)
        return f"({text})"

    def text(self, helper=None):
        goals = []
        for _ in range(self.file.random.randint(1, self.dialect.goals)):
            new, is_integer = self.file.variable(), self.pick([True, True, False])
            options = self.dialect.to_integer if is_integer else self.dialect.to_term
            if helper and is_integer and self.pick([0, 1]):
                options = [f"{helper}($i, $x, $N)"]
            goals.append(self.fill(self.pick(options), 2, new))
            (self.integers if is_integer else self.terms).append(new)
        if self.file.random.random() < self.dialect.cuts:
            goals.insert(self.file.random.randint(1, len(goals)), "!")
        return ", ".join(goals), new


class RandomFile:
    """Programs with the queries `q0/2`, `q1/2` and so on, over one set of labels."""

    def __init__(self, dialect, seed, count):
        self.dialect, self.random, self._variables = dialect, random.Random(seed), 0
        self.labels = self.random.choice(dialect.label_sets)
        self.length = self.random.choice(dialect.lengths)
        self.header = self.random.choice(dialect.headers)
        self.programs = {f"q{i}": self.program(i) for i in range(count)}
        values = [f"value({spell(label)}, {i})." for i, label in enumerate(self.labels)]
        self.text = "\n".join([self.header, dialect.helpers, *values, *self.programs.values(), ""])

    def variable(self):
        self._variables += 1
        return f"V{self._variables}"

    def program(self, number):
        clauses, helper = [], self.random.choice([None, f"p{number}"])
        for _ in range(self.random.randint(1, 2) if helper else 0):
            body = Body(self, ["I"], ["X"])
            clauses.append(f"{helper}(I, X, Out) :- {body.text()[0]}, Out = {body.integers[-1]}.")
        names = [f"Z{i}" for i in range(self.length)]
        plain = all(type(label) is int for label in self.labels)
        for _ in range(self.random.choice([1, 1, 2])):
            body = Body(self, list(names) if plain else [f"I{name}" for name in names], list(names))
            start = "" if plain else "".join(f"value({name}, I{name}), " for name in names)
            goals, last = body.text(helper)
            out = body.fill(self.random.choice(["$N", "$N", "[$N, $i]"]), 0, last)
            clauses.append(f"q{number}([{', '.join(names)}], Out) :- {start}{goals}, Out = {out}.")
        return "\n".join(clauses)
