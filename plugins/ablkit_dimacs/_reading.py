"""From the text of a DIMACS file to its clauses.

PySAT wants one clause on each line and nothing else, and does not check the header. The format
allows more, and a header that does not fit is the only sign of a file that was cut short.
"""

import re
from typing import NamedTuple

from ablkit.exceptions import KnowledgeError

_COMMENT = re.compile(r"(^\s*|\s+)c.*")
_HEADER = re.compile(r"p\s+cnf\s+(\d+)\s+(\d+)")
_LITERAL = re.compile(r"0|-?[1-9][0-9]{0,8}")
_END = "%"  # As in SATLIB, where a stray 0 follows it.


class Formula(NamedTuple):
    """Clauses of literals: `i` says that variable `i` is true, and `-i` that it is false."""

    n_variables: int
    clauses: list[list[int]]


def read(text: str, name: str) -> Formula:
    """Return the formula, or raise `KnowledgeError` with the place of a mistake."""
    from pysat.formula import CNF

    header, words = _split(text, name)
    if not words and header is None:
        raise KnowledgeError(f"{name} holds neither a line 'p cnf VARIABLES CLAUSES' nor a clause.")
    if words and words[-1] != "0":
        if header is None:
            raise KnowledgeError(f"{name}: the last clause does not end with 0.")
        words.append("0")
    cnf = CNF(from_string="".join("0\n" if word == "0" else f"{word} " for word in words))
    n_variables, n_clauses = header or (cnf.nv, len(cnf.clauses))
    if len(cnf.clauses) != n_clauses:
        raise KnowledgeError(
            f"{name}: the header announces {n_clauses} clauses, but there are {len(cnf.clauses)}. "
            "Each must end with 0. If none is missing, correct the header."
        )
    if cnf.nv > n_variables:
        raise KnowledgeError(
            f"{name}: the header announces {n_variables} variables, but a clause has variable "
            f"{cnf.nv}."
        )
    return Formula(n_variables, cnf.clauses)


def _split(text: str, name: str) -> tuple[tuple[int, int] | None, list[str]]:
    """Return the header's two numbers, and the words of all clauses."""
    header = None
    words: list[str] = []
    for number, whole in enumerate(text.split("\n"), 1):
        line = whole.strip()
        if line == _END:
            break
        if line.startswith("p"):
            match = _HEADER.fullmatch(line)
            if match is None or header is not None or words:
                raise KnowledgeError(
                    f"{name}:{number}: {line!r} is not a header. There may be one, before the "
                    "clauses: 'p cnf VARIABLES CLAUSES'."
                )
            header = int(match[1]), int(match[2])
            continue
        for word in _COMMENT.sub("", line).split():
            if not _LITERAL.fullmatch(word):
                raise KnowledgeError(
                    f"{name}:{number}: {word!r} is not a literal. A clause is whole numbers with "
                    "spaces between them, and a comment starts with c."
                )
            if word == "0" and words[-1:] in ([], ["0"]):
                raise KnowledgeError(
                    f"{name}:{number}: this 0 ends an empty clause, which nothing satisfies. "
                    "Variables count from 1."
                )
            words.append(word)
    return header, words
