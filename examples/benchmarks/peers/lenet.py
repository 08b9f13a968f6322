"""This project's LeNet-5, built without importing a package whose name a peer shares."""

import importlib.util
from pathlib import Path

import torch


def build(n_outputs, images, seed, tuned=False):
    """Unless `tuned`, start from torch's default weights, which the peers' recipes are made for."""
    spec = importlib.util.spec_from_file_location(
        "modules", Path(__file__).parents[3] / "ablkit/perception/_modules.py"
    )
    spec.loader.exec_module(modules := importlib.util.module_from_spec(spec))
    torch.manual_seed(seed)
    net = modules.LeNet5(n_outputs, (28, 28))
    for layer in net.layers:
        if not tuned and hasattr(layer, "reset_parameters"):
            layer.reset_parameters()
    net.adapt(images[:1024])
    torch.optim.SGD(net.parameters())  # The first optimizer of a process imports for a second.
    return net
