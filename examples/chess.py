"""Learn six chess pieces from one bit a board: does any piece attack another?

The pieces are drawn as the bundled digits 0 to 5, and their squares are the context.
"""

from sklearn.datasets import load_digits

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import PIECES, make_chess, rule_file
from ablkit.metrics import concept_accuracy
from ablkit.perception import mlp

digits = load_digits()
images, classes = digits.images, digits.target
train = make_chess(images[::2], classes[::2], n_boards=2000, n_pieces=3, size=5, random_state=0)
test = make_chess(images[1::2], classes[1::2], n_boards=200, n_pieces=3, size=5, random_state=1)

kb = load_kb(rule_file("chess"), PIECES, query="attack")
estimator = AbductiveEstimator(mlp(len(PIECES)), kb, tau=2, random_state=0).fit(train.X, train.y)

print(estimator.explain(test.X[:1], test.y[:1]))
print(f"Pieces right: {concept_accuracy(estimator, test.X, test.concepts):.3f}")
