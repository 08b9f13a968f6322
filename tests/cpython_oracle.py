"""Runs rule files on every sequence, in a process of its own that never imports ablkit.

Usage: python cpython_oracle.py FILE... It pickles each file's list of answers to its output,
or None if they take too long or are not plain data.
"""

import enum
import itertools
import numbers
import pickle
import resource
import runpy
import signal
import sys
import time
import warnings

RAISES = "(raises)"
CPU_SECONDS = 0.2
DATA = (numbers.Number, str, frozenset, enum.Enum, type(None))


class Endless(BaseException):
    pass


def stop(_, frame):
    if frame.f_code.co_filename != __file__:
        raise Endless


def spelled(value):
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(spelled, value)) if isinstance(value, list | tuple) else value


def answer(rule, sequence):
    try:
        result = spelled(rule(list(sequence)))
        hash(result)
    except MemoryError:
        raise Endless from None
    except Exception:
        return RAISES
    return result


def flat(value):
    return [x for part in value for x in flat(part)] if type(value) is tuple else [value]


def answers(path):
    names = runpy.run_path(path)
    start = time.process_time()
    sequences = itertools.product(names["LABELS"], repeat=names["LENGTH"])
    try:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS, CPU_SECONDS)
        found = [answer(names["f"], sequence) for sequence in sequences]
        if not all(isinstance(x, DATA) for result in found for x in flat(result)):
            return None
        # A `finally` may swallow the signal's exception, so the time left decides.
        return found if time.process_time() - start < CPU_SECONDS else None
    except Endless:
        return None
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


if __name__ == "__main__":
    if sys.platform == "linux":  # No signal stops a list that is extended by a map over itself.
        resource.setrlimit(resource.RLIMIT_AS, (500_000_000, 500_000_000))
    signal.signal(signal.SIGPROF, stop)
    warnings.simplefilter("ignore")
    found = [answers(path) for path in sys.argv[1:]]
    assert "ablkit" not in sys.modules
    pickle.dump(found, sys.stdout.buffer)
