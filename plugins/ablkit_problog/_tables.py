"""What `csv_load/2` defines, as facts.

ProbLog's own reads the file whenever the rules load, into a database that only one thread may
use. Facts come from the text that was kept, and the compiler can follow them.
"""

import csv
import io
from collections.abc import Iterator
from typing import Any

from ablkit.exceptions import KnowledgeError
from ablkit.logic import Struct

from ._package import problog
from ._terms import Spellings, quoted


def facts_of(name: str, text: str, predicate: str) -> Iterator[Struct]:
    """Yield a fact for each row below the header. As in ProbLog, the first row sets the types."""
    reader = csv.reader(io.StringIO(text))
    width, kinds = len(next(reader, [])), None
    for row in filter(None, reader):
        place = f"{name}:{reader.line_num}"
        if len(row) != width:
            raise KnowledgeError(f"{place}: the row has {len(row)} fields, and the header {width}.")
        kinds = kinds or list(map(_kind_of, row))
        try:
            values = [kind(field.strip()) for kind, field in zip(kinds, row, strict=True)]
        except ValueError:
            raise KnowledgeError(f"{place}: the row's types are not those of the first.") from None
        yield Struct(predicate, tuple(values))


def statement_of(row: Struct, spellings: Spellings) -> Any:
    """Return a row as ProbLog's tables give it: text is quoted, and matches either spelling."""
    logic, name = problog.logic, spellings.spell(row.name, len(row.args))
    cells = [logic.Term(quoted(x)) if type(x) is str else logic.Constant(x) for x in row.args]
    texts = [x for x in row.args if type(x) is str]
    bare = [text for text in texts if spellings.record(quoted(text), 0) != quoted(text)]
    if not bare:
        return logic.Term(name, *cells)
    # A fact would be looked up by its spelling, while unification leaves out the quotes.
    spellings.ambiguous.append((bare[0], 0))
    variables = [logic.Var(f"V{i}") for i in range(len(cells))]
    matches = [logic.Term("'='", *pair) for pair in zip(variables, cells, strict=True)]
    return logic.Clause(logic.Term(name, *variables), logic.And.from_list(matches))


def _kind_of(field: str) -> type:
    for kind in (int, float):
        try:
            kind(field)
        except ValueError:
            continue
        return kind
    return str
