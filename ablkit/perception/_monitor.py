"""Watching a net learn, with labels that never reach it."""

from __future__ import annotations

import time
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback

from ._skorch import as_input, infer


class ConceptMonitor(Callback):
    """Measures accuracy on labelled instances every few steps. Training is not affected.

    Parameters
    ----------
    instances
    codes
        The index of each instance's label in `kb.labels`.
    every
        The number of steps between measurements.

    Attributes
    ----------
    records_ : list of dict
        The "step", the "accuracy", the accuracy "by_label" index, and the "seconds" of
        training so far, without the measuring.
    """

    def __init__(self, instances: Any, codes: Any, every: int = 50) -> None:
        self.instances = instances
        self.codes = codes
        self.every = every

    def initialize(self) -> ConceptMonitor:
        """Start the record."""
        self.records_: list[dict[str, Any]] = []
        self.step_, self.origin_ = 0, time.perf_counter()
        return self

    def on_batch_end(
        self, net: Any, batch: Any = None, training: bool = False, **kwargs: Any
    ) -> None:
        """Measure, if it is time."""
        self.step_ += training
        if not training or self.step_ % self.every:
            return
        started, codes, inputs = (
            time.perf_counter(),
            np.asarray(self.codes),
            as_input(self.instances),
        )
        with torch.no_grad():
            net.module_.eval()
            outputs = torch.cat(
                [infer(net, inputs[i : i + 512]) for i in range(0, len(inputs), 512)]
            )
            net.module_.train()
        right = outputs.argmax(dim=1).cpu().numpy() == codes
        by_label = np.bincount(codes, right) / np.maximum(np.bincount(codes), 1)
        self.records_.append(
            {
                "step": self.step_,
                "accuracy": float(right.mean()),
                "by_label": by_label.tolist(),
                "seconds": started - self.origin_,
            }
        )
        self.origin_ += time.perf_counter() - started
