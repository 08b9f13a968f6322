"""SWI-Prolog in a process of its own.

Flags, operators, global variables and the libraries' expansions belong to a whole Prolog
process. So each knowledge base gets one, in which its file means what it means to a fresh
`swipl`, and which can be ended whatever the rules do.
"""

import contextlib
import importlib.util
import os
import queue
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ablkit import Limits
from ablkit.exceptions import KnowledgeError

from ._wire import parse, write

INSTALL = (
    "Install SWI-Prolog 9 or later: `sudo apt install swi-prolog-nox` (Debian, Ubuntu), "
    "`brew install swi-prolog` (macOS) or `conda install -c conda-forge swi-prolog`."
)

# SWI-Prolog's stacks may reach 1 GB, and are copied as they grow. This bounds all else, for
# the default `Limits.megabytes`.
_BYTES = 1_800_000_000
_START_SECONDS = 60.0
# Waiting is counted in ticks, so a job that was suspended does not look endless.
_TICK = 0.25
# Tells the bridge's messages from what the rules print.
_MARK = b"\x1eablkit "


class RulesError(KnowledgeError):
    """The rules raised or were stopped. `row` is the sequence of a batch, if that is known."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row


class Engine:
    """One process, which runs the goals of `bridge.pl`."""

    def __init__(self, limits: Limits) -> None:
        self._owner = os.getpid()
        self._process = _start(int(_BYTES * max(1, limits.megabytes / Limits.megabytes)))
        self.close = weakref.finalize(self, _stop, self._process, self._owner)
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        channel = self._process.stdout, self._messages
        threading.Thread(target=_listen, args=channel, name="ablkit-prolog", daemon=True).start()
        self._seconds = _START_SECONDS
        try:
            self._receive()
        except RulesError:
            self.close()
            raise KnowledgeError(
                f"Prolog rules need SWI-Prolog, which was not found. {INSTALL}"
            ) from None
        # Time stops the rules that inferences cannot: those that catch the limit, or wait.
        self._seconds = limits.seconds * max(1, limits.inferences / Limits.inferences)

    @property
    def is_running(self) -> bool:
        """Whether it can be asked. After a fork, only the parent may."""
        return self._owner == os.getpid() and self._process.poll() is None

    def ask(self, goal: str, assist: Callable[..., str | None] | None = None) -> Any:
        """Run a goal, and return the value of its variable `R`.

        `assist` takes what the bridge reports on the way, and returns its answer if it wants one.
        """
        try:
            self._send(f"R-({goal})")
            while (message := self._receive())[0] not in ("ok", "error"):
                answer = assist(*message) if assist and message != ["alive"] else None
                if answer is not None:
                    self._send(answer)
        except BaseException:
            self.close()
            raise
        if message[0] == "error":
            raise RulesError(*message[1:])
        return message[1]

    def _send(self, term: str) -> None:
        assert self._process.stdin is not None
        # If the process has ended, the next message says so.
        with contextlib.suppress(OSError):
            self._process.stdin.write(f"{term} .\n".encode("ascii"))
            self._process.stdin.flush()

    def _receive(self) -> list[Any]:
        waited = 0.0
        while waited <= self._seconds:
            try:
                text = self._messages.get(timeout=_TICK)
            except queue.Empty:
                waited += _TICK
                continue
            if not text:
                raise RulesError("SWI-Prolog ended, perhaps for lack of memory")
            message = parse(text)
            if message[0] == "halted":
                raise RulesError(*message[1:])
            return message
        raise RulesError(
            f"no answer within {self._seconds:g} seconds, perhaps from endless recursion "
            "(see Limits.seconds)"
        )


def _start(memory: int) -> subprocess.Popen[bytes]:
    here = Path(__file__).parent
    pyswip = importlib.util.find_spec("pyswip")
    packages = Path(pyswip.origin).parents[1] if pyswip and pyswip.origin else here
    bridge = write((here / "bridge.pl").as_posix())
    goal = f"load_files({bridge}, [silent(true)]), ablkit_bridge:serve"
    # Prolog spells file names and changes case by the locale, which may be plain ASCII.
    locale = {"LC_ALL": "C.UTF-8"} if sys.platform == "linux" else {}
    return subprocess.Popen(
        [sys.executable, "-I", "-S", here / "_host.py", packages, str(memory), goal],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | locale,
    )


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
    assert process.stdin is not None
    with contextlib.suppress(OSError):
        process.stdin.close()


def _listen(stream: IO[bytes], messages: queue.SimpleQueue[bytes]) -> None:
    """Pass on each message, print the rest, and end with an empty message."""
    # A buffered stream would hold a lock while it waits, which a forked child never gets back.
    parts: list[bytes] = []
    while chunk := os.read(stream.fileno(), 1 << 16):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            printed, mark, message = b"".join([*parts, end]).partition(_MARK)
            parts = []
            if printed or not mark:
                print(printed.decode(errors="replace"), end="" if mark else "\n")
            if mark:
                messages.put(message)
        parts.append(rest)
    stream.close()
    messages.put(b"")
