"""skorch nets that are tuned to work as they are, on little data or much."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray as Array
from skorch import NeuralNetClassifier
from skorch.callbacks import Callback, LRScheduler
from skorch.hf import AccelerateMixin

from ._modules import MLP, ConvNet, LeNet5, ResNet18, by_shape
from ._pickling import set_state
from ._text import TextEncoder

_MIN_STEPS, _MAX_EPOCHS = 600, 200
_ENCODER = "ibm-granite/granite-embedding-107m-multilingual"
_ONLINE_RATE = 0.25
_FINE_TUNING = 1 / 8  # The full rate would shake out whatever the targets do not teach again.
_SMALLEST_SCALE = 1 / 8


class OneCycle(Callback):
    """Raises the learning rate to `net.lr` over `warmup` of a fit, then lowers it to zero.

    `partial_fit` has no end in sight, and keeps the rate at a quarter of `net.lr`.
    """

    def __init__(self, warmup: float = 0.2) -> None:
        self.warmup = warmup

    def on_train_begin(self, net: Any, X: Any = None, y: Any = None, **kwargs: Any) -> None:
        """Start counting."""
        self.step_ = 0

    def on_batch_begin(
        self, net: Any, batch: Any = None, training: bool = False, **kwargs: Any
    ) -> None:
        """Set the rate for this step."""
        if not training:
            return
        self.step_ += 1
        factor = _ONLINE_RATE
        if steps := getattr(net, "planned_steps_", None):
            done = min(self.step_ / (steps + 1), 1.0)
            factor = min(done / self.warmup, (1 - done) / (1 - self.warmup))
        if getattr(net, "scale_lr", False):
            factor *= _step_scale(getattr(net, "strength_", 1.0))
            factor *= _FINE_TUNING if getattr(net, "is_pretrained_", False) else 1
        for group in net.optimizer_.param_groups:
            if group["lr"] != group.get("scheduled_lr", group["lr"]):  # It was set since.
                group["initial_lr"] = group["lr"]
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor
            group["scheduled_lr"] = group["lr"]


def _step_scale(strength: float) -> float:
    """Return by how much the rate shrinks, and the batch grows, for targets this strong.

    Together they keep the noise that reaches the weights in proportion to what is taught.
    """
    return max(_SMALLEST_SCALE, math.sqrt(strength))


class TunedNet(NeuralNetClassifier):
    """A net that fits its module, batch size and number of epochs to the data.

    `batch_size=None` is up to 128 instances, or the module's `largest_batch`: fewer for small
    data, and more for weak targets. `max_epochs=None` is `min_epochs`, or as many as make 600
    steps. With `scale_lr`, weak targets and pretrained weights lower the rate; setting `lr`
    turns that off.

    The rate follows `OneCycle`, unless `callbacks` holds a scheduler or
    `callbacks__schedule=None`.
    """

    def __init__(
        self, module: Any, *args: Any, min_epochs: int = 6, scale_lr: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(module, *args, **kwargs)
        self.min_epochs = min_epochs
        self.scale_lr = scale_lr

    def set_params(self, **params: Any) -> TunedNet:
        """Set parameters, as skorch does."""
        return super().set_params(**{"scale_lr": False} | params if "lr" in params else params)

    def __setstate__(self, state: dict[str, Any]) -> None:
        set_state(self, NeuralNetClassifier, state)

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        """Return skorch's callbacks, and the schedule if there is no other."""
        entries = self.callbacks if isinstance(self.callbacks, list) else []
        given = [entry[1] if isinstance(entry, tuple | list) else entry for entry in entries]
        kinds = [callback if isinstance(callback, type) else type(callback) for callback in given]
        named = any(isinstance(entry, tuple | list) and entry[0] == "schedule" for entry in entries)
        if named or any(issubclass(kind, OneCycle | LRScheduler) for kind in kinds):
            return super().get_default_callbacks()
        return [*super().get_default_callbacks(), ("schedule", OneCycle())]

    def batch_size_for(self, n_instances: int, strength: float = 1.0) -> int:
        """Return the batch size for this much data, under targets this strong."""
        usual = np.clip(n_instances // 64, 32, 128)
        large = min(n_instances // 192, getattr(self.module, "largest_batch", 128))
        return self.batch_size or int(max(usual, large) / _step_scale(strength))

    def epochs_for(self, steps_per_epoch: int) -> int:
        """Return the number of epochs for this many steps in each."""
        return self.max_epochs or max(
            self.min_epochs, min(math.ceil(_MIN_STEPS / steps_per_epoch), _MAX_EPOCHS)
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
        "scale_lr": "lr" not in params,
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


def text_encoder(n_outputs: int, model: str = _ENCODER, **params: Any) -> TunedNet:
    """Return a net over a Hugging Face encoder, named or in a folder.

    The default is a multilingual sentence encoder with six layers.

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
        module__pooling="first" if model == _ENCODER else "mean",
        module__whole_text=True,
        module__fine_tune=tuned,
        optimizer__param_groups=groups,
    )


def default_net(n_outputs: int, **params: Any) -> TunedNet:
    """Return the net that `perception=None` stands for: `convnet` or `mlp`, by the data."""
    return _tuned(by_shape, n_outputs, params, lr=4e-3)
