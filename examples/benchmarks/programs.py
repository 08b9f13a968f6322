"""DeepProbLog's own programs, unchanged, here and in DeepProbLog.

`--programs` is the folder `src/deepproblog/examples` of its repository. Both systems get one
thread, LeNet-5 and the same examples. Times are processor seconds, from reading the program on.
"""

import csv
import pickle
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import header, percent, row, run, warm_up
from peers import HERE, drive

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import fetch_images, make_addition, make_formulas
from ablkit.exceptions import KnowledgeError
from ablkit.perception import lenet5

# The file, the query and an example's instances.
PROGRAMS = {
    "addition": ("MNIST/models/addition.pl", "addition", 2),
    "multi-digit": ("MNIST/models/addition.pl", "multi_addition", 30),
    "noisy": ("MNIST/models/noisy_addition.pl", "addition_noisy", 2),
    "hwf": ("HWF/model.pl", "expression", 5),
    "coins": ("Coins/model.pl", "game", 1),
    "poker": ("Poker/model.pl", "game", 4),
    "all digits": ("MNIST/models/all_digit_addition.pl", "addition", 3),
    "forth addition": ("Forth/Add/choose.pl", "add", 4),
    "forth sorting": ("Forth/Sort/compare.pl", "forth_sort", 3),
    "word problems": ("Forth/WAP/wap.pl", "wap", 1),
}
NOISE = 0.2
HOUSE = {"jack": 0.2, "queen": 0.4, "king": 0.15, "ace": 0.25}


def load(args, name):
    file, query, _ = PROGRAMS[name]
    return load_kb(args.programs / file, query=query)


def loading(args):
    """The route that each program takes, or why it is refused."""
    header("Program", "Instances", "Outcome", "Seconds")
    for name, (_, _, length) in PROGRAMS.items():
        started = time.process_time()
        try:
            outcome = load(args, name).describe(length).splitlines()[1].partition(": ")[2]
        except KnowledgeError as error:
            outcome = error
        row(name, length, outcome, f"{time.process_time() - started:.1f}")


def sums(args, seed, noise):
    """Return X, y, the test's X and labels, and the recipe of DeepProbLog's script."""
    data, rng = fetch_images("mnist", args.folder), np.random.default_rng(seed)
    train = make_addition(*data[:2], random_state=seed)
    test = make_addition(*data[2:], random_state=seed)
    count = args.examples
    y = np.where(rng.random(count) < noise, rng.integers(19, size=count), train.y[:count])
    recipe = {"lists": 0, "lr": 1e-3, "batch": 2, "epochs": 1}
    return list(train.X[:count]), y.tolist(), list(test.X), test.concepts.tolist(), recipe


def formulas(args, seed):
    """Return the same for the formulas of 1 and 3 symbols, which are tested on those of 3."""
    data = fetch_images("crohme_symbols", args.folder)
    with (args.folder / "hwf_formulas.csv").open(encoding="utf-8") as file:
        texts = [x["expr"] for x in csv.DictReader(file) if x["split"] == "train"]
    train = make_formulas(*data[:2], [x for x in texts if len(x) <= 3], random_state=seed)
    test = make_formulas(*data[2:], [x for x in texts if len(x) == 3], random_state=seed)
    labels = [[int(x) if x.isdigit() else x for x in z] for z in test.concepts]
    recipe = {"lists": 1, "lr": 3e-3, "batch": 32, "epochs": 1}
    return train.X, train.y.tolist(), test.X, labels, recipe


def theirs(args, name, seed, X, y, test_X, test_Z, recipe):
    kb, (file, query, _) = load(args, name), PROGRAMS[name]
    readers, nets = np.array(kb.readers(len(test_Z[0]))), {}
    for net, labels in kb.nets.items():
        own = np.array(test_Z, object)[:, readers == net].ravel()
        images = np.concatenate(np.array(test_X)[:, readers == net])
        nets[net] = len(labels), images, np.array(list(map(labels.index, own)))
    task = {"program": str(args.programs.resolve() / file), "query": query, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "task")
        path.write_bytes(pickle.dumps(task | recipe | {"X": X, "y": y, "nets": nets}))
        return drive("deepproblog", args, path, driver="program")


def fitted(args, name, X, y, epochs, seed):
    """Return an estimator, and the seconds that it took to load, compile and fit."""
    started = time.process_time()
    kb = load(args, name)
    nets = {net: lenet5(len(labels)) for net, labels in kb.nets.items()}
    perception = nets if len(nets) > 1 else next(iter(nets.values()))
    estimator = AbductiveEstimator(perception, kb, max_epochs=epochs, random_state=seed, verbose=0)
    return estimator.fit(X, y), time.process_time() - started


def race(args):
    """Seconds until the labels first test as well as they do after DeepProbLog's whole run. This
    project is tested only at the end of a fit, of 1, 2, 4, ... epochs.
    """
    header(
        *("Program", "Seed", "DeepProbLog's final, %", "Its seconds to that", "Ours, %", "Epochs"),
        *("Our seconds", "Ratio", "Its probabilities", "Ours"),
    )
    warm_up(*fetch_images("mnist", args.folder)[:2])
    load(args, "noisy").describe(2)
    for seed in args.seeds:
        for name in args.tasks:
            task = (
                formulas(args, seed)
                if name == "hwf"
                else sums(args, seed, NOISE * (name == "noisy"))
            )
            X, y, test_X, test_Z, _ = task
            peer = theirs(args, name, seed, *task)
            final = peer["curve"][-1][1]
            slow = min(seconds for seconds, score in peer["curve"] if score >= final)
            for epochs in (1, 2, 4, 8, 16):
                estimator, fast = fitted(args, name, X, y, epochs, seed)
                score = (estimator.predict_concepts(test_X) == np.array(test_Z, object)).mean()
                if score >= final:
                    break
            row(
                *(name, seed, percent(final), f"{slow:.1f}", percent(score), epochs, f"{fast:.1f}"),
                f"{slow / fast:.1f}" if score >= final else "-",
                numbers(peer["parameters"]),
                numbers(estimator.kb_.params.values()),
            )


def numbers(values):
    return ", ".join(f"{value:.3f}" for value in values) or "-"


def poker_games(args, seed):
    """Deal MNIST's digits 0 to 3 as ranks, with an unfair card for the house. Return X and y."""
    images, classes = fetch_images("mnist", args.folder)[:2]
    rng = np.random.default_rng(seed)
    picks = rng.permutation(np.flatnonzero(classes < 4))[: 4 * args.examples].reshape(-1, 4)
    house = rng.choice(4, len(picks), p=list(HOUSE.values()))
    dealt = np.column_stack([classes[picks], house])
    values = [(worth([a, b, h]), worth([c, d, h])) for a, b, c, d, h in dealt.tolist()]
    y = ["win" if own > other else "loss" if own < other else "draw" for own, other in values]
    return images[picks], y


def worth(hand):
    """Rank three cards: a straight beats three of a kind, then come a pair and the highest."""
    low, middle, high = sorted(hand)
    if low + 1 == middle == high - 1:
        return 3, high
    return (0, high) if len(set(hand)) == 3 else (3 - len(set(hand)), middle)


def probabilities(args):
    """What the default number of epochs learns, against the truth."""
    header("Program", "Seed", "Truth", "Learned", "Largest error", "Seconds")
    for seed in args.seeds:
        for name, truth in (("noisy", [NOISE]), ("poker", list(HOUSE.values()))):
            X, y = (sums(args, seed, NOISE) if name == "noisy" else poker_games(args, seed))[:2]
            estimator, seconds = fitted(args, name, X, y, None, seed)
            learned = list(estimator.kb_.params.values())
            error = np.abs(np.subtract(learned, truth)).max()
            row(name, seed, numbers(truth), numbers(learned), f"{error:.3f}", f"{seconds:.1f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    options = {
        "--programs": {"type": Path, "required": True, "help": "DeepProbLog's examples"},
        "--tasks": {"nargs": "+", "default": ["addition", "noisy", "hwf"]},
        "--examples": {"type": int, "default": 4000, "help": "of MNIST, for each task"},
        "--environments": {
            "type": lambda text: Path(text).resolve(),
            "default": HERE.parents[1] / ".peers",
        },
    }
    run(__doc__, loading, race, probabilities, extra=options.items())
