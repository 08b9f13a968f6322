"""Strings whose characters are symbolic."""

from ablkit import symbolic as sym

from ._branch import Branch, Scope
from ._interpreter import Interpreter
from ._terms import NIL, Term, Var, characters_of, joined, make_list, split_list


def string_chars(
    interpreter: Interpreter, branch: Branch, scope: Scope, string: Term, chars: Term
) -> list[Branch] | None:
    """Join symbolic characters, or take apart what was joined. The rest is the engine's."""
    string = branch.value(string)
    items, tail = split_list(branch.value(chars))
    if type(string) is Var:
        if tail is not NIL or not all(map(_is_character, items)):
            return None
        return branch.unifying(string, sym.apply(joined, items, sym.Kind.OTHER))
    known = characters_of(string)
    # The engine takes codes and strings for a list of characters too.
    comparable = all(type(item) is Var or _is_character(item) for item in items)
    if known is None or not comparable or not (tail is NIL or type(tail) is Var):
        return None
    return branch.unifying(chars, make_list(known))


def _is_character(term: Term) -> bool:
    values = sym.values_of(term)
    return values is not None and all(type(x) is str and len(x) == 1 for x in values)
