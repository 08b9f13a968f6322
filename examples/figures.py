"""Draw the plots that no page saves itself, and the view of explanations: `figures.py FOLDER`."""

import sys
from pathlib import Path

import numpy as np
from pages import shrink

from ablkit import AbductiveEstimator, load_kb, plotting
from ablkit.datasets import DIGITS, PIECES, load_digit_sums, rule_file
from ablkit.perception import ConceptMonitor, mlp
from ablkit_curricula import CABL, partition

folder = Path(sys.argv[1])
train, test = load_digit_sums(labels=DIGITS, random_state=0)
kb = load_kb(rule_file("addition"), DIGITS, query="addition")

monitor = ConceptMonitor(test.X.reshape(-1, 8, 8), kb.encode(test.concepts.ravel()), every=5)
net = mlp(10, callbacks=[monitor])
estimator = AbductiveEstimator(net, kb, tau=2, curriculum=CABL(share=0.5), random_state=0)
estimator.fit(train.X, train.y)


def mean_size(digits, labels):
    """Return the mean number of candidates over a phase's labels, for sums of those labels."""
    allowed = np.isin(kb.labels, labels)
    rows = np.random.default_rng(0).choice(labels, (50, 2 * digits)).tolist()
    return np.mean([kb.space(y, 2 * digits).count(allowed) for y in kb.deduce_all(rows)])


phases = partition(kb, tau=2)
sizes = {
    f"{len(p.labels)} labels": {d: mean_size(d, p.labels) for d in range(1, 5)} for p in phases
}
chess = partition(load_kb(rule_file("chess"), PIECES, query="attack"), tau=2)
plots = {
    "history": plotting.plot_history(estimator),
    "concept_curves": plotting.plot_concept_curves(estimator, ["zero", "three", "five", "eight"]),
    "confusion": plotting.plot_confusion(estimator, test.X, test.concepts),
    "dependencies": plotting.plot_dependencies(chess),
    "space_size": plotting.plot_space_size(sizes),
}
for name, ax in plots.items():
    ax.figure.savefig(file := folder / f"{name}.png", dpi=90)
    shrink(file, file)

shown = np.argsort(estimator.predict(test.X) == test.y, kind="stable")[[0, 1, -1]]
page = estimator.explain(test.X[shown], test.y[shown])._repr_html_()
(folder / "explain.html").write_text(f"<body style='font-family:sans-serif'>{page}", "utf-8")
