"""A CNF file as a constraint on multi-label data with few labels."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import header, percent, row, run
from torch.nn.functional import cross_entropy

from ablkit import load_kb
from ablkit.datasets import fetch_images
from ablkit.nn import AbductiveLoss
from ablkit.perception import LeNet5

GROUPS = [
    {0, 2, 4, 6, 8},
    {1, 3, 5, 7, 9},
    {2, 3, 5, 7},
    {0, 1, 4, 9},
    {0, 3, 6, 9},
    {5, 6, 7, 8, 9},
]
TAGS = np.array([[d in group for group in [*({i} for i in range(10)), *GROUPS]] for d in range(10)])
STEPS, WEIGHT = 500, 0.3


def hierarchy():
    """Exactly one digit; a digit implies its groups; a group implies one of its digits."""
    digits = range(1, 11)
    clauses = [list(digits), *([-a, -b] for a, b in itertools.combinations(digits, 2))]
    for variable, group in enumerate(GROUPS, 11):
        clauses += [[-(digit + 1), variable] for digit in group]
        clauses.append([-variable, *(digit + 1 for digit in group)])
    lines = [f"p cnf 16 {len(clauses)}", *(" ".join(map(str, [*own, 0])) for own in clauses)]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "hierarchy.cnf")).write_text("\n".join(lines))
        return load_kb(path)


def train(data, kb, weight, seed):
    rng, constraint = np.random.default_rng(seed), AbductiveLoss(kb)
    torch.manual_seed(seed)
    few = np.ravel([rng.choice(np.flatnonzero(data.y_train == d), 10, False) for d in range(10)])
    images, tags = torch.from_numpy(data.x_train), torch.from_numpy(TAGS[data.y_train[few]]).long()
    module = LeNet5(32, (28, 28))
    module.adapt(data.x_train[:1024])
    optimizer = torch.optim.AdamW(module.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.004, total_steps=STEPS)
    for step in range(STEPS):
        loss = cross_entropy(module(images[few]).view(-1, 2), tags.ravel())
        if weight:
            logits = module(images[rng.integers(len(images), size=128)]).view(-1, 16, 2)
            loss = loss + weight * step / STEPS * constraint(logits, [True] * 128)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return module.eval()


def mnist(args):
    """Sixteen tags of an MNIST image: its digit, and whether that is even, odd, prime, square, a
    multiple of three or large. 100 images are labelled. Shares of the test images, in percent.
    """
    data, kb = fetch_images("mnist", args.folder), hierarchy()
    truth, targets = TAGS[data.y_test], [True] * len(data.y_test)
    header("Loss", "All tags right", "Break a clause", "Repaired: right", "Repaired: break one")
    for name, weight in (("Labels alone", 0), ("Labels and the CNF file", WEIGHT)):
        results = []
        for seed in args.seeds:
            module = train(data, kb, weight, seed)
            with torch.no_grad():
                logits = module(torch.from_numpy(data.x_test))
            scores = logits.view(-1, 2).log_softmax(dim=1).numpy()
            own = []
            for codes in (scores.argmax(axis=1), kb.observe(targets, 16).spaces().best(scores)):
                tags = codes.reshape(truth.shape).astype(bool)
                own += [
                    (tags == truth).all(axis=1).mean(),
                    1 - np.mean(kb.deduce_all(tags.tolist())),
                ]
            results.append(own)
        row(name, *map(percent, np.transpose(results)))


if __name__ == "__main__":
    run(__doc__, mnist)
