"""Text that is made of labels. A joined string stays in pieces while calls leave them apart."""

from collections.abc import Callable
from typing import Any

from ablkit import symbolic as sym
from ablkit.exceptions import UnsupportedError

from ._operations import Operations
from ._path import EXACT_IN_FLOATS
from ._state import Joined, Value


def printed(ops: Operations, function: Callable[..., Any], *args: Value) -> Value:
    """Call a pure function that may turn its arguments into text."""
    # Where a number may be NumPy's, it prints as Python's only bare, and not as a float.
    if ops.uses_numpy and not all(map(ops.is_text, args)):
        bare = all(ops.is_text(x) or sym.kind_of(x) < sym.Kind.OTHER for x in args)
        if not bare or function not in (str, format) or ops.numpy_limit == EXACT_IN_FLOATS:
            raise UnsupportedError("the text of a number that may be NumPy's")
    plain_format = function is format and all(type(x) is str and not x for x in args[1:])
    if args and type(args[0]) is Joined and (plain_format or (function is str and len(args) == 1)):
        return args[0]
    return ops.lifted(function, *args, printed=True, catchable=True)


def joined(ops: Operations, separator: str, values: Value) -> Value:
    """Return `separator.join(values)`. A value that is absent gives empty pieces."""
    pieces: list[Value] = []
    has_begun: sym.Value = False
    for guard, value in ops.in_order(values).items:
        if separator and has_begun is not False:
            pieces.append(sym.ite(sym.and_(has_begun, guard), separator, ""))
        pieces.append(value if guard is True else sym.ite(guard, ops.scalar(value), ""))
        has_begun = sym.or_(has_begun, guard)
    return ops.join(pieces)


def call_on_pieces(ops: Operations, text: Joined, name: str, args: list[Value]) -> Value | None:
    """Return `text.name(*args)` if the pieces can answer one by one, and None if not."""
    if not all(type(arg) is str for arg in args):
        return None
    options = [sym.values_of(piece) or () for piece in text.pieces]
    one_letter = bool(args) and len(args[0]) == 1
    if name in ("replace", "count") and len(args) == 1 + (name == "replace") and args[0]:
        letters = {letter for values in options for value in values for letter in value}
        if not letters.issuperset(args[0]):
            return text if name == "replace" else 0
        if not one_letter:
            return None
    elif name in ("strip", "lstrip", "rstrip") and len(args) < 2:
        ends = (*options[0], *options[-1])
        return text if all(end and end == end.strip(*args) for end in ends) else None
    elif name not in ("upper", "lower", "isdigit", "isalpha") or args:
        return None
    elif not all(x and x.isascii() for values in options for x in values):
        return None  # The case of some letters depends on their neighbours.
    results = [ops.lifted(getattr(str, name), piece, *args) for piece in text.pieces]
    if name == "count":
        return sym.linear((result, 1) for result in results)
    return sym.all_(results) if name.startswith("is") else ops.join(results)


def to_int(ops: Operations, text: Joined, base: int) -> Value:
    """Return `int(text, base)`. Signs and other pieces but one digit are left to the engine."""
    if base < 2:
        raise UnsupportedError("int() with base 0")
    digits = [ops.lifted(lambda x: int(x if len(x) == 1 else "", base), x) for x in text.pieces]
    return ops.bounded(sym.linear((x, base**i) for i, x in enumerate(reversed(digits))))
