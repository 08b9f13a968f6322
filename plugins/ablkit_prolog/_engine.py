"""The one SWI-Prolog engine of this process."""

from __future__ import annotations

import functools
import locale
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ablkit.exceptions import KnowledgeError

from ._wire import parse, write

INSTALL = (
    "Install SWI-Prolog 9 or later: `sudo apt install swi-prolog-nox` (Debian, Ubuntu), "
    "`brew install swi-prolog` (macOS) or `conda install -c conda-forge swi-prolog`."
)

lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    _renew = lock._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_renew)


@functools.cache
def _prolog() -> Any:
    """Start the engine, and undo what importing pyswip does to the process."""
    exit_function, settings = sys.exit, locale.setlocale(locale.LC_ALL)
    try:
        from pyswip import Prolog
    except Exception as error:
        raise KnowledgeError(
            f"Prolog rules need SWI-Prolog, which was not found ({error}). {INSTALL}"
        ) from error
    finally:
        sys.exit = exit_function
        locale.setlocale(locale.LC_ALL, settings)
    for name in ("prelude", "bridge"):
        text = write(Path(__file__).with_name(f"{name}.pl").read_text(encoding="utf-8"))
        list(
            Prolog.query(
                f"\\+ \\+ (open_string({text}, S), load_files(ablkit_{name}, [stream(S), "
                "silent(true)]))"
            )
        )
    return Prolog


class _Attachment:
    """Frees, when its thread ends, the Prolog thread that pyswip makes and never frees."""

    def __init__(self, destroy: Callable[[], int]) -> None:
        self._owner, self._destroy = threading.get_ident(), destroy

    def __del__(self) -> None:
        # After a fork another thread gets here, and at exit Prolog is gone already.
        if not sys.is_finalizing() and threading.get_ident() == self._owner:
            self._destroy()


_local = threading.local()


def ask(goal: str) -> Any:
    """Run a goal of the bridge, and return the value of its variable `R`."""
    with lock:
        # Inside findall the variables stay unbound, so pyswip converts only the JSON.
        query = f"ablkit_bridge:(findall(J0, reply(({goal}), R, J0), [Json]))"
        prolog, core = _prolog(), sys.modules["pyswip.core"]
        if core.PL_thread_self() == -1:
            _local.attachment = _Attachment(core._lib.PL_thread_destroy_engine)
        (row,) = prolog.query(query, maxresult=1)
    status, result = parse(row["Json"])
    if status != "ok":
        raise KnowledgeError(result or "SWI-Prolog failed.")
    return result
