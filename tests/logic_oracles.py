"""What a file's queries answer, by a fresh `swipl` and by ProbLog itself. Nothing here uses ablkit.

Each gives, for every query and sequence, its answers as Python values, or None where it raises.
"""

import json
import subprocess
import sys
from fractions import Fraction
from math import inf, nan

# It calls no library, so that the file alone decides which are loaded.
DRIVER = r"""
:- module(oracle, []).
each([X|_], X).
each([_|T], X) :- each(T, X).
all(Queries, Rows) :- each(Queries, Query), each(Rows, Row), one(Query, Row), fail.
all(_, _).
one(Query, Row) :-
    (   catch(findall(Y, call(user:Query, Row, Y), Ys), _, fail), ground(Ys) -> show(Ys) ; write('None') ), nl.
show(X) :- is_list(X), !, write('('), ( each(X, Item), show(Item), write(','), fail ; write(')') ).
show(X) :- compound(X), !, X =.. Parts, show(Parts).
show(X) :- integer(X), !, write(X).
show(X) :- rational(X, N, D), !, format('Fraction(~d,~d)', [N, D]).
show(X) :- float(X), !, ( X =\= X -> write(nan) ; abs(X) > 1.0e308 -> ( X < 0 -> write('-inf') ; write(inf) ) ; format('~25e', [X]) ).
show(X) :- atom_string(X, S), ( S == "true" -> write('True') ; S == "false" -> write('False') ; writeq(S) ).
"""


def swipl_answers(path, queries, rows):
    (driver := path.with_name("oracle.pl")).write_text(DRIVER)
    goal = f"oracle:all([{','.join(queries)}], [{','.join(rows)}])"
    command = ["swipl", "-q", "-f", "none", "-g", goal, "-t", "halt", driver, path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    return _grouped(done.stdout.splitlines(), queries, rows)


def _grouped(lines, queries, rows):
    assert len(lines) == len(queries) * len(rows)
    values = (eval(line, {"Fraction": Fraction, "inf": inf, "nan": nan}) for line in lines)
    return {query: [next(values) for _ in rows] for query in queries}


class ProbLogOracle:
    """This file as a script, since importing ProbLog changes a process."""

    def __enter__(self):
        command = [sys.executable, "-W", "ignore", __file__]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def __call__(self, path, queries, rows):
        print(json.dumps([str(path), queries, rows]), file=self.process.stdin, flush=True)
        return _grouped(json.loads(self.process.stdout.readline()), queries, rows)


def _value(term):
    if term.is_constant():
        return _atom(term.value[1:-1]) if isinstance(term.value, str) else term.value
    items, rest = [], term
    while rest.signature == "./2":
        items.append(_value(rest.args[0]))
        rest = rest.args[1]
    if rest.functor == "[]":
        return tuple(items)
    name = "[|]" if items else term.functor.strip("'")
    return (name, *map(_value, term.args)) if term.args else _atom(name)


def _atom(name):
    return {"true": True, "false": False}.get(name, name)


def _infer(program, goals):
    """Return each goal's pairs of an answer and its probability."""
    from problog import engine, formula, get_evaluatable

    ground, grounder = formula.LogicFormula(), engine.DefaultEngine()
    try:
        for goal in goals:
            grounder.ground(program, goal, ground, label="query")
        found = get_evaluatable("ddnnf").create_from(ground).evaluate()
        return [
            [
                (_value(t.args[1]), p)
                for t, p in found.items()
                if p > 0 and t.args[0] == goal.args[0]
            ]
            for goal in goals
        ]
    except Exception:
        return [None] if len(goals) == 1 else [_infer(program, [goal])[0] for goal in goals]


def _serve():
    from problog import engine, logic, program

    for request in sys.stdin:
        path, queries, rows = json.loads(request)
        prepared = engine.DefaultEngine().prepare(program.PrologFile(path))
        lists = [logic.Term.from_string(f"f({row})").args[0] for row in rows]
        goals = [[logic.Term(query, labels, None) for labels in lists] for query in queries]
        print(json.dumps([repr(x) for some in goals for x in _infer(prepared, some)]), flush=True)


if __name__ == "__main__":
    _serve()
