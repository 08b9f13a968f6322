"""The data, net and clock that every system gets. It needs only torch and NumPy.

A driver is run as `python DRIVER FOLDER DIGITS SEED LIMIT [VARIANT]`. It prints one line of
JSON: the test accuracy over time, whether it finished, and its peak memory.
"""

import json
import os
import resource
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch
from lenet import build

FOLDER, DIGITS, SEED, LIMIT, VARIANT = (
    Path(sys.argv[1]),
    *map(int, sys.argv[2:5]),
    "".join(sys.argv[5:]),
)

with np.load(FOLDER / "mnist.npz") as file:
    DATA = dict(file)
_picks = (
    np.random.default_rng(SEED)
    .permutation(60_000)[: 60_000 // (2 * DIGITS) * 2 * DIGITS]
    .reshape(-1, 2 * DIGITS)
)
IMAGES = DATA["x_train"][_picks]
SUMS = DATA["y_train"][_picks].astype(int) @ np.tile(10 ** np.arange(DIGITS)[::-1], 2)


def lenet(tuned=False):
    """Build the net that every system trains."""
    net = build(10, DATA["x_train"], SEED, tuned)
    np.empty(31 << 20, np.uint8)  # Gives a peer the allocator's state that this project sets up.
    return net


class Clock:
    """Tests `net` about every `interval` seconds of training, and stops the process at the
    limit.
    """

    def __init__(self, net=None, interval=1.0):
        self.net, self.interval, self.curve = net, interval, []
        self.origin = time.perf_counter()
        if net is not None:
            net.register_forward_pre_hook(self.tick)
        threading.Thread(target=self.watch, daemon=True).start()

    def elapsed(self):
        return time.perf_counter() - self.origin

    def tick(self, net, inputs):
        if net.training and self.elapsed() > self.interval * (len(self.curve) + 1):
            self.test()
            net.train()

    def test(self):
        seconds = self.elapsed()
        with torch.no_grad():
            logits = torch.cat(
                [self.net.eval()(part) for part in torch.from_numpy(DATA["x_test"]).split(500)]
            )
        self.curve.append((seconds, float((logits.argmax(dim=1).numpy() == DATA["y_test"]).mean())))
        self.origin = time.perf_counter() - seconds

    def watch(self):
        while self.elapsed() < LIMIT:
            time.sleep(0.5)
        self.report(finished=False)

    def report(self, finished=True):
        if finished:
            self.test()
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            "\n" + json.dumps({"curve": self.curve, "finished": finished, "megabytes": memory}),
            flush=True,
        )
        os._exit(0)
