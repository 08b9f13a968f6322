"""The digest of Python rules changes with the rules, and with nothing else."""

import os
import subprocess
import sys

import pytest

from ablkit import Gaussian, load_kb

HEAD = """
import argparse, collections, dataclasses, decimal, enum, functools, itertools, logging, re, types
import numpy as np
"""
# Each program is other rules with another K.
PROGRAMS = {
    "code": "def rule(z): return sum(z) + K",
    "inner code": "def rule(z): return sum(x + K for x in z)",
    "default": "def rule(z, *, k=K): return sum(z) + k",
    "closure": "rule = (lambda k: lambda z: sum(z) + k)(K)",
    "global": "k = K\ndef rule(z): return sum(z) + k",
    "helper": "def f(x): return x + K\ndef rule(z): return sum(map(f, z))",
    "helper in a table": "F = {'a': [lambda x: x + K]}\ndef rule(z): return F['a'][0](z[0])",
    "cached helper": "@functools.cache\ndef f(x): return x + K\ndef rule(z): return f(z[0])",
    "dispatch": "@functools.singledispatch\ndef f(x): return 0\n"
    "f.register(int, lambda x: x + K)\ndef rule(z): return f(z[0])",
    "vectorised": "f = np.vectorize(lambda x: x + K, otypes=[int])\ndef rule(z): return f(z)",
    "partial": "rule = functools.partial(lambda z, k: sum(z) + k, k=K)",
    "array": "W = [np.array([1, K])]\ndef rule(z): return W[0] @ z",
    "set": "S = {'ab', 'cd', 'ef', ('g', K)}\ndef rule(z): return z[0] in S",
    "pattern": "P = re.compile('a{K}')\ndef rule(z): return bool(P.match(str(z)))",
    "decimal": "D = decimal.Decimal(K)\ndef rule(z): return D * z[0]",
    "enum": "E = enum.Enum('E', {'A': K, 'B': 7, 'C': 8})\nS = set(E)\n"
    "def rule(z): return sum(e.value for e in S)",
    "dataclass": "@dataclasses.dataclass(slots=True)\nclass C:\n  k: int\nc = C(K)\n"
    "def rule(z): return c.k",
    "module": "m = types.ModuleType('m'); m.__file__ = 'm.py'; m.k = K\ndef rule(z): return m.k",
    "options": "args = argparse.Namespace(k=K, run=object().__hash__())\nrule = lambda z: args.k",
    "eval": "k = K\ndef rule(z): return eval('k + 1')",
    "method": "class R:\n  def f(self): return K\n  def __call__(self, z): return self.f()\n"
    "rule = R()",
    "getattr": "class R:\n  def f0(self): return K\n"
    "  def __call__(self, z): return getattr(self, f'f{0 * z[0]}')()\nrule = R()",
    "setter": "class R:\n  t = {}\n  def __setitem__(self, k, v): self.t[k] = v\n"
    "  def __call__(self, z): return self.t[0]\nrule = R()\nrule[0] = K",
    "global counter": "n = 0\ndef rule(z):\n  global n\n  n += 1\n  return K",
    "closed counter": "def make():\n  n = 0\n  def rule(z):\n    nonlocal n\n    n += 1\n"
    "    return K\n  return rule\nrule = make()",
    "list counter": "n, log = [0], []\ndef rule(z):\n  n[0] += 1\n  log.append(z)\n  return K",
    "keyed counter": "S = {'n': 0, 'k': K}\ndef rule(z):\n  S['n'] += 1\n  return S['k']",
    "function counter": "def rule(z):\n  rule.n += 1\n  return K\nrule.n = 0",
    "iterator counter": "n = itertools.count()\ndef rule(z):\n  next(n)\n  return K",
    "object counter": "class R:\n  def __init__(self): self.n, self.k, self.seen = 0, K, {}\n"
    "  @functools.cached_property\n  def twice(self): return 2 * self.k\n"
    "  def go(self, z):\n    self.n += 1\n    self.seen[z[0]] = z\n    return self.twice\n"
    "rule = R().go",
    "memo": "def f(x, memo={}):\n  y = x + K\n  memo[x] = y\n  return memo[x]\n"
    "def rule(z): return f(z[0])",
    "filled table": "def f(x, memo={}):\n  memo[x] = x + K\n  return memo[x]\n"
    "def rule(z): return f(z[0])",
    "defaultdict": "T = collections.defaultdict(int, {5: K})\ndef rule(z): return T[z[0]]",
    "logging": "log = logging.getLogger('r')\ndef rule(z):\n  log.debug('z')\n  return K",
    "cycle": "T = [K]; T.append(T)\ndef rule(z): return T[0]",
}


def build(source, k=1):
    exec(HEAD + source.replace("K", str(k)), namespace := {})
    return load_kb(namespace["rule"], range(3))


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_digest_changes_with_the_rules_alone(name):
    kb = build(PROGRAMS[name])
    before = kb.digest()
    kb.deduce([1, 2])
    assert kb.digest() == before == build("\n\n" + PROGRAMS[name]).digest()
    assert build(PROGRAMS[name], k=2).digest() != before


def test_a_digest_is_the_same_in_another_process():
    code = "from test_python_digest import *\nfor p in PROGRAMS.values(): print(build(p).digest())"
    env = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    other = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert other.stdout.split() == [build(source).digest() for source in PROGRAMS.values()]


def test_changed_data_params_and_facts_are_noticed():
    table = {"a": [1, 2]}
    kb = load_kb(
        lambda z, w, base: table["a"][0] * w + base,
        range(3),
        params={"w": 1.0},
        unknown={"base": [1, 2]},
        noise=Gaussian(1.0),
    )
    others = [kb.variant(params={"w": 2.0}), kb.assume({"base": 1}), kb.assume({"base": 2})]
    digests = {other.digest() for other in (kb, *others)}
    table["a"][0] = 3
    assert len(digests | {kb.digest()}) == 5


def test_constants_come_from_the_code_and_its_tables():
    kb = build(
        "WORDS, CODES = np.array(['badge']), {(4, 2): 'x'}\n"
        "def rule(z): return z == [3, 1, 4] or z[0] == 977 or z in WORDS or z in CODES"
    )
    assert {"badge", (4, 2), (3, 1, 4), 977} <= set(kb.constants())
