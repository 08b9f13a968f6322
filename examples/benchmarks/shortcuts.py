"""Shortcut diagnostics: what they find, what they cost, and what their labels are worth."""

import time

import numpy as np
from common import accuracy, header, median, percent, row, run, warm_up

from ablkit import AbductiveEstimator, Examples, load_kb
from ablkit.datasets import fetch_images, make_addition
from ablkit.estimator._shortcuts import Check
from ablkit.perception import lenet5
from ablkit.training import Data, TrainingSet

PAIRS = np.array([(0, 6), (2, 8), (4, 6), (4, 8), (1, 5), (3, 7), (1, 9), (3, 9)])
COLOURS = {
    "grey": (87, 87, 87),
    "red": (200, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 125, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (235, 218, 51),
}
SHAPES = {"diamond": 1, "circle": 2, "square": np.inf}  # The norm whose ball it is.
RADII = {"small": (3.5, 4.5), "large": (5.8, 7)}
ATTRIBUTES = {
    "colour": list(COLOURS),
    "shape": list(SHAPES),
    "material": ["rubber", "metal"],
    "size": list(RADII),
}


def cost(args):
    """The check's share of a fit of MNIST addition, in processor time."""
    data = fetch_images("mnist", args.folder)
    warm_up(data.x_train, data.y_train)
    fits, checks = [], []
    for seed in args.seeds:
        train = make_addition(data.x_train, data.y_train, random_state=seed)
        estimator = AbductiveEstimator(lenet5(10), load_kb(sum, range(10)), random_state=seed)
        started = time.process_time()
        estimator.fit(train.X, train.y)
        fits.append(time.process_time() - started)
        examples = TrainingSet(estimator.kb_, Data(train.X, None, 10), train.y)
        started = time.process_time()
        check = Check(examples.observations, np.zeros(2, int))
        check.before_training()
        assert check.after_training(examples, estimator._fitted.learner).count == 1
        checks.append(time.process_time() - started)
    header("Fit, s", "Check, s", "Share, %")
    row(median(fits, 1), median(checks, 3), percent(np.divide(checks, fits)))


def pairs(args):
    """2,000 sums of eight pairs of MNIST digits, which admit 36 maps."""
    data = fetch_images("mnist", args.folder)
    pools = [np.flatnonzero(data.y_train == digit) for digit in range(10)]
    header("Seed", "Maps", "Digits right, %", "Labels asked for", "Then, %", "Maps then")
    for seed in args.seeds:
        rng = np.random.default_rng(seed)
        Z = rng.choice(PAIRS, 2000)
        X = data.x_train[[[rng.choice(pools[digit]) for digit in pair] for pair in Z]]
        estimator = AbductiveEstimator(lenet5(10), load_kb(sum, range(10)), random_state=seed)
        maps = estimator.fit(X, Z.sum(axis=1)).shortcuts_["maps"]
        before, known = accuracy(estimator, data.x_test, data.y_test), np.full(Z.shape, None)
        for pick in (picks := estimator.suggest_labels(X)):
            known[pick] = Z[pick]
        after = accuracy(estimator.fit(X, Z.sum(axis=1), known), data.x_test, data.y_test)
        row(seed, maps, percent(before), len(picks), percent(after), estimator.shortcuts_["maps"])


def photograph(item, rng):
    offsets = np.mgrid[:16, :16] - rng.uniform(7, 8, size=(2, 1, 1))
    radius = rng.uniform(*RADII[item["size"]])
    inside = np.linalg.norm(offsets, SHAPES[item["shape"]], axis=0) < radius
    gleam = np.exp(-np.square(offsets + radius / 4).sum(axis=0) / 3) * (item["material"] == "metal")
    paint = np.array(COLOURS[item["colour"]]) * rng.uniform(0.85, 1.15) + 200 * gleam[..., None]
    return rng.normal(np.where(inside[..., None], paint, 170), 12).clip(0, 255).astype(np.uint8)


def draw_scenes(count, rng):
    scenes = [
        [{name: own[rng.integers(len(own))] for name, own in ATTRIBUTES.items()} for _ in range(n)]
        for n in rng.integers(2, 11, size=count)
    ]
    return scenes, [np.array([photograph(item, rng) for item in scene]) for scene in scenes]


def how_many(scene, question):
    return sum(all(item[name] == label for name, label in question.items()) for item in scene)


def like_the_first(scene, name):
    return sum(item[name] == scene[0][name] for item in scene[1:])


def variety(scene):
    return tuple(len({item[name] for item in scene}) for name in ATTRIBUTES)


def questions(rule, count, rng):
    if rule is like_the_first:
        return rng.choice(list(ATTRIBUTES), count).tolist()
    subjects = [rng.permutation(list(ATTRIBUTES))[: rng.integers(1, 3)] for _ in range(count)]
    return [{str(name): str(rng.choice(ATTRIBUTES[name])) for name in own} for own in subjects]


def attributes_right(estimator, scenes, images):
    seen = estimator.predict_concepts(images)
    items = [item for scene in scenes for item in scene]
    return np.mean([np.concatenate(seen[name]) == [item[name] for item in items] for name in seen])


def scenes(args):
    """3,000 scenes of 2 to 10 drawn objects with 8 colours, 3 shapes, 2 materials and 2 sizes.
    Attributes right on 300 other scenes.
    """
    header("Rule", "Seed", "Maps", "No labels, %", "Labels asked for", "Then, %", "Supervised, %")
    for seed in args.seeds:
        rng = np.random.default_rng(seed)
        (train, images), test = draw_scenes(3000, rng), draw_scenes(300, rng)
        settings = {"perception": lenet5(15), "random_state": seed}
        reference = AbductiveEstimator(kb=load_kb(len, ATTRIBUTES), **settings)
        best = attributes_right(reference.fit(images, list(map(len, train)), train), *test)
        for rule in (how_many, like_the_first, variety):
            X, y = images, list(map(variety, train))
            if rule is not variety:
                X = Examples(images, asked := questions(rule, len(train), rng))
                y = list(map(rule, train, asked))
            estimator = AbductiveEstimator(kb=load_kb(rule, ATTRIBUTES), **settings).fit(X, y)
            found, before = estimator.shortcuts_, attributes_right(estimator, *test)
            known = [[None] * len(scene) for scene in train]
            for example, instance in (picks := estimator.suggest_labels(X)):
                known[example][instance] = train[example][instance]
            after = attributes_right(estimator.fit(X, y, known), *test) if picks else before
            maps = f"{'' if found['exact'] else 'at least '}{found['maps']:,}"
            row(
                rule.__name__, seed, maps, percent(before), len(picks), *map(percent, (after, best))
            )


if __name__ == "__main__":
    run(__doc__, cost, pairs, scenes)
