"""Terms as ASCII text: canonical Prolog on the way in, JSON on the way out."""

import functools
import json
import math
from collections import defaultdict
from fractions import Fraction
from typing import Any

from ablkit.logic import NIL, Struct, Term, Text, Var, make_list, split_list

# No float has more decimal digits than this.
_FLOAT_DIGITS = 767


def write(term: Term, names: dict[Var, int] | None = None) -> str:
    """Spell a term so that it reads back the same under any operator table."""
    names = {} if names is None else names
    if type(term) is str:
        return _quoted(term, "'")
    if type(term) is int:
        return str(term) if term.bit_length() < 1000 else hex(term)
    if type(term) is Struct or term is NIL:
        items, tail = split_list(term)
        if items or tail is NIL:
            end = "" if tail is NIL else "|" + write(tail, names)
            return f"[{','.join([write(item, names) for item in items])}{end}]"
        return f"{write(term.name)}({','.join([write(arg, names) for arg in term.args])})"
    if type(term) is Var:
        return f"_{names.setdefault(term, len(names))}"
    if type(term) is Text:
        return _quoted(term.value, '"')
    if type(term) is Fraction:
        return f"{term.numerator}r{term.denominator}"
    if math.isfinite(term):
        # With all its digits, a float reads the same under any float_rounding flag.
        digits, exponent = f"{term:.{_FLOAT_DIGITS}e}".split("e")
        return f"{digits.rstrip('0')}0e{exponent}"
    return "1.5NaN" if math.isnan(term) else "1.0Inf" if term > 0 else "-1.0Inf"


@functools.lru_cache(maxsize=4096)
def _quoted(text: str, quote: str) -> str:
    plain = (c if " " <= c <= "~" and c not in "'\"\\" else f"\\x{ord(c):x}\\" for c in text)
    return quote + "".join(plain) + quote


def parse(reply: str | bytes) -> Any:
    """Decode a reply. Lists stay Python lists, except inside compound terms."""
    variables: dict[int, Var] = defaultdict(Var)

    def tagged(entry: dict[str, Any]) -> Term:
        ((tag, value),) = entry.items()
        if tag == "struct":
            return Struct("[]" if value[0] == [] else value[0], tuple(map(as_term, value[1:])))
        if tag == "ratio":
            return Fraction(*value)
        return (
            variables[value] if tag == "var" else Text(value) if tag == "text" else int(value, 16)
        )

    return json.loads(reply, object_hook=tagged)


def as_term(value: Any) -> Term:
    """Finish turning a parsed value into a term."""
    return make_list(map(as_term, value)) if type(value) is list else value
