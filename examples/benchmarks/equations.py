"""Binary equations with an unknown operator table: DBA, RBA and HMS."""

import operator

import numpy as np
from common import header, percent, row, run, timed
from equation_pipeline import Classifier, iterate, pretrained

from ablkit import AbductiveEstimator
from ablkit.datasets import ADDITION_TABLE, equation_kb, fetch_images, make_equations
from ablkit_selectors import PONSS, POSS, PSP, RACOS, SRACOS, SSRACOS, Reflection

TASKS = {
    "DBA": ("hed_mnist_images", [0, 1, 2, 3]),
    "RBA": ("hed_random_images", [0, 1, 2, 3]),
    "HMS": ("crohme_symbols", [0, 1, 10, 14]),
}
METHODS = {cls.__name__: cls for cls in (RACOS, SRACOS, SSRACOS, POSS, PONSS, Reflection, PSP)}
ITERATIONS, INTERVAL = 150, 10


def splits(folder, task, seed, operation=operator.add, n_test=1200):
    """Return true equations, mixed ones from the same images, and mixed ones from the test
    images.
    """
    name, classes = TASKS[task]
    data, parts = fetch_images(name, folder), []
    for images, y, count, false_share in (
        (*data[:2], 1800, 0),
        (*data[:2], 200, 0.5),
        (*data[2:], n_test, 0.5),
    ):
        keep = np.isin(y, classes)
        symbols = np.searchsorted(classes, y[keep])
        parts.append(
            make_equations(
                images[keep],
                symbols,
                n_examples=count,
                operation=operation,
                false_share=false_share,
                random_state=[seed, count],
            )
        )
    return parts


def best(args):
    """The default net and selector with `n_init=4`, for 3 epochs on 1,800 true equations. The
    time includes the compile.
    """
    kb = equation_kb()
    _, seconds = timed(kb.observe, [True] * 6, range(5, 11))
    print(f"The compile, which all runs share: {seconds:.0f} s\n")
    header("Task", "Equations right, %", "Table recovered", "Most seconds")
    xor = {"operator(0, 0)": (0,), "operator(0, 1)": (1,), "operator(1, 1)": (0,)}
    for task, operation, table in (
        *((task, operator.add, ADDITION_TABLE) for task in args.tasks),
        ("DBA", operator.xor, xor),
    ):
        results = []
        for seed in args.seeds:
            train, _, test = splits(args.folder, task, seed, operation)
            estimator = AbductiveEstimator(kb=kb, n_init=4, max_epochs=3, random_state=seed)
            _, seconds = timed(estimator.fit, train.X, train.y)
            # A leading zero in a table's entry changes no sum.
            recovered = all(
                estimator.facts_[fact] in (bits, (0, *bits)) for fact, bits in table.items()
            )
            results.append(
                (np.mean(estimator.predict(test.X).astype(bool) == test.y), recovered, seconds)
            )
        scores, recovered, seconds = np.transpose(results)
        row(
            task + " with XOR" * (operation is operator.xor),
            percent(scores),
            f"{recovered.sum():.0f} of {len(results)}",
            round(seconds.max()),
        )


def queries_until(good):
    """Return the queries after which `good` stays true, at five an iteration as the paper
    counts.
    """
    last_bad = max((i + 1 for i, ok in enumerate(good) if not ok), default=0)
    return 5 * INTERVAL * (last_bad + 1) if last_bad < len(good) else f">{5 * ITERATIONS}"


def paper(args):
    """The paper's pipeline at five queries. The metrics are of the mean curve over the seeds."""
    kb = equation_kb()
    classifier = Classifier(kb)
    header(
        "Task",
        "Method",
        "Final, %",
        "Best, %",
        "CR",
        "Queries to 65%",
        "Queries to CR 0.3",
        "Rules of 30",
    )
    for task in args.tasks:
        starts = [
            (
                seed,
                parts := splits(args.folder, task, seed, n_test=300),
                pretrained(parts[0], kb, seed),
            )
            for seed in args.seeds
        ]
        for selector in map(METHODS.get, args.methods):
            runs = []
            for seed, parts, net in starts:
                steps = enumerate(iterate(net, kb, selector(), parts[0], seed, ITERATIONS), 1)
                runs.append(
                    [
                        classifier.score(estimator, *parts, seed)
                        for i, estimator in steps
                        if i % INTERVAL == 0
                    ]
                )
            curve, rules = np.mean(runs, axis=0).T
            rate = np.abs(np.diff(100 * curve, prepend=50)) / INTERVAL
            row(
                task,
                selector.__name__,
                percent(curve[-1]),
                percent(curve.max()),
                f"{rate[-1]:.2f}",
                queries_until(curve >= 0.65),
                queries_until(rate <= 0.3),
                f"{rules[-1]:.1f}",
            )


if __name__ == "__main__":
    choices = {"--tasks": list(TASKS), "--methods": list(METHODS)}
    options = {
        flag: {"nargs": "+", "default": names, "choices": names} for flag, names in choices.items()
    }
    run(__doc__, best, paper, seeds=5, extra=options.items())
