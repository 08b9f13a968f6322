"""The expression form that a backend turns its rules into, for the compiler."""

from ._arithmetic import COMPARISONS, absolute, between, binary, fraction, rank, total
from ._expr import Expr, Kind, Pool, Value, bounds, cofactors, identity, is_table, kind_of, on_one_variable, probability, variable_of
from ._lifting import applied, apply, cases_of, combinations, equal, lift, narrow, same, tabulated, values_of
from ._linear import linear, scaled, terms_of
from ._logic import all_, and_, any_, as_equation, conjuncts, disjoint, ite, join, not_, or_, select, within
from ._program import Program, deep_recursion
from ._sequences import Item, count, equal_if_sorted, padded, slots, sort

__all__ = ['as_equation','terms_of','COMPARISONS', 'Expr', 'Item', 'Kind', 'Pool', 'Program', 'Value', 'absolute', 'all_', 'and_', 'any_', 'applied', 'apply', 'between', 'binary', 'bounds', 'cases_of', 'cofactors', 'combinations', 'conjuncts', 'count', 'deep_recursion', 'disjoint', 'equal', 'equal_if_sorted', 'fraction', 'identity', 'is_table', 'ite', 'join', 'kind_of', 'lift', 'linear', 'narrow', 'not_', 'on_one_variable', 'or_', 'padded', 'probability', 'rank', 'same', 'scaled', 'select', 'slots', 'sort', 'tabulated', 'total', 'values_of', 'variable_of', 'within']
