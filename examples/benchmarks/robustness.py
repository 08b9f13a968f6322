"""Many seeds, much data, and rules that are built to explode."""

import hashlib
import resource
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
from common import accuracy, header, peak_megabytes, percent, row, run, timed, warm_up
from problems import flattened, formula_splits

from ablkit import AbductiveEstimator, datasets, load_kb
from ablkit.extension import registry
from ablkit.perception import lenet5, mlp


def seeds(args):
    """LeNet-5 with default settings. Addition uses 10,000 images. A seed converges at 95% of
    symbols.
    """
    mnist = datasets.fetch_images("mnist", args.folder)
    adding = load_kb(datasets.rule_file("addition"), datasets.DIGITS, query="addition")
    few, pieces = (mnist.x_train[:10_000], mnist.y_train[:10_000]), mnist.y_test < 6
    formulas = formula_splits(args.folder, 0)
    tasks = {
        **{
            f"addition{d}": (
                adding,
                datasets.make_addition(*few, digits=d, random_state=0),
                mnist[2:],
            )
            for d in (1, 4, 15)
        },
        "chess": (
            load_kb(datasets.rule_file("chess"), datasets.PIECES, query="attack"),
            datasets.make_chess(*mnist[:2], random_state=0),
            (mnist.x_test[pieces], mnist.y_test[pieces]),
        ),
        "formulas": (
            load_kb(datasets.evaluate_formula, datasets.FORMULA_SYMBOLS),
            formulas[0],
            flattened(formulas[1]),
        ),
    }
    header("Task", "Converged", "Symbols right, %")
    for name in args.tasks or tasks:
        kb, train, test = tasks[name]
        fits = (
            AbductiveEstimator(lenet5(len(kb.labels)), kb, random_state=seed).fit(train.X, train.y)
            for seed in args.seeds
        )
        scores = np.array([accuracy(estimator, *test) for estimator in fits])
        row(name, f"{(scores >= 0.95).sum()} of {len(scores)}", percent(scores))


def selectors(args):
    """Every selector with default settings, an MLP and the bundled digits: seeds that reach 90% of
    the symbols, on 1,500 sums of 1 digit and on 3,000 chess boards.
    """
    train, test = datasets.load_digit_sums(random_state=0)
    images, tested = (
        (split.X.reshape(-1, 8, 8), split.concepts.ravel()) for split in (train, test)
    )
    boards = datasets.make_chess(*images, n_boards=3000, random_state=0)
    pieces = [part[tested[1] < len(datasets.PIECES)] for part in tested]
    tasks = (
        (load_kb(sum, range(10)), train, tested),
        (load_kb(datasets.any_attack, datasets.PIECES), boards, pieces),
    )
    header("Selector", "Addition", "Chess")
    for name in args.tasks or registry().entries["selector"]:
        cells = []
        for kb, split, own in tasks:
            fits = (
                AbductiveEstimator(mlp(len(kb.labels)), kb, selector=name, random_state=seed)
                for seed in args.seeds
            )
            scores = np.array([accuracy(fit.fit(split.X, split.y), *own) for fit in fits])
            cells.append(f"{(scores >= 0.9).sum()} of {len(scores)}: {percent(scores)}")
        row(name, *cells)


def scale(args):
    """One epoch of 4-digit addition from a memmap. Memory is NumPy's and Python's peak, in a
    second run.
    """
    mnist = datasets.fetch_images("mnist", args.folder)
    warm_up(*mnist[:2])
    header("Images", "Seconds", "MB beyond the data")
    for count in (7_500, 75_000):
        split = datasets.make_addition(*mnist[:2], digits=4, n_examples=count, random_state=0)
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "x.npy"), split.X)
            X = np.load(Path(folder, "x.npy"), mmap_mode="r")

            def fit(X=X, y=split.y):
                AbductiveEstimator(
                    lenet5(10), load_kb(datasets.add, range(10)), max_epochs=1, random_state=0
                ).fit(X, y)

            _, seconds = timed(fit)
            tracemalloc.start()
            fit()
            row(
                f"{8 * count:,}",
                f"{seconds:.1f}",
                round(tracemalloc.get_traced_memory()[1] / 2**20),
            )
            tracemalloc.stop()


def product(z):
    return datasets.add([0] * 8 + z[:8]) * datasets.add([0] * 8 + z[8:])


def scrambled(z):
    state = 1
    for digit in z:
        state = (state * state + digit) % 1_000_000_007
    return state


def subset_sum(z):
    return sum(digit * pow(7, 40 + i * i, 10**15 + 37) for i, digit in enumerate(z))


def collatz(z):
    number, steps = datasets.add(z) + 1, 0
    while number != 1:
        number, steps = 3 * number + 1 if number % 2 else number // 2, steps + 1
    return steps


def inversions(z):
    return sum(a > b for i, a in enumerate(z) for b in z[i + 1 :])


def digest(z):
    return hashlib.sha256(bytes(z)).digest()[0]


PROLOG = {
    "permutations.pl": "logic_forward(Z, Y) :- findall(P, permutation(Z, P), Ps), length(Ps, Y).",
    "collatz.pl": """
        steps(1, 0) :- !.
        steps(N, S) :- (N mod 2 =:= 0 -> M is N // 2 ; M is 3 * N + 1), steps(M, T), S is T + 1.
        logic_forward(Z, Y) :- foldl([D, A, B]>>(B is 10 * A + D), Z, 1, N), steps(N, Y).
    """,
}


def explosions(args):
    """Spaces for 1,000 targets of 16 digits, and one best candidate, under a 4 GB cap on data."""
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, resource.RLIM_INFINITY))
    functions = product, scrambled, subset_sum, collatz, inversions, digest
    header("Rules", "Outcome", "Seconds")
    for kb in (
        *(load_kb(f, range(10)) for f in functions),
        *(load_kb({name: text}, range(10), backend="prolog") for name, text in PROLOG.items()),
    ):

        def abduce(kb=kb):
            try:
                targets = kb.deduce_all(kb.sample(16, 1000))
                kb.observe(targets, 16)
                kb.space(targets[0], 16).best(np.zeros((16, 10)))
            except ValueError:
                return "refused"
            return kb.plans[16].route

        outcome, seconds = timed(abduce)
        row(kb.name, outcome, f"{seconds:.1f}")
    print(f"\nPeak memory: {peak_megabytes()} MB")


if __name__ == "__main__":
    run(
        __doc__,
        seeds,
        selectors,
        scale,
        explosions,
        seeds=20,
        extra=[("--tasks", {"nargs": "+", "help": "tasks of the seeds part, or selectors"})],
    )
