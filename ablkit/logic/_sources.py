"""The text of a rule file and of the files that it names."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ablkit.exceptions import KnowledgeError

_COMMENT = re.compile(r"%[^\n]*|/\*.*?\*/", re.DOTALL)
_NET = re.compile(r"\bnn\((?:[^.]|\.\S)*?\)\s*::")


@dataclass
class Sources:
    """Texts by file name, relative to the main file.

    Attributes
    ----------
    main
        The main file's name.
    texts
        Every file that has been read.
    folder
        Where further files are looked for. None if the texts are all that there is.
    trusted
        False for rules from a saved model that the user has not vouched for. A backend must
        then run nothing that can act on the world, and raise `refusal` instead.
    """

    main: str
    texts: dict[str, str]
    folder: Path | None = None
    trusted: bool = True

    def read(self, name: str) -> str:
        """Return the text of a file, and keep it."""
        if name in self.texts:
            return self.texts[name]
        if self.folder is None:
            raise KnowledgeError(
                f"{self.main} needs the file {name}, which is not among its sources."
            )
        try:
            text = (self.folder / name).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise _not_utf8(name, error.object[: error.start].count(b"\n") + 1) from None
        if "\0" in text:  # As in UTF-16 with no byte order mark.
            raise _not_utf8(name, text.count("\n", 0, text.index("\0")) + 1)
        self.texts[name] = text
        return text

    def find(self, wanted: str, parent: str, place: str, suffixes: tuple[str, ...]) -> str:
        """Read the file that `parent` asks for at `place`, and return its name.

        It is the first that exists of `wanted` with each of the `suffixes`.
        """
        stem = _beside(parent, wanted)
        names = [stem + suffix for suffix in suffixes]
        name = next(filter(self._exists, names), stem if Path(stem).suffix else names[0])
        try:
            self.read(name)
        except OSError as error:
            raise KnowledgeError(f"{place}: cannot read {name}: {error.strerror}.") from None
        return name

    def holds(self, wanted: str, parent: str) -> bool:
        """Tell whether the file that `parent` asks for has been read."""
        return _beside(parent, wanted) in self.texts

    def _exists(self, name: str) -> bool:
        return name in self.texts or (self.folder is not None and (self.folder / name).is_file())

    def refusal(self, cause: str) -> KnowledgeError:
        """Return the error for untrusted rules that may not be safe to run."""
        return KnowledgeError(
            f"{cause.rstrip('.')}. Saved rules run only if they are known to be safe. "
            f'If you trust this file, pass trusted=["{self.main}"].'
        )


def declares_nets(source: Any) -> bool:
    """Tell whether `source` is the path of a `.pl` file with DeepProbLog's `nn(...) ::` in it."""
    if not isinstance(source, str | Path) or (path := Path(source)).suffix.lower() != ".pl":
        return False
    text = Sources(path.name, {}, path.parent).read(path.name) if path.is_file() else ""
    return bool(_NET.search(_COMMENT.sub("", text)))


def _not_utf8(name: str, line: int) -> KnowledgeError:
    return KnowledgeError(f"{name}:{line}: the file is not UTF-8. Save it as UTF-8.")


def _beside(parent: str, wanted: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(parent), wanted))
