"""Learn handwritten digits and operators from the values of formulas: `formulas.py FOLDER`.

The folder holds `crohme_symbols.npz` (classes 0-9, +, -, * and /) and `hwf_formulas.csv`
(columns split and expr).
"""

import csv
import sys
from pathlib import Path

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import FORMULA_SYMBOLS, evaluate_formula, fetch_images, make_formulas
from ablkit.perception import lenet5

folder = Path(sys.argv[1])
images = fetch_images("crohme_symbols", folder)
with (folder / "hwf_formulas.csv").open(encoding="utf-8-sig") as file:
    rows = list(csv.DictReader(file))
train, test = (
    make_formulas(x, y, [row["expr"] for row in rows if row["split"] == split], random_state=0)
    for split, (x, y) in (("train", images[:2]), ("test", images[2:]))
)

kb = load_kb(evaluate_formula, FORMULA_SYMBOLS)
estimator = AbductiveEstimator(lenet5(14), kb, random_state=0).fit(train.X, train.y)

print(kb.describe())
print(f"Formulas right: {estimator.score(test.X, test.y):.3f}")
