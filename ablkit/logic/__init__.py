"""Terms, and a symbolic interpreter, for backends whose rules are logic programs."""

from ._base import LogicKB
from ._database import Clause, Database, Functor, Operation, conjunction
from ._evaluation import on_integers
from ._terms import (
    CONS,
    NIL,
    Struct,
    Term,
    Text,
    Var,
    arguments,
    from_term,
    functor,
    make_list,
    split_list,
    struct,
    subterms,
    to_term,
    variables,
)
from ._view import called

__all__ = [
    "CONS",
    "NIL",
    "Clause",
    "Database",
    "Functor",
    "LogicKB",
    "Operation",
    "Struct",
    "Term",
    "Text",
    "Var",
    "arguments",
    "called",
    "conjunction",
    "from_term",
    "functor",
    "make_list",
    "on_integers",
    "split_list",
    "struct",
    "subterms",
    "to_term",
    "variables",
]
