from ._addition import DIGITS, HEX_DIGITS, add, load_digit_sums, make_addition
from ._base import Split, rule_file
