"""skorch nets that are tuned to work as they are, on little data or much."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray as Array
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback
from skorch.hf import AccelerateMixin

from ._modules import MLP, ConvNet, LeNet5, ResNet18, by_shape
from ._text import TextEncoder

_MIN_STEPS = 600


class OneCycle(Callback):
    """Raises the learning rate to `net.lr` over `warmup` of a fit, then lowers it to zero.

    `partial_fit` has no end in sight, and keeps the rate at a quarter of `net.lr`.
    """

    def __init__(self, warmup: float = 0.2) -> None:
        self.warmup = warmup

    def on_train_begin(self, net: Any, X: Any = None, y: Any = None, **kwargs: Any) -> None:
        """Learn the length of the fit."""
        self.step_, self.steps_ = 0, kwargs.get("steps", getattr(net, "planned_steps_", None))

    def on_batch_begin(
        self, net: Any, batch: Any = None, training: bool = False, **kwargs: Any
    ) -> None:
        """Set the rate for this step."""
        if training:
            self.step_ += 1
            done = min(self.step_ / (self.steps_ + 1), 1.0) if self.steps_ else None
            factor = (
                0.25 if done is None else min(done / self.warmup, (1 - done) / (1 - self.warmup))
            )
            for group in net.optimizer_.param_groups:
                group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor


class TunedNet(NeuralNetClassifier):
    """A net that fits its module, batch size and number of epochs to the data.

    `batch_size=None` is up to 128 instances, or the module's `largest_batch`, and fewer for
    small data. `max_epochs=None` is `min_epochs`, or as many as make 600 steps.
    """

    def __init__(self, module: Any, *args: Any, min_epochs: int = 6, **kwargs: Any) -> None:
        super().__init__(module, *args, **kwargs)
        self.min_epochs = min_epochs

    def batch_size_for(self, n_instances: int) -> int:
        """Return the batch size for this much data."""
        largest = getattr(self.module, "largest_batch", 128)
        return self.batch_size or max(
            int(np.clip(n_instances // 64, 32, 128)), min(n_instances // 192, largest)
        )

    def epochs_for(self, steps_per_epoch: int) -> int:
        """Return the number of epochs for this many steps in each."""
        return self.max_epochs or max(
            self.min_epochs, min(math.ceil(_MIN_STEPS / steps_per_epoch), 200)
        )

    def adapt(self, sample: Array) -> None:
        """Note the shape and scale of the instances, for `initialize`."""
        self.shape_, self.sample_ = list(sample.shape[1:]), sample

    def initialize_module(self) -> TunedNet:
        """Build the module for the instances that `adapt` saw."""
        if not hasattr(self, "shape_"):
            raise ValueError(
                "This net takes its input shape from the data: fit it, or call adapt(sample) first."
            )
        self.module_ = self.module(shape=self.shape_, **self.get_params_for("module"))
        if (sample := self.__dict__.pop("sample_", None)) is not None:
            self.module_.adapt(sample)
        return self

    def initialize_optimizer(self, triggered_directly: Any = None) -> TunedNet:
        """Fuse Adam's step, which matters for small nets, and give it the module's `betas`."""
        args, kwargs = self.get_params_for_optimizer("optimizer", self.get_all_learnable_params())
        if self.optimizer in (torch.optim.Adam, torch.optim.AdamW):
            kwargs = {"fused": True, "betas": getattr(self.module, "betas", (0.9, 0.999))} | kwargs
        self.optimizer_ = self.optimizer(*args, **kwargs)
        return self

    def fit(self, X: Any, y: Any, **fit_params: Any) -> TunedNet:
        """Train on labelled instances, as any skorch classifier does."""
        if not (self.warm_start and self.initialized_):
            self.adapt(np.asarray(X[:: 1 + len(X) // 1024]))
        steps = math.ceil(len(X) / self.batch_size_for(len(X)))
        self.planned_steps_ = steps * self.epochs_for(steps)
        return super().fit(X, y, **{"epochs": self.epochs_for(steps), **fit_params})

    def partial_fit(
        self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any
    ) -> TunedNet:
        """Train on, as any skorch classifier does; by default for one epoch."""
        if not self.initialized_:
            self.adapt(np.asarray(X[:: 1 + len(X) // 1024]))
        super().partial_fit(X, y, classes, **{"epochs": self.max_epochs or 1, **fit_params})
        self.planned_steps_ = None  # type: ignore[assignment]
        return self

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        """Batch a dataset, choosing the size if it was left open."""
        name = "iterator_train" if training else "iterator_valid"
        kwargs = {
            "batch_size": self.batch_size_for(len(dataset)),
            "shuffle": training,
        } | self.get_params_for(name)
        return getattr(self, name)(
            dataset, **kwargs | ({"batch_size": len(dataset)} if kwargs["batch_size"] == -1 else {})
        )


class AcceleratedNet(AccelerateMixin, TunedNet):
    """A `TunedNet` that shares each batch among the processes of an `accelerator`."""

    def _initialize_accelerator(self) -> AcceleratedNet:
        # Accelerate would wrap the criterion too, and fail because it has no parameters.
        criteria, self._criteria = self._criteria, []  # type: ignore[has-type]
        try:
            return super()._initialize_accelerator()
        finally:
            self._criteria = criteria


def _tuned(module: Any, n_outputs: int, params: dict[str, Any], **own: Any) -> TunedNet:
    defaults: dict[str, Any] = {
        "module__n_outputs": n_outputs,
        "criterion": torch.nn.CrossEntropyLoss,
        "optimizer": torch.optim.AdamW,
        "optimizer__weight_decay": 0.05,
        "callbacks": [("schedule", OneCycle())],
        "batch_size": None,
        "max_epochs": None,
        "train_split": None,
        "verbose": 0,
    }
    if "accelerator" in params:
        # skorch's own sink for Accelerate prints even if `verbose` is 0.
        defaults["callbacks__print_log__sink"] = print
    return (AcceleratedNet if "accelerator" in params else TunedNet)(
        module, **(defaults | own | params)
    )


def lenet5(n_outputs: int, **params: Any) -> TunedNet:
    """Return LeNet-5, for small images. `params` are skorch's, such as `lr` or `device`."""
    return _tuned(LeNet5, n_outputs, params, lr=0.016, optimizer__weight_decay=0.2)


def convnet(n_outputs: int, **params: Any) -> TunedNet:
    """Return the default net for images. For photographs, add `module__flip=True`."""
    return _tuned(ConvNet, n_outputs, params, lr=4e-3)


def resnet18(n_outputs: int, **params: Any) -> TunedNet:
    """Return ResNet-18, which wants a GPU."""
    return _tuned(ResNet18, n_outputs, params, lr=2e-3)


def mlp(n_outputs: int, **params: Any) -> TunedNet:
    """Return the default net for vectors."""
    return _tuned(MLP, n_outputs, params, lr=4e-3)


def text_encoder(
    n_outputs: int, model: str = "google-bert/bert-base-chinese", **params: Any
) -> TunedNet:
    """Return a net over a Hugging Face encoder, named or in a folder.

    On the CPU the encoder is frozen and its features are cached. On another `device` it is
    fine-tuned. `module__fine_tune` overrides that.
    """
    tuned = params.get("module__fine_tune", str(params.get("device", "cpu")) != "cpu")
    groups = [("encoder.*", {"lr": 3e-5})] if tuned else []
    return _tuned(
        TextEncoder,
        n_outputs,
        params,
        lr=2e-3,
        module__model=model,
        module__fine_tune=tuned,
        optimizer__param_groups=groups,
    )


def default_net(n_outputs: int, **params: Any) -> TunedNet:
    """Return the net that `perception=None` stands for: `convnet` or `mlp`, by the data."""
    return _tuned(by_shape, n_outputs, params, lr=4e-3)
