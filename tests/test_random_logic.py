"""Deduction and compiled spaces equal what the engines make of the file by themselves.

The self-check is off. `ABLKIT_FUZZ=100 pytest -s` runs 20,000 programs for each backend.
"""

import itertools
import math
import os
import traceback
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pytest

from ablkit import load_kb
from ablkit import symbolic as sym
from ablkit.exceptions import KnowledgeError, UnsupportedError
from ablkit.logic._builtins import MODELS
from ablkit.logic._evaluation import _ON_INTEGERS
from ablkit_prolog._arithmetic import OPERATIONS
from logic_oracles import ProbLogOracle, swipl_answers
from random_logic import PROBLOG, PROLOG, RandomFile, spell

SCALE = int(os.environ.get("ABLKIT_FUZZ", "1"))
FIRST_SEED = int(os.environ.get("ABLKIT_SEED", "0"))
FILES, PROGRAMS = 4 * SCALE, 50

pytestmark = pytest.mark.usefixtures("no_safety_net")


def check_chances(got, expected):
    """Compare with pairs of an answer and its probability, of which several may be one target."""
    got = got if isinstance(got, Mapping) else dict.fromkeys(got, 1.0)
    assert {repr(x) for x in got if x != x} == {repr(x) for x, _ in expected if x != x}
    assert {x for x in got if x == x} == {x for x, _ in expected if x == x}
    for target, chance in got.items():
        parts = [p for x, p in expected if x == target] or [chance]
        assert max(parts) - 1e-9 <= chance <= sum(parts) + 1e-9, target


def check_deduction(kb, sequences, expected, ordered):
    sound = [(z, pairs) for z, pairs in zip(sequences, expected, strict=True) if pairs is not None]
    answers = kb.solve([z for z, _ in sound], [None] * len(sound))
    for (z, pairs), got in zip(sound, answers, strict=True):
        if ordered:
            assert repr(got) == repr(tuple(x for x, _ in pairs)), z
        check_chances(got, pairs)
    if None in expected:
        with pytest.raises(KnowledgeError):
            kb.solve([sequences[expected.index(None)]], [None])


def check_trace(kb, labels, codes, expected):
    """Return whether the interpreter follows every sequence that does not raise."""
    pool = sym.Pool(len(codes[0]), len(labels))
    labels = [pool.table(i, labels) for i in range(pool.length)]
    with sym.deep_recursion():
        try:
            program = kb.trace(pool, labels, None)
            traced = [program.evaluate(row) for row in codes]
        except UnsupportedError:
            return False
    for row, got, pairs in zip(codes, traced, expected, strict=True):
        if got is not None:
            assert pairs is not None, f"{row} raises"
            check_chances(got, pairs)
    return traced.count(None) == expected.count(None)


def check_spaces(kb, codes, expected):
    """Compare the rarest and the commonest target, by their totals under random scores."""
    counts = Counter(x for pairs in expected for x in {x for x, _ in pairs if "nan" not in repr(x)})
    ranked = sorted(counts, key=lambda x: (counts[x], repr(x)))
    scores = np.random.default_rng(0).normal(size=(len(codes[0]), len(kb.labels)))
    weights = np.exp(scores[np.arange(len(codes[0])), np.array(codes)].sum(axis=1))
    for target in dict.fromkeys([*ranked[:1], *ranked[-1:]] or ["no such target"]):
        found = [[p for x, p in pairs if is_close(x, target)] for pairs in expected]
        space = kb.space(target, len(codes[0]))
        assert space.exact and space.count() == sum(map(bool, found)), target
        if counts:
            least = weights @ [max(chances, default=0) for chances in found]
            most = weights @ [min(1, sum(chances)) for chances in found]
            assert least - 1e-9 <= math.exp(space.log_likelihood(scores)) <= most + 1e-9, target


def is_close(a, b):
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(is_close, a, b))
    return a == b or (not {type(a), type(b)} & {str, tuple} and abs(a - b) <= 1e-9)


def run(backend, dialect, oracle, folder):
    tally, differences = Counter(), []
    for seed in range(FIRST_SEED, FIRST_SEED + FILES):
        file = RandomFile(dialect, seed, PROGRAMS)
        (path := folder / "rules.pl").write_text(file.text)
        codes = list(itertools.product(range(len(file.labels)), repeat=file.length))
        sequences = [[file.labels[code] for code in row] for row in codes]
        rows = [f"[{','.join(map(spell, z))}]" for z in sequences]
        # Labels that compare equal may share a knowledge base only from separate lists.
        labels = [[label] for label in file.labels] if len(set(file.labels)) == 1 else file.labels
        loaded = load_kb(path, labels, backend=backend, query="q0", route="compile")
        for query, expected in oracle(path, list(file.programs), rows).items():
            kb = loaded.variant(query=query)
            try:
                check_deduction(kb, sequences, expected, ordered=backend == "prolog")
                followed = check_trace(kb, file.labels, codes, expected)
                if followed and None not in expected and labels is file.labels:
                    check_spaces(kb, codes, expected)
                    tally["spaces compared"] += 1
                tally.update(followed=followed, raising=None in expected, answering=any(expected))
            except (Exception, pytest.fail.Exception) as error:
                where = f"seed {seed}, labels {file.labels}, {file.header}"
                differences.append(
                    f"{where}\n{file.programs[query]}\n{str(error).splitlines()[:1]} at {traceback.extract_tb(error.__traceback__)[1].name}"
                )
        done = (seed + 1 - FIRST_SEED) * PROGRAMS
        print(
            f"{backend}: {done} programs, {len(differences)} differences, {dict(tally)}", flush=True
        )
    assert not differences, "\n\n".join(differences[:30])
    # Files whose labels compare equal have no spaces to compare, and a short run may draw several.
    assert tally["followed"] > 0.7 * FILES * PROGRAMS
    assert tally["spaces compared"] > 0.25 * FILES * PROGRAMS


def test_prolog(tmp_path):
    def oracle(*request):
        return {
            query: [None if row is None else [(x, 1.0) for x in row] for row in rows]
            for query, rows in swipl_answers(*request).items()
        }

    run("prolog", PROLOG, oracle, tmp_path)


def test_problog(tmp_path):
    with ProbLogOracle() as oracle:
        run("problog", PROBLOG, oracle, tmp_path)


def test_the_programs_use_every_model():
    templates = repr(PROLOG).replace("\\\\", "\\")
    models = [*MODELS.control, *MODELS.builtins, *_ON_INTEGERS, *OPERATIONS]
    assert {name for name, _ in models if name not in templates and name[0] != "$"} == {"halt"}
