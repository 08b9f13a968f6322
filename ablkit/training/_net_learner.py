"""Trains a skorch net through its own `train_step`, callbacks and history.

Abduction needs the net's output before there are labels to step towards. So `perceive` makes
the forward pass, and `learn` lends its result to `train_step`, with a criterion for soft labels.
"""

import contextlib
import copy
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray as Array
from skorch import NeuralNet
from skorch.callbacks import Checkpoint, EpochScoring
from skorch.dataset import Dataset
from torch import Tensor, nn

from ablkit.perception import TunedNet
from ablkit.perception._pickling import Pickled

from ._data import Instances
from ._fingerprint import fingerprint, settings_of
from ._learner import Learner, Lesson, Outlook, refuse_change
from ._net_state import get_net_state, get_weights, modules_of, set_net_state, set_weights
from ._output import Output, SoftCriterion, first_of
from ._skorch import (
    check_options,
    is_accuracy,
    noting_ctrl_c,
    predefined_examples,
    validation_split,
)

_PREDICTED_NUMBERS = 400_000  # Inputs of about this size stay in the processor's cache.


class NetLearner(Learner):
    """A net whose module returns logits, log probabilities or probabilities."""

    def __init__(self, net: NeuralNet, sizes: list[int], n_concepts: int) -> None:
        check_options(net)
        _keep_activations_mapped()
        if not net.initialized_:
            net._initialize_callbacks()
        self.model = net
        self.settings = {name: fingerprint(value) for name, value in settings_of(net).items()}
        self.split = validation_split(net)
        self.is_built_in, self.is_pretrained = isinstance(net, TunedNet), net.initialized_
        self.output = Output(sizes, n_concepts)
        if isinstance(given := net.predict_nonlinearity, Output):  # It comes from an earlier fit.
            self.output.is_probability, self.output.floor = given.is_probability, given.floor
        if net.initialized_:
            self._describe_output()
        self._pass: tuple[Any, Any, Tensor, Tensor] | None = None
        self._seen: list[tuple[Any, Tensor]] | None = None

    @property
    def nets(self) -> list[NetLearner]:
        """Itself."""
        return [self]

    @property
    def device(self) -> torch.device:
        """Where the net computes."""
        net = self.model
        if net.device is None and hasattr(net, "accelerator"):
            return net.accelerator.device
        return torch.device(net.device or "cpu")

    @property
    def process(self) -> tuple[int, int]:
        """The number of this process, and how many share each batch."""
        accelerator = getattr(self.model, "accelerator", None)
        return (accelerator.process_index, accelerator.num_processes) if accelerator else (0, 1)

    @property
    def validation(self) -> tuple[Any, list[Any]] | None:
        """The examples and the targets of skorch's `predefined_split`, if there is one."""
        if (dataset := predefined_examples(self.model)) is None:
            return None
        pairs = (dataset[i] for i in range(len(dataset)))
        return dataset, [
            target.numpy() if isinstance(target, Tensor) else target for _, target in pairs
        ]

    @property
    def writes_files(self) -> bool:
        """Whether a callback keeps checkpoints of its own."""
        return any(isinstance(callback, Checkpoint) for _, callback in self.model.callbacks_)

    def batch_size(self, n_examples: int, n_instances: int, strength: float) -> int:
        """Return the examples in a step. The net's own size counts instances, on all processes."""
        net = self.model
        size, least = net.get_params_for("iterator_train").get("batch_size", net.batch_size), 1
        if size is None:
            size = net.batch_size_for(n_instances, strength)
            # A step has a fixed cost, so where the size is open, one example is too few.
            least = 2 if size * n_examples > n_instances else 1
        return n_examples if size == -1 else max(least, round(size * n_examples / n_instances))

    def epochs(self, steps_per_epoch: int) -> int:
        """Return the net's own number of epochs."""
        return self.model.max_epochs or self.model.epochs_for(steps_per_epoch)

    # Training

    def start(self, outlook: Outlook) -> None:
        """Initialise the net if need be, and tell its callbacks."""
        net, sample = self.model, _as_array(outlook.sample.values)
        self._seed(outlook.seed)
        if not net.initialized_:
            if isinstance(net, TunedNet):
                net.adapt(sample)
            net.initialize()
        if hasattr(net, "accelerator"):
            net._initialize_accelerator()
            if len(self._from_all_processes(outlook.seed).unique()) > 1:
                raise ValueError(
                    "All processes must shuffle alike: give them the same integer random_state."
                )
        for group in net.optimizer_.param_groups if net.history else ():
            group.setdefault("initial_lr", group["lr"])  # A scheduler that joins late needs it.
        net.callbacks_ = [entry for entry in net.callbacks_ if not is_accuracy(*entry)]
        net.planned_steps_, net.strength_ = outlook.steps, outlook.strength
        net.is_pretrained_ = self.is_pretrained
        is_linear = self.is_built_in and type(net.criterion_) is nn.CrossEntropyLoss
        self._damping = 1 - outlook.strength if is_linear else 0.0
        self._describe_output()
        net.notify("on_train_begin", X=sample, y=None)
        if self.output.is_probability is None and self.output.n_labels == 2:
            net._set_training(False)  # A single output shows its kind only while it has a graph.
            self.output.log_proba(self._infer(self._on_device(sample[:2])))

    def begin_epoch(self, seed: int) -> None:
        """Seed the epoch, so that a resumed fit repeats it."""
        self._seed(seed)
        self.model.notify("on_epoch_begin", dataset_train=None, dataset_valid=None)
        scorers = [c for _, c in self.model.callbacks_ if isinstance(c, EpochScoring)]
        self._seen = [] if any(scorer.on_train for scorer in scorers) else None

    def perceive(self, instances: Instances) -> Array:
        """Run the net in training mode, and keep the graph."""
        net, inputs = self.model, self._as_input(instances)
        net.notify("on_batch_begin", batch=(inputs, None), training=True)
        if not net.module_.training:
            net._set_training(True)
        output = self._infer(inputs)
        log_proba = self.output.log_proba(output)
        on_host = log_proba.detach().cpu()  # The only copy of the output that a step makes.
        self._pass = inputs, output, log_proba, on_host
        return self.output.by_position(self.output.without_floor(on_host))

    def learn(self, labels: Array, smoothing: float) -> float:
        """Take the net's own step, through the pass that `perceive` made."""
        assert self._pass is not None
        net, (inputs, output, log_proba, on_host), self._pass = self.model, self._pass, None
        labels = self.output.side_by_side(labels)
        mass = self.output.mass(labels)
        if self._damping:
            labels = self._damped(labels, mass * np.exp(on_host.numpy()))
        if smoothing := max(smoothing, self.output.floor):
            labels = self.output.smoothed(labels, smoothing)
        soft = _sent(labels.astype(np.float32), log_proba.device)
        unused, own_get_loss, fetched = [output], net.get_loss, {}

        def infer(x: Any, **params: Any) -> Any:
            # An optimizer such as L-BFGS asks again, and then needs a fresh pass.
            return unused.pop() if unused and x is inputs else self._infer(x, **params)

        def get_loss(*args: Any, **kwargs: Any) -> Tensor:
            # Fetched any later, the loss would make the host wait for the backward pass.
            loss = own_get_loss(*args, **kwargs)
            fetched[loss, loss._version] = loss.detach().cpu()
            return loss

        # Steps on nothing would decay the weights, and shrink Adam's measure of the gradient.
        if self._anyone(bool(mass.any())):
            criterion = SoftCriterion(net.criterion_, self.output, (output, log_proba))
            # The mode is set already, and setting it again costs a small net 2% of a step.
            steps = {"infer": infer, "get_loss": get_loss, "_set_training": lambda _: None}
            with _lent(net, criterion_=criterion, **steps):
                step = net.train_step((inputs, soft))
        else:
            step = {"loss": torch.zeros(()), "y_pred": output}
        batch = inputs, soft.argmax(dim=1)
        if self._seen is not None:
            self._seen.append(batch)
        loss = fetched.get((step["loss"], step["loss"]._version), step["loss"]).item()
        self._end_batch(batch, step, loss, training=True)
        return loss

    def _damped(self, labels: Array, expected: Array) -> Array:
        """Take out most of the pull that moves all predictions of a batch the same way.

        Under a weak target, all instances of an example are pulled by one error. That pull is
        mostly noise, and far larger than what tells them apart. At an optimum it is zero anyway.
        """
        shape = -1, self.output.n_concepts, labels.shape[1]
        labels, expected = labels.reshape(shape), expected.reshape(shape)
        shift = (labels - expected).sum(axis=0) / (expected.sum(axis=0) + 1e-12)
        mean = self.output.mass(expected * shift) / (self.output.mass(expected) + 1e-12)
        return (labels - self._damping * expected * (shift - mean)).reshape(-1, shape[2])

    def _end_batch(self, batch: Any, step: dict[str, Any], loss: float, training: bool) -> None:
        net, prefix = self.model, "train" if training else "valid"
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss is {loss} in epoch {len(net.history)}. Lower the learning rate, or "
                "scale X."
            )
        net.history.record_batch(f"{prefix}_loss", loss)
        net.history.record_batch(f"{prefix}_batch_size", len(batch[0]))
        net.notify("on_batch_end", batch=batch, training=training, **step)

    def end_epoch(self, row: dict[str, Any], held_out: Iterable[Lesson]) -> bool:
        """Show the held-out examples to the callbacks, and let them end the epoch."""
        net, history = self.model, self.model.history
        history.record("train_batch_count", len(history[-1]["batches"]))
        validated = [self._validate(*lesson, row["valid_loss"]) for lesson in held_out]
        if validated:
            history.record("valid_batch_count", len(validated))
        for key in row.keys() & {"consistent", "valid_acc"}:
            best = max((earlier.get(key, -1) for earlier in history[:-1]), default=-1)
            history.record(key, row[key])
            history.record(f"{key}_best", row[key] > best)
        datasets = {"dataset_train": _dataset(self._seen), "dataset_valid": _dataset(validated)}
        with noting_ctrl_c() as pressed:
            try:
                net.notify("on_epoch_end", **datasets)
            except KeyboardInterrupt:
                if pressed:
                    raise
                return False
        return True

    def _validate(self, instances: Instances, labels: Array, loss: float) -> tuple[Any, Tensor]:
        """Run one validation batch. Its loss is that of the targets, not of these labels."""
        net, inputs = self.model, self._as_input(instances)
        soft = torch.from_numpy(self.output.side_by_side(labels)).float().to(self.device)
        batch = inputs, soft.argmax(dim=1)
        net.notify("on_batch_begin", batch=batch, training=False)
        with _lent(net, infer=self._infer, criterion_=SoftCriterion(net.criterion_, self.output)):
            step = net.validation_step((inputs, soft))
        step["loss"] = torch.tensor(loss, dtype=torch.float64)
        self._end_batch(batch, step, float(loss), training=False)
        return batch

    def finish(self, hurried: bool) -> None:
        """Tell the callbacks, and drop what the last step held."""
        self._pass = self._seen = self.model.planned_steps_ = None
        self.model.strength_, self.model.is_pretrained_ = 1.0, False
        self.model.notify("on_train_end", X=None, y=None)
        self.model._set_training(False)

    def rename(self, order: Array) -> None:
        """Let output `order[i]` become output `i`, if the module ends in a linear layer."""
        *_, head = modules_of(self.model)["module"].modules()
        if isinstance(head, nn.Linear) and head.out_features == len(order):
            for weight in head.parameters():
                for rows in (weight.data, *self.model.optimizer_.state[weight].values()):
                    if getattr(rows, "shape", None) == weight.shape:
                        rows.copy_(rows[order])

    def _seed(self, seed: int) -> None:
        """Seed the generators that this net draws from, and no other device's."""
        torch.default_generator.manual_seed(seed)
        if (device := self.device).type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)

    def _from_all_processes(self, number: int) -> Tensor:
        return self.model.accelerator.gather(torch.tensor([number], device=self.device))

    def _anyone(self, holds: bool) -> bool:
        if self.process == (0, 1):
            return holds
        return bool(self._from_all_processes(int(holds)).any())

    # Prediction

    def predict(self, instances: Instances) -> Array:
        """Run the net in evaluation mode. No random numbers are drawn."""
        net, values = self.model, _as_array(instances.values)
        if not net.initialized_:
            flat = torch.zeros(len(values), self.output.n_concepts * self.output.n_labels)
            return self.output.by_position(self._plain_output().log_proba(flat))
        fitting = max(64, _PREDICTED_NUMBERS // max(1, values[:1].size))
        size = net.get_params_for("iterator_valid").get("batch_size", fitting)
        size = len(values) if size == -1 else size
        net._set_training(False)
        parts = []
        with torch.no_grad():
            for start in range(0, len(values), size):
                output = self._infer(self._on_device(values[start : start + size]))
                parts.append(self._predicted(output))
        return self.output.by_position(torch.cat(parts))

    def _predicted(self, output: Any) -> Tensor:
        nonlinearity = self.model.predict_nonlinearity
        if nonlinearity is None or isinstance(nonlinearity, Output):
            return self.output.without_floor(self.output.log_proba(output))
        return self._plain_output().log_proba(nonlinearity(first_of(output)))

    def _plain_output(self) -> Output:
        """Return a reader of the same shape that assumes nothing about the module."""
        return Output(self.output.sizes, self.output.n_concepts)

    def features(self, instances: Instances) -> Array:
        """Return the input of the last linear layer, by one more pass without gradients."""
        net, seen = self.model, []
        layers = [layer for layer in net.module_.modules() if isinstance(layer, nn.Linear)]
        with contextlib.ExitStack() as stack, torch.no_grad():
            for layer in layers[-1:]:
                stack.enter_context(layer.register_forward_pre_hook(lambda _, x: seen.extend(x)))
            stack.callback(net._set_training, net.module_.training)
            net._set_training(False)
            output = first_of(self._infer(self._as_input(instances)))
        features = (seen[-1] if seen else output).reshape(len(output), -1)
        count = self.output.n_concepts * len(self.output.sizes)
        return np.repeat(features.float().numpy(force=True), count, axis=0)

    def _as_input(self, instances: Instances) -> Any:
        return self._on_device(_as_array(instances.values))

    def _on_device(self, values: Array) -> Any:
        """Return a tensor, with uint8 as floats, or a list of strings."""
        if values.dtype.kind in "OU":
            return values.tolist()
        tensor = _sent(values, self.device)
        return tensor.float() if tensor.dtype is torch.uint8 else tensor

    def _infer(self, inputs: Any, **params: Any) -> Any:
        net = self.model
        if isinstance(inputs, list):  # skorch would try to make tensors of the strings.
            return net.module_(inputs, **params)
        return type(net).infer(net, inputs, **params)

    def _describe_output(self) -> None:
        """Let the net's own `predict_proba` give the probabilities that the estimator uses."""
        net, modules = self.model, modules_of(self.model)
        *_, last = modules["module"].modules()
        if isinstance(last, nn.Sigmoid) or isinstance(modules.get("criterion"), nn.BCELoss):
            self.output.ends_in_sigmoid = True
        if net.predict_nonlinearity == "auto" or isinstance(net.predict_nonlinearity, Output):
            net.predict_nonlinearity = self.output
        net.classes_inferred_ = np.arange(self.output.n_labels)

    # State

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"model": Pickled(self.model)}

    def take_settings(self, other: Any) -> None:
        """Set what has changed as skorch does, unless that would lose the weights."""
        net = self.model
        if type(other.model) is not type(net):
            raise refuse_change("The class of perception")
        old, new, values = self.settings, other.settings, settings_of(other.model)
        names = [name for name in old | new if old.get(name) != new.get(name)]
        for name in names:
            if name not in values or name.split("__")[0] in (*net._modules, "compile", "device"):
                raise refuse_change(f"perception__{name}")
        changes = {name: values[name] for name in names}
        if "optimizer" in changes:
            vars(net).update(optimizer=changes.pop("optimizer"))
            net._initialize_optimizer()
        net.set_params(**changes)
        vars(net).update(changes)  # skorch gives an optimizer's options to the optimizer alone.
        if any(name.startswith("callbacks") for name in names):
            net._initialize_callbacks()
        self.settings, self.split = other.settings, other.split

    def snapshot(self) -> Any:
        """Copy the weights."""
        return copy.deepcopy(get_weights(self.model))

    def restore(self, snapshot: Any) -> None:
        """Load copied weights."""
        set_weights(self.model, snapshot)

    def get_state(self) -> Any:
        """Return the net's state, and how its output is read."""
        output = {"is_probability": self.output.is_probability, "floor": self.output.floor}
        return get_net_state(self.model) | output | {"is_pretrained": self.is_pretrained}

    def set_state(self, state: Any) -> None:
        """Take up what `get_state` returned."""
        set_net_state(self.model, state)
        self.output.is_probability, self.output.floor = state["is_probability"], state["floor"]
        self.is_pretrained = state["is_pretrained"]
        self._describe_output()


@contextlib.contextmanager
def _lent(net: NeuralNet, **attributes: Any) -> Iterator[None]:
    """Lend a net other attributes and methods, past the checks of its `__setattr__`."""
    own = {name: vars(net)[name] for name in attributes if name in vars(net)}
    vars(net).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(net)[name]
        vars(net).update(own)


def _sent(values: Array, device: torch.device) -> Tensor:
    """Return a tensor on a device. The host does not wait for what a GPU has yet to do."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def _as_array(values: Any) -> Array:
    """Return instances as an array that torch takes, with their values unchanged."""
    if type(values) is np.ndarray and values.dtype.char in "Bf" and values.flags.carray:
        return values
    if hasattr(values, "columns"):
        return np.array(values.to_numpy(np.float32, na_value=np.nan), order="C")
    array = values.toarray() if scipy.sparse.issparse(values) else np.asarray(values)
    if array.dtype.kind in "fb":
        return np.array(array, np.float32, order="C")
    is_index = array.dtype.kind in "iu" and array.dtype != np.uint8
    return np.array(array, np.int64 if is_index else None, order="C")


def _dataset(batches: list[tuple[Any, Tensor]] | None) -> Dataset | None:
    if not batches:
        return None
    inputs, labels = zip(*batches, strict=True)
    joined = np.concatenate(inputs) if isinstance(inputs[0], list) else torch.cat(inputs)
    return Dataset(joined, torch.cat(labels), length=len(joined))


@functools.cache
def _keep_activations_mapped() -> None:
    """Free one large, untouched block, which raises glibc's thresholds for returning memory.

    Otherwise it gives each step's activations back to the system, and faulting them in again
    slows a small net by a fifth.
    """
    np.empty(31 << 20, np.uint8)
