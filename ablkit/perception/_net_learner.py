"""Trains a skorch net step by step, with its own optimizer, callbacks and device."""

from __future__ import annotations

import copy
import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray as Array
from skorch import NeuralNet, NeuralNetClassifier
from skorch.dataset import Dataset
from skorch.utils import TeeGenerator
from torch import nn

from ._learner import Learner
from ._nets import TunedNet
from ._skorch import as_input, check_net, infer, notes, stops_training, validation_fraction
from ._smoothing import smooth, unsmooth

if TYPE_CHECKING:
    from ablkit.learning._supervision import Labelled


@functools.cache
def _keep_activations_mapped() -> None:
    """Free one large, untouched block, which raises glibc's thresholds for returning memory.

    Otherwise it gives each step's activations back to the system, and faulting them in again
    slows a small net by a fifth.
    """
    np.empty(31 << 20, np.uint8)


class NetLearner(Learner):
    """A net whose module returns logits, log probabilities or probabilities."""

    def __init__(self, net: NeuralNet, n_labels: int, n_concepts: int, smoothing: float) -> None:
        self.model, self.n_labels, self.n_concepts, self.smoothing = (
            net,
            n_labels,
            n_concepts,
            float(smoothing),
        )
        check_net(net)
        _keep_activations_mapped()
        self.validation_fraction = validation_fraction(net)
        self.gives_probabilities: bool | None = None
        self._pass: tuple[Any, torch.Tensor, torch.Tensor] | None = None

    @property
    def _given_batch_size(self) -> int | None:
        return self.model.get_params_for("iterator_train").get("batch_size", self.model.batch_size)

    @property
    def chooses_batch_size(self) -> bool:
        """Whether the net's `batch_size` is None."""
        return self._given_batch_size is None

    def batch_size(self, n_instances: int) -> int:
        """Return the net's `batch_size`, which counts instances over all processes."""
        if (size := self._given_batch_size) is None:
            return self.model.batch_size_for(n_instances)
        return n_instances if size == -1 else size

    def epochs(self, steps_per_epoch: int) -> int:
        """Return the net's `max_epochs`."""
        return (
            self.model.epochs_for(steps_per_epoch)
            if self.model.max_epochs is None
            else self.model.max_epochs
        )

    @property
    def _accelerator(self) -> Any:
        return getattr(self.model, "accelerator", None)

    def share_of(self, examples: Array) -> Array:
        """Split a batch among Accelerate's processes."""
        if self._accelerator is None:
            return examples
        count = self._accelerator.num_processes
        return np.resize(examples, max(len(examples), count))[
            self._accelerator.process_index :: count
        ]

    def begin(
        self, sample: Any, positions: Array, steps: int | None, seed: int, labelled: Labelled | None
    ) -> None:
        """Initialise the net if need be, and tell its callbacks."""
        net = self.model
        torch.manual_seed(seed)
        if not net.initialized_:
            if isinstance(net, TunedNet):
                net.adapt(as_input(sample))
            net.initialize()
        net.classes_inferred_ = np.arange(self.n_labels)
        if self._accelerator is not None:
            net._initialize_accelerator()
            if (
                len(
                    self._accelerator.gather(
                        torch.tensor([seed], device=self._accelerator.device)
                    ).unique()
                )
                > 1
            ):
                raise ValueError(
                    "All processes must shuffle alike: give them the same integer random_state."
                )
        net.notify("on_train_begin", X=sample, y=None, steps=steps)

    def begin_epoch(self, seed: int) -> None:
        """Seed the epoch, so that a resumed run repeats it."""
        torch.manual_seed(seed)
        self.model.notify("on_epoch_begin", dataset_train=None, dataset_valid=None)
        self._seen: list[tuple[Any, torch.Tensor]] = []
        self._keeps_data = any(
            getattr(c, "on_train", False) and hasattr(c, "get_test_data")
            for _, c in self.model.callbacks_
        )

    def predict(self, instances: Any, positions: Array, keep_features: bool = False) -> Array:
        """Run the net in evaluation mode. No random numbers are drawn."""
        self.model.module_.eval()
        inputs = as_input(instances)
        size = (
            len(inputs) if keep_features else max(64, min(4096, 400_000 // max(1, inputs[:1].size)))
        )
        with torch.no_grad():
            parts = [
                self._log_proba(infer(self.model, inputs[i : i + size]))
                for i in range(0, len(inputs), size)
            ]
        self._inputs = inputs if keep_features else None
        return self._unsmoothed(torch.cat(parts))

    def forward(self, instances: Any, positions: Array) -> Array:
        """Run the net in training mode, and keep the graph."""
        if not self.model.module_.training:
            self.model.module_.train()
        self._inputs = inputs = as_input(instances)
        self.model.notify("on_batch_begin", batch=(inputs, None), training=True)
        output = infer(self.model, inputs)
        self._pass = inputs, output, self._log_proba(output)
        return self._unsmoothed(self._pass[2])

    def _unsmoothed(self, log_proba: torch.Tensor) -> Array:
        values = log_proba.numpy(force=True)
        unsmooth(values, self.smoothing, out := np.empty(values.shape))
        return out

    def features(self) -> Array:
        """Return the input of the last linear layer, by one more pass without gradients."""
        module, seen = self.model.module_, []
        layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
        hook = (
            layers[-1].register_forward_pre_hook(lambda _, args: seen.append(args[0]))
            if layers
            else None
        )
        training = module.training
        try:
            with torch.no_grad():
                module.eval()
                output = infer(self.model, self._inputs)
        finally:
            module.train(training)
            if hook is not None:
                hook.remove()
        features = (seen[-1] if seen else output).reshape(len(output), -1).float().cpu().numpy()
        return np.repeat(features, self.n_concepts, axis=0)

    def update(self, labels: Array) -> float:
        """Back-propagate through the pass that `forward` made, and take a step."""
        assert self._pass is not None
        net, (inputs, output, log_proba), self._pass = self.model, self._pass, None
        batch = inputs, torch.from_numpy(labels.argmax(axis=1))
        losses: list[float] = []

        def closure() -> float:
            # An optimizer such as L-BFGS asks again, and then needs a fresh pass.
            raw = infer(net, inputs) if losses else output
            net.optimizer_.zero_grad()
            penalty = self._backward_penalty(raw, batch)
            losses.append(
                penalty + self._backward(self._log_proba(raw) if losses else log_proba, labels)
            )
            named = TeeGenerator(net.get_all_learnable_params())
            net.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
            return losses[-1]

        if isinstance(net.optimizer_, torch.optim.LBFGS):
            net.optimizer_.step(closure)
        else:
            closure()
            if self._teaches(labels):
                net.optimizer_.step()
        if not math.isfinite(loss := losses[0]):
            raise FloatingPointError(
                f"The loss is {loss} in epoch {len(net.history)}. Lower the learning rate, or "
                "scale X."
            )
        net.history.record_batch("train_loss", loss)
        net.history.record_batch("train_batch_size", len(inputs))
        net.notify(
            "on_batch_end",
            batch=batch,
            training=True,
            loss=torch.scalar_tensor(loss),
            y_pred=output.detach(),
        )
        if self._keeps_data:
            self._seen.append(batch)
        self.is_trained = True
        return loss

    def _teaches(self, labels: Array) -> bool:
        """Tell whether any process has a label to learn from.

        Steps on nothing would shrink Adam's estimate of the gradient's size, and the next real
        gradient would then throw the weights far off.
        """
        if self._accelerator is None:
            return bool(labels.any())
        own = torch.tensor([float(labels.any())], device=self._accelerator.device)
        return bool(self._accelerator.gather(own).any())

    def _backward_penalty(self, output: torch.Tensor, batch: tuple[Any, torch.Tensor]) -> float:
        """Back-propagate what the net's own `get_loss` adds to skorch's, such as a regulariser."""
        net = self.model
        base = NeuralNetClassifier if isinstance(net, NeuralNetClassifier) else NeuralNet
        if type(net).get_loss is base.get_loss:
            return 0.0
        options = {"X": torch.from_numpy(batch[0]), "training": True}
        penalty = net.get_loss(output, batch[1], **options) - base.get_loss(net, output, batch[1])
        penalty.backward(retain_graph=True)
        return penalty.item()

    def _backward(self, log_proba: torch.Tensor, labels: Array) -> float:
        """Back-propagate the criterion on soft labels, and return its value."""
        criterion, soft = self.model.criterion_, np.empty(labels.shape, np.float32)
        backward = self._accelerator.backward if self._accelerator else torch.Tensor.backward
        labels = np.ascontiguousarray(labels)
        if type(criterion) not in (nn.NLLLoss, nn.CrossEntropyLoss):
            smooth(labels, self.smoothing, 1.0, soft)
            backward(loss := criterion(log_proba, torch.from_numpy(soft).to(log_proba.device)))
            return loss.item()
        # Cross-entropy is linear in the log probabilities, so its gradient is known.
        smoothing = 1 - (1 - self.smoothing) * (1 - getattr(criterion, "label_smoothing", 0.0))
        smooth(labels, smoothing, -1.0 if criterion.reduction == "sum" else -1 / len(labels), soft)
        if criterion.weight is not None:
            soft *= criterion.weight.numpy(force=True)
        backward(log_proba, gradient=torch.from_numpy(soft).to(log_proba.device))
        return float(np.vdot(soft, log_proba.numpy(force=True)))

    def end_epoch(self, row: dict[str, Any]) -> bool:
        """Write the row into the net's history, and run its callbacks."""
        net = self.model
        net.history.record("train_batch_count", len(net.history[-1]["batches"]))
        for key in ("consistent", "valid_loss", "valid_acc"):
            if key in row:
                sign = 1 if key == "valid_loss" else -1
                net.history.record(key, row[key])
                net.history.record(
                    f"{key}_best",
                    all(
                        sign * row[key] < sign * r.get(key, sign * math.inf)
                        for r in net.history[:-1]
                    ),
                )
        seen, self._seen = self._seen, []
        dataset = (
            Dataset(np.concatenate([x for x, _ in seen]), torch.cat([y for _, y in seen]))
            if seen
            else None
        )
        try:
            net.notify("on_epoch_end", dataset_train=dataset, dataset_valid=None)
        except KeyboardInterrupt as stop:
            # skorch's callbacks stop training by raising this themselves.
            if not stops_training(stop):
                raise
            return False
        return True

    def end(self) -> None:
        """Tell the callbacks, and drop what the last step held."""
        self._pass = self._inputs = None
        self._seen = []
        self.model.notify("on_train_end", X=None, y=None)
        self.model.module_.eval()

    def snapshot(self) -> Any:
        """Copy the weights."""
        return copy.deepcopy(dict(self.model.module_.state_dict()))

    def restore(self, snapshot: Any) -> None:
        """Load copied weights."""
        self.model.module_.load_state_dict(snapshot)

    def get_state(self) -> Any:
        """Return the weights, the optimizer, the history and what the callbacks have noted."""
        net = self.model
        module = (
            net.module_
            if self._accelerator is None
            else self._accelerator.unwrap_model(net.module_)
        )
        return {
            "shape": getattr(net, "shape_", None),
            "gives_probabilities": self.gives_probabilities,
            "module": dict(module.state_dict()),
            "optimizer": net.optimizer_.state_dict(),
            "history": list(net.history),
            "callbacks": {name: notes(callback) for name, callback in net.callbacks_},
        }

    def set_state(self, state: Any) -> None:
        """Initialise the net if need be, and load it."""
        net = self.model
        if not net.initialized_:
            net.shape_ = state["shape"]
            net.initialize()
        getattr(self._accelerator, "unwrap_model", lambda module: module)(
            net.module_
        ).load_state_dict(state["module"])
        net.optimizer_.load_state_dict(state["optimizer"])
        net.history = type(net.history)(state["history"])
        for name, callback in net.callbacks_:
            for key, value in state["callbacks"].get(name, {}).items():
                if key != "lr_scheduler_":
                    setattr(callback, key, value)
                elif callback.lr_scheduler_ is not None:
                    callback.lr_scheduler_.load_state_dict(value)
        self.gives_probabilities, self.is_trained = state["gives_probabilities"], True

    def _log_proba(self, output: torch.Tensor) -> torch.Tensor:
        width = math.prod(output.shape[1:])
        if width not in (
            self.n_concepts * self.n_labels,
            self.n_concepts if self.n_labels == 2 else -1,
        ):
            concepts = f" for each of {self.n_concepts} concepts" if self.n_concepts > 1 else ""
            raise ValueError(
                f"The net has {width} outputs, but it needs {self.n_labels}{concepts}: one for "
                "each label."
            )
        usual = output.dtype is torch.float32 and output.ndim == 2 and self.n_concepts == 1
        rows = output if usual else output.float().reshape(len(output) * self.n_concepts, -1)
        if self.gives_probabilities is None:
            sums = rows.sum(dim=1) if rows.shape[1] > 1 else torch.ones(1)
            in_range = bool(rows.min() >= 0 and rows.max() <= 1 and (sums - 1).abs().max() < 1e-2)
            by_sigmoid = any(
                isinstance(layer, nn.Sigmoid) for layer in list(self.model.module_.modules())[-1:]
            )
            self.gives_probabilities = in_range and (
                rows.shape[1] > 1 or by_sigmoid or "Sigmoid" in type(output.grad_fn).__name__
            )
        if rows.shape[1] < self.n_labels:
            rows = torch.cat(
                [1 - rows if self.gives_probabilities else torch.zeros_like(rows), rows], dim=1
            )
        return (rows + 1e-30).log() if self.gives_probabilities else rows.log_softmax(dim=1)
