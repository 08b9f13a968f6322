"""Stops a call of the rules that takes too long or too much memory, in any thread.

One helper thread looks now and then at how many answers each bulk call has given, so the
calls themselves pay nothing. It ends once no call is under way.
"""

import contextlib
import ctypes
import mmap
import os
import threading
import time
from collections.abc import Sized
from pathlib import Path
from typing import Any

from ablkit import Limits

_PAUSE = 0.02
"""Seconds between looks. A loop can fill some tens of megabytes in that time."""
_GRACE = 0.25
"""Seconds before rules that caught the interruption get another."""
_LONGEST_WAIT = 1.0
"""More idle seconds than this between two looks are put down to a process that was suspended."""


class Overrun(BaseException):
    """Raised inside rules that have passed a limit. Their `except Exception` lets it through."""


class Watch:
    """Watches the thread that enters it, which appends to `answers` after each call."""

    def __init__(self, answers: Sized, limits: Limits) -> None:
        self.overrun = ""
        """The limit that was passed, if any."""
        self._answers, self._limits, self._thread = answers, limits, threading.get_ident()
        self._answered, self._seconds, self._megabytes = -1, 0.0, 0.0
        self._next_interruption = 0.0

    def __enter__(self) -> None:
        _watchdog.add(self)

    def __exit__(self, *_: Any) -> None:
        self.end()

    def end(self) -> None:
        """Stop watching. Call it again after an `Overrun`, which may have cut the first short."""
        _watchdog.remove(self)

    def look(self, seconds: float) -> None:
        """Count `seconds` against the call at hand, and interrupt it if it is past a limit."""
        limits = self._limits
        if self._answered != len(self._answers):
            self._answered, self._seconds, self._megabytes = len(self._answers), 0.0, _megabytes()
            return
        self._seconds += seconds
        if self._seconds > limits.seconds:
            self.overrun = f"Limits.seconds, {limits.seconds} s for one sequence"
        elif _megabytes() - self._megabytes > limits.megabytes:
            self.overrun = f"Limits.megabytes, {limits.megabytes} MB for one sequence"
        if self.overrun and self._seconds >= self._next_interruption:
            self._next_interruption = self._seconds + _GRACE
            thread, error = ctypes.c_ulong(self._thread), ctypes.py_object(Overrun)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)


class _Watchdog:
    """The watches under way, and the thread that looks at them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._is_running = threading.Lock(), False
        self._watches: set[Watch] = set()

    def add(self, watch: Watch) -> None:
        with self._lock:
            self._watches.add(watch)
            if not self._is_running:
                threading.Thread(target=self._run, name="ablkit watchdog", daemon=True).start()
                self._is_running = True

    def remove(self, watch: Watch) -> None:
        with self._lock:
            self._watches.discard(watch)

    def _run(self) -> None:
        while True:
            start, cpu_start = time.monotonic(), time.process_time()
            time.sleep(_PAUSE)
            with self._lock:
                if not self._watches:
                    self._is_running = False
                    return
                busy = time.process_time() - cpu_start
                seconds = min(time.monotonic() - start, busy + _LONGEST_WAIT)
                for watch in self._watches:
                    watch.look(seconds)


def _megabytes() -> float:
    """Return the memory that the process holds; 0 on a system that does not list it."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6
    return 0.0


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)
