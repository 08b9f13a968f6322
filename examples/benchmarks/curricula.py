"""Where a curriculum helps, and where it does not."""

import numpy as np
from common import accuracy, header, percent, row, run, timed

from ablkit import AbductiveEstimator, KnowledgeBase, Limits, Rule, load_kb
from ablkit.datasets import DIGITS, PIECES, add, fetch_images, make_addition, make_chess, rule_file
from ablkit.perception import ConceptMonitor, convnet, lenet5
from ablkit_curricula import partition

ABL = "confidence"


class Task:
    """Training data, rules and test images. Only the paper's scheduler is given concept labels."""

    def __init__(self, train, kb, data, net=lenet5, **params):
        self.train, self.kb, self.net, self.params = train, kb, net, params
        keep = data.y_test < len(kb.labels)
        self.test = data.x_test[keep], data.y_test[keep]

    def fit(self, seed, **params):
        """Return the accuracy, and the first step from which it stays within a point of that."""
        net = self.net(len(self.kb.labels))
        net.set_params(
            callbacks=[
                *net.callbacks,
                ConceptMonitor(self.test[0][:1000], self.test[1][:1000], every=50),
            ]
        )
        concepts = self.train.concepts if params.get("curriculum") == "cabl-paper" else None
        estimator = AbductiveEstimator(net, self.kb, random_state=seed, **self.params | params)
        estimator.fit(self.train.X, self.train.y, concepts=concepts)
        records = next(
            c for _, c in estimator.perception_.callbacks_ if isinstance(c, ConceptMonitor)
        ).records_
        late = [r["step"] + 50 for r in records if r["accuracy"] < records[-1]["accuracy"] - 0.01]
        return accuracy(estimator, *self.test), max(late, default=50)

    def cell(self, seeds, **params):
        scores, steps = np.transpose([self.fit(seed, **params) for seed in seeds])
        return f"{percent(scores)}; {np.median(steps):.0f}"


def addition_task(data, digits=2, count=20_000, kb=None, **params):
    kb = kb or load_kb(rule_file("addition"), DIGITS, query="addition")
    return Task(
        make_addition(
            data.x_train[:count],
            data.y_train[:count],
            digits=digits,
            labels=kb.labels,
            random_state=0,
        ),
        kb,
        data,
        **params,
    )


def chess_task(data, **params):
    return Task(
        make_chess(data.x_train, data.y_train, random_state=0),
        load_kb(rule_file("chess"), PIECES, query="attack"),
        data,
        **params,
    )


def table(args):
    """Symbols right, %; steps to converge. Addition is 2 digits over 20,000 images, and both
    tasks run 3 epochs, with no warm-up.
    """
    data = fetch_images("mnist", args.folder)
    plain = {"max_epochs": 3, "warm_up": 0}
    tasks = addition_task(data, **plain), chess_task(data, **plain)
    header("Method", "`tau`", "Addition", "Chess")
    selectors = {
        "ABL": ABL,
        "A3BL": "a3bl",
        "`posterior`": "posterior",
    }
    for name, selector in selectors.items():
        row(name, "", *(task.cell(args.seeds, selector=selector) for task in tasks))
    for name, scheduler in (("", "cabl"), (" (uses concept labels)", "cabl-paper")):
        for tau in args.taus:
            cells = (
                task.cell(args.seeds, selector=ABL, curriculum=scheduler, tau=tau) for task in tasks
            )
            row(f"ABL with `{scheduler}`{name}", tau, *cells)


def harmless(args):
    """The default selector and scheduler, for 6 epochs: symbols right, %; steps to converge."""
    data = fetch_images("mnist", args.folder)
    tasks = addition_task(data), chess_task(data)
    header("`tau`", "Addition", "Chess")
    for tau in (None, 2):
        row(tau, *(task.cell(args.seeds, tau=tau) for task in tasks))


def hard(args):
    """Settings in which a curriculum might help, with `tau=2`: symbols right, %; steps to
    converge.
    """
    mnist, cifar = fetch_images("mnist", args.folder), fetch_images("cifar10_20k", args.folder)
    searched = load_kb(add, range(10), route="search", limits=Limits(queries=32))
    small = make_chess(mnist.x_train, mnist.y_train, n_pieces=2, size=4, random_state=0)
    board = load_kb(rule_file("chess"), PIECES, query="attack")
    tasks = {
        "ABL, 300 sums of 1 digit": addition_task(mnist, 1, 600, selector=ABL),
        "ABL, 8 digits": addition_task(mnist, 8, selector=ABL, max_epochs=3),
        "ABL, no label smoothing": addition_task(
            mnist, 1, selector=ABL, label_smoothing=0, max_epochs=3
        ),
        "ABL, CIFAR-10, 1 digit": addition_task(
            cifar,
            1,
            net=lambda n: convnet(n, module__width=16),
            selector=ABL,
            max_epochs=3,
        ),
        "posterior, search of 32 queries": addition_task(mnist, kb=searched, max_epochs=3),
        "ABL, chess with 2 pieces on 4x4": Task(small, board, mnist, selector=ABL, max_epochs=3),
    }
    header("Setting", "No curriculum", "`cabl`", "`cabl-paper` (uses concept labels)")
    for name, task in tasks.items():
        row(
            name,
            *(
                task.cell(args.seeds, warm_up=0, **params)
                for params in ({}, {"tau": 2}, {"tau": 2, "curriculum": "cabl-paper"})
            ),
        )


class Synthetic(KnowledgeBase):
    """Rules with no engine: each label has a rule, with a chain of helpers and a shared one."""

    query_head = ("target/2",)

    def __init__(self, n_labels, chain):
        super().__init__(range(n_labels))
        self._rules = [Rule("target/2", frozenset({"piece/1"})), Rule("shared/1")]
        for label in range(n_labels):
            own = frozenset({label})
            self._rules.append(Rule("piece/1", frozenset({f"h{label}_0/1", "shared/1"}), own, own))
            self._rules += [
                Rule(f"h{label}_{i}/1", frozenset({f"h{label}_{i + 1}/1"})) for i in range(chain)
            ]

    @property
    def rules(self):
        return self._rules

    def solve(self, sequences, contexts):
        return [(0,)] * len(sequences)


def partitioning(args):
    """The time that `partition(kb, tau=2)` takes; the best of three."""
    header("Rules", "Labels", "Milliseconds")
    for kb in (Synthetic(6, 9), Synthetic(100, 99), Synthetic(1000, 9), Synthetic(5000, 1)):
        row(
            len(kb.rules),
            len(kb.labels),
            f"{1000 * min(timed(partition, kb, 2)[1] for _ in range(3)):.1f}",
        )


if __name__ == "__main__":
    taus = {"nargs": "+", "type": int, "default": [1, 2, 3, 4]}
    run(__doc__, table, harmless, hard, partitioning, extra=[("--taus", taus)])
