"""LAMDA's ABLkit with its own recipe.

The variant is python, ground, prolog or a3bl. With "+init" after it, the net starts from this
project's weights, and otherwise from torch's.
"""

import logging
from pathlib import Path

import torch
from ablkit.utils import ABLLogger
from harness import DIGITS, IMAGES, SUMS, VARIANT, Clock, lenet

from ablkit import bridge, learning, reasoning

LABELS, PASSES = list(range(10)), 2
METHOD, _, INIT = VARIANT.partition("+")


def add(self, nums):
    first = second = 0
    for a, b in zip(nums[:DIGITS], nums[DIGITS:], strict=True):
        first, second = 10 * first + a, 10 * second + b
    return first + second


ABLLogger.get_instance("abl", log_level=logging.ERROR)
net, images = lenet(bool(INIT)), torch.from_numpy(IMAGES).float()
data = [list(row) for row in images], None, SUMS.tolist()
clock = Clock(net)
if METHOD == "prolog":
    names = [f"D{i}" for i in range(2 * DIGITS)]
    total = " + ".join(
        f"{10 ** (DIGITS - 1 - i % DIGITS)} * {name}" for i, name in enumerate(names)
    )
    domain = ", ".join(f"between(0, 9, {name})" for name in names)
    Path("add.pl").write_text(
        f"logic_forward([{', '.join(names)}], Sum) :- {domain}, Sum is {total}.\n"
    )
    kb = reasoning.PrologKB(LABELS, "add.pl")
elif METHOD == "ground":
    kb = type("Add", (reasoning.GroundKB,), {"logic_forward": add, "__module__": __name__})
    globals()["Add"] = kb  # Its worker processes find the class by name.
    kb = kb(LABELS, [2 * DIGITS])
else:
    kb = type("Add", (reasoning.KBBase,), {"logic_forward": add})(LABELS)
optimizer = torch.optim.RMSprop(net.parameters(), lr=3e-4, alpha=0.9)
schedule = torch.optim.lr_scheduler.OneCycleLR(
    optimizer, max_lr=3e-4, pct_start=0.15, total_steps=100 * PASSES + 2
)
loss = torch.nn.CrossEntropyLoss(label_smoothing=0.2)
model = learning.ABLModel(learning.BasicNN(net, loss, optimizer, scheduler=schedule, batch_size=32))
if METHOD == "a3bl":
    trainer = bridge.A3BLBridge(
        model, reasoning.A3BLReasoner(kb, topK=32, require_more_revision=2), []
    )
else:
    trainer = bridge.SimpleBridge(model, reasoning.Reasoner(kb), [])
trainer._valid = lambda *args, **kwargs: None  # Its closing evaluation is not training time.
trainer.train(data, loops=PASSES, segment_size=0.01)
clock.report()
