"""A knowledge base's sources, loaded into an engine."""

import functools
import os
import tempfile
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any

from ablkit import Limits
from ablkit.exceptions import KnowledgeError
from ablkit.logic import Functor, Sources, Term, to_term

from ._engine import Engine, RulesError
from ._wire import as_term, write

# An engine holds about 20 MB. Past this many, the least recently used one ends, and starts
# again when it is next asked.
_MAX_ENGINES = 16
_MAX_PROBLEMS = 10
# More requests for files than this mean that a file includes itself.
_MAX_FILES = 500
# Reading a clause takes inferences too, so a load gets those of several sequences.
_LOAD_SHARE = 10

lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    _renew = lock._at_fork_reinit  # type: ignore[attr-defined]
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=_renew)

_engines: OrderedDict[Session, Engine] = OrderedDict()


class Session:
    """Asks an engine that holds the rules, and starts one whenever there is none."""

    def __init__(
        self,
        files: Sources,
        query: str,
        atoms: list[str],
        open_predicates: list[Functor],
        limits: Limits,
    ) -> None:
        self._files, self._limits = files, limits
        self._finish = write(to_term([query, atoms, open_predicates]))

    def ask(self, goal: str) -> Any:
        """Run a goal of the bridge, and return the value of its variable `R`."""
        with lock:
            if self not in _engines or not _engines[self].is_running:
                _engines[self] = self._start()
            _engines.move_to_end(self)
            while len(_engines) > _MAX_ENGINES:
                _engines.popitem(last=False)[1].close()
            return _engines[self].ask(goal)

    def _start(self) -> Engine:
        files, engine = self._files, Engine(self._limits)
        with tempfile.TemporaryDirectory() as folder:
            loader = _Loader(files, Path(folder).resolve())
            trust = "trusted" if files.trusted else "untrusted"
            limit = _LOAD_SHARE * self._limits.inferences
            try:
                goal = f"load({trust},{loader.copy(files.main)},{self._finish},{limit}),R=[]"
                engine.ask(goal, loader.assist)
            except RulesError as error:
                loader.problems.append(f"{loader.place}: {error}")
        if not loader.problems:
            return engine
        engine.close()
        report = "\n".join(loader.problems[:_MAX_PROBLEMS])
        raise KnowledgeError(report) if files.trusted else files.refusal(report)


class _Loader:
    """Gives the bridge a copy of each file that it asks for, and hears of its problems."""

    def __init__(self, files: Sources, folder: Path) -> None:
        self._files, self._folder = files, folder
        self._paths: dict[str, Path] = {}
        self._requests = 0
        self.problems: list[str] = []
        self.place = files.main

    def copy(self, name: str) -> str:
        """Write a file out, and return its name and path as a term."""
        if name not in self._paths:
            self._paths[name] = self._folder / f"{len(self._paths)}.pl"
            self._paths[name].write_text(self._files.read(name), encoding="utf-8")
        return write(to_term([name, self._paths[name].as_posix()]))

    def assist(self, kind: str, place: str, *details: str) -> str | None:
        """Take a message: a problem, the start of a directive, or a request for a file."""
        if kind == "problem":
            self.problems.append(f"{place}: {details[0]}")
            return None
        self.place = place
        if kind == "directive":
            return None
        self._requests += 1
        if self._requests > _MAX_FILES:
            raise RulesError("a file includes itself")
        parent, wanted = details
        return self.copy(self._files.find(wanted, parent, place, (".pl", "")))


_no_rules = Session(Sources("facts", {"facts": ""}), "", [], [], Limits())


@functools.lru_cache(maxsize=4096)
def read_term(text: str) -> Term:
    """Read a term in the standard syntax."""
    return as_term(_no_rules.ask(f"term_string(R,{write(text)})"))
