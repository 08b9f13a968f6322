"""This project, with Prolog rules. The variant is the number of epochs, or "search" and that."""

import warnings

from harness import IMAGES, SEED, SUMS, VARIANT, Clock

from ablkit import AbductiveEstimator, datasets, load_kb
from ablkit.perception import lenet5

with warnings.catch_warnings(action="ignore"):
    AbductiveEstimator(lenet5(10), load_kb(sum, range(10)), max_epochs=1).fit(
        IMAGES[:8, :2], [9] * 8
    )
clock = Clock()
if VARIANT.startswith("search"):
    kb = load_kb(datasets.add, range(10), route="search")
else:
    kb = load_kb(datasets.rule_file("addition"), datasets.DIGITS, query="addition")
estimator = AbductiveEstimator(
    lenet5(10), kb, max_epochs=int(VARIANT.removeprefix("search")), random_state=SEED
)
clock.net = estimator.fit(IMAGES, SUMS).perception_.module_
clock.report()
