"""What the benchmarks share: arguments, the supervised floor, accuracy and tables."""

import argparse
import os
import platform
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from sklearn.base import clone

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import make_addition
from ablkit.exceptions import AbductionWarning
from ablkit.perception import lenet5


def arguments(description, parts, seeds=3, extra=()):
    """Parse `FOLDER [PART ...] [--seeds N]`, and print the hardware."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where the data files are")
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(parts)} (default: all)")
    parser.add_argument("--seeds", type=int, default=seeds, help="run the seeds up to N - 1")
    parser.add_argument("--first-seed", type=int, default=0)
    for flag, options in extra:
        parser.add_argument(flag, **options)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    args.seeds = range(args.first_seed, args.seeds)
    warnings.simplefilter("ignore", AbductionWarning)
    print(
        f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} torch threads, "
        f"Python {platform.python_version()}, torch {torch.__version__}, seeds {list(args.seeds)}"
    )
    return args


def run(description, *parts, **options):
    """Run the parts that the command line names."""
    by_name = {part.__name__: part for part in parts}
    args = arguments(description, by_name, **options)
    for name in args.parts or by_name:
        print("", " ".join(by_name[name].__doc__.split()), "", sep="\n")
        by_name[name](args)


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def percent(values):
    """Format the mean, with the range if there are several values."""
    values = 100 * np.atleast_1d(values)
    return f"{values.mean():.2f}" + (
        f" ({values.min():.2f} to {values.max():.2f})" if len(values) > 1 else ""
    )


def median(values, decimals):
    """Format the median, with the range."""
    low, middle, high = (f"{x:.{decimals}f}" for x in np.quantile(values, [0, 0.5, 1]))
    return f"{middle} ({low} to {high})"


def timed(function, *args, **kwargs):
    started = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - started


def peak_megabytes():
    return round(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (2**20 if platform.system() == "Darwin" else 1024)
    )


def accuracy(estimator, images, classes):
    """Return the share of single images whose class is predicted."""
    return float(
        (estimator.predict_concept_proba(images[:, None])[:, 0].argmax(axis=1) == classes).mean()
    )


def calibration_error(proba, classes, bins=15):
    """Return the expected gap between confidence and accuracy, over bins of equal width."""
    confidence, right = proba.max(axis=1), proba.argmax(axis=1) == classes
    gaps = np.bincount((bins * confidence).astype(int).clip(max=bins - 1), right - confidence)
    return float(np.abs(gaps).sum() / len(classes))


def warm_up(images, classes):
    """Pay once for what torch and numba load lazily, so that no timed run does."""
    few = make_addition(images[:512], classes[:512] % 10, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        AbductiveEstimator(lenet5(10), load_kb(sum, range(10)), max_epochs=1, verbose=False).fit(
            few.X, few.y
        )


def supervised(net, images, classes, test_images, test_classes, epochs, seed, score=None):
    """Train a net's module on true labels in a bare loop. Returns its accuracy and seconds.

    The loop has channels-last tensors, fused AdamW and the net's schedules. The images are
    standardised and put on the net's device before the clock starts.
    `score(proba)` may replace the accuracy.
    """
    torch.manual_seed(seed)
    net = clone(net)
    net.adapt(images[:: 1 + len(images) // 1024])
    module = net.initialize().module_
    x, y, x_test = (torch.from_numpy(a).to(net.device) for a in (images, classes, test_images))
    x, y = module.standardise(x), y.long()
    standardise, module.standardise = module.standardise, torch.nn.Identity()
    size = net.batch_size_for(len(x))
    steps, step, started = epochs * -(-len(x) // size), 0, time.perf_counter()
    for _ in range(epochs):
        for batch in torch.randperm(len(x), device=net.device).split(size):
            step += 1
            done = step / (steps + 1)
            net.optimizer_.param_groups[0]["lr"] = net.lr * min(done / 0.2, (1 - done) / 0.8)
            net.optimizer_.zero_grad()
            smoothing = 0.2 * min(1, max(0, (0.65 - done) / 0.2))
            torch.nn.functional.cross_entropy(
                module(x[batch]), y[batch], label_smoothing=smoothing
            ).backward()
            net.optimizer_.step()
    torch.get_device_module(x.device).synchronize()
    seconds = time.perf_counter() - started
    with torch.no_grad():
        module.eval()
        logits = torch.cat([module(standardise(part)) for part in x_test.split(512)]).cpu()
    if score is not None:
        return score(logits.softmax(dim=1).numpy()), seconds
    return float((logits.argmax(dim=1).numpy() == test_classes).mean()), seconds
