"""Learn four symbols, and what the operator does, from true binary equations alone.

The symbols 0, 1, + and = are drawn as the bundled digits 0 to 3. The operator is XOR.
"""

import operator

from sklearn.datasets import load_digits

from ablkit import AbductiveEstimator
from ablkit.datasets import equation_kb, make_equations
from ablkit.perception import mlp

digits = load_digits()
task = {"lengths": range(5, 9), "operation": operator.xor, "random_state": 0}
train = make_equations(digits.images[::2], digits.target[::2], n_examples=600, **task)
test = make_equations(digits.images[1::2], digits.target[1::2], false_share=0.5, **task)

estimator = AbductiveEstimator(mlp(4), equation_kb(), n_init=4, max_epochs=3, random_state=0)
estimator.fit(train.X, train.y)

print("Induced:", estimator.facts_)
print(f"Equations right: {estimator.score(test.X, test.y):.3f}")
