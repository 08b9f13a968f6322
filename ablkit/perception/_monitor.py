"""Watching a net learn, with labels that never reach it."""

import time
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback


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
        started, codes = time.perf_counter(), np.asarray(self.codes)
        values, outputs = np.asarray(self.instances), []
        with torch.no_grad():
            net.module_.eval()
            for part in np.split(values, range(512, len(values), 512)):
                # Like the batch: a list of strings, or a tensor of its type.
                is_text = isinstance(batch[0], list)
                inputs = part.tolist() if is_text else torch.tensor(part).to(batch[0])
                output = net.module_(inputs) if is_text else net.infer(inputs)
                outputs.append(output[0] if isinstance(output, tuple) else output)
            net.module_.train()
        right = torch.cat(outputs).argmax(dim=1).cpu().numpy() == codes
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
