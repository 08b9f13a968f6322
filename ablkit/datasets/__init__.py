"""Tasks: generators, loaders and their rules."""

from ._addition import DIGITS, HEX_DIGITS, add, load_digit_sums, make_addition
from ._base import Split, rule_file
from ._chess import PIECES, any_attack, make_chess
from ._equations import ADDITION_TABLE, SYMBOLS, equation_kb, make_equations
from ._formulas import FORMULA_SYMBOLS, evaluate_formula, make_formulas
from ._images import Images, fetch_images
from ._sentencing import FACTORS, load_labelled_sentences, load_sentencing, sentence, sentencing_kb

__all__ = [
    "ADDITION_TABLE",
    "DIGITS",
    "FACTORS",
    "FORMULA_SYMBOLS",
    "HEX_DIGITS",
    "PIECES",
    "SYMBOLS",
    "Images",
    "Split",
    "add",
    "any_attack",
    "equation_kb",
    "evaluate_formula",
    "fetch_images",
    "load_digit_sums",
    "load_labelled_sentences",
    "load_sentencing",
    "make_addition",
    "make_chess",
    "make_equations",
    "make_formulas",
    "rule_file",
    "sentence",
    "sentencing_kb",
]
