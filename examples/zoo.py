"""Learn seven kinds of animal from soft rules over their attributes: `zoo.py zoo.csv`.

The table is UCI's Zoo (Forsyth, 1990), with a header. Its `type` column is used only to score.
"""

import sys

import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.metrics import concept_accuracy

KINDS = ["mammal", "bird", "reptile", "fish", "amphibian", "insect", "invertebrate"]


def surprise(z, animal):
    """Return a cost for the rules of thumb that the animal breaks, if it is of kind `z[0]`."""
    (kind,) = z
    rules = [
        (kind == "mammal") == animal["milk"],
        (kind == "bird") == animal["feathers"],
        (kind in ("insect", "invertebrate")) != animal["backbone"],
        kind != "fish" or animal["fins"],
        kind != "insect" or (animal["legs"] == 6 and animal["breathes"]),
        kind != "amphibian" or (animal["aquatic"] and animal["legs"] == 4),
        kind != "reptile" or (animal["tail"] and not animal["fins"]),
        kind != "invertebrate" or not animal["airborne"],
    ]
    return 4 * sum(not holds for holds in rules)


table = pd.read_csv(sys.argv[1])
attributes, kinds = table.drop(columns=["name", "type"]), [[KINDS[t - 1]] for t in table["type"]]
examples = Examples(attributes, context=attributes)
train, test, _, truth = train_test_split(examples, kinds, test_size=0.3, random_state=0)

kb = load_kb(surprise, KINDS, cost=True)
estimator = AbductiveEstimator(RandomForestClassifier(), kb, max_epochs=3, random_state=0)
estimator.fit(train, [None] * len(train))
print(f"Kinds right: {concept_accuracy(estimator, test, truth):.3f}")
