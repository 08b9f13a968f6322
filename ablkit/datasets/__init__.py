from ._addition import DIGITS, HEX_DIGITS, add, load_digit_sums, make_addition
from ._base import Split, rule_file
from ._chess import PIECES, any_attack, make_chess
from ._equations import ADDITION_TABLE, SYMBOLS, equation_kb, make_equations
from ._formulas import FORMULA_SYMBOLS, evaluate_formula, make_formulas
