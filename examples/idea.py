"""Draw the README's picture, from a real fit: `idea.py FILE`."""

import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import FancyBboxPatch
from pages import shrink

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import load_digit_sums

INK, MUTED, ACCENT = "#1d2b3a", "#566676", "#d9590b"

train, test = load_digit_sums(random_state=0)
estimator = AbductiveEstimator(kb=load_kb(sum, range(10)), random_state=0).fit(train.X, train.y)

figure = plt.figure(figsize=(10, 3.7))
ax = figure.add_axes((0, 0, 1, 1), xlim=(0, 10), ylim=(0, 3.7), autoscale_on=False)
ax.set_axis_off()


def write(x, y, text, size=11, colour=INK, **style):
    ax.text(x, y, text, size=size, color=colour, ha="center", va="center", **style)


def panel(centre, title, caption):
    corner = (centre - 1.38, 0.17)
    ax.add_patch(FancyBboxPatch(corner, 2.76, 3.36, "round,pad=0.08", color="#eef2f6", zorder=0))
    write(centre, 3.3, title, 14, weight="bold")
    write(centre, 0.5, caption, colour=MUTED, linespacing=1.4)


def digit(x, y, image):
    box = (x - 0.27, x + 0.27, y - 0.27, y + 0.27)
    ax.imshow(np.pad(image, 1), "gray_r", extent=box, interpolation="lanczos", vmin=3, vmax=14)


def typical(split, label):
    """Return the image of a digit that is nearest to their mean."""
    images = split.X[split.concepts == label]
    return images[np.square(images - images.mean(axis=0)).sum(axis=(1, 2)).argmin()]


rows = (2.7, 2.02, 1.34)
panel(1.55, "You have", "Pictures and their totals.\nNobody labelled the digits.")
for y, (a, b) in zip(rows, [(3, 4), (0, 2), (6, 9)], strict=True):
    digit(0.7, y, typical(train, a))
    digit(1.32, y, typical(train, b))
    write(2.25, y, f"total {a + b}", 15)

panel(5, "You write the rule", "ablkit runs it backwards, and\ntrains on the digits that fit.")
write(5, rows[0], "total = a + b", 16, family="monospace", weight="bold")
write(5, 2.05, "So a total of 2 is one of", 12)
for x, text in zip((4.15, 5, 5.85), ("0 + 2", "1 + 1", "2 + 0"), strict=True):
    write(x, 1.55, text, 12, bbox={"boxstyle": "round", "fc": "white", "ec": MUTED})

panel(8.45, "You get", "A model that reads\neach digit on its own.")
images = np.array([typical(test, label) for label in (3, 5, 7, 8, 0, 4)])
read = estimator.predict_concepts(images[:, None])[:, 0]
for number, (image, label) in enumerate(zip(images, read, strict=True)):
    x, y = 7.5 + 1.4 * (number % 2), rows[number // 2]
    digit(x, y, image)
    write(x + 0.58, y, f"is {label}", 14, ACCENT, weight="bold")

write(3.275, 2.02, "+", 24, MUTED)
write(6.725, 2.02, "→", 24, MUTED)
figure.savefig(sys.argv[1], dpi=120)
shrink(sys.argv[1], sys.argv[1])
