"""Ready-made perception models. Importing this imports torch."""

from ._modules import MLP, ConvNet, LeNet5, ResNet18, by_shape
from ._monitor import ConceptMonitor
from ._nets import (
    AcceleratedNet,
    OneCycle,
    TunedNet,
    convnet,
    default_net,
    lenet5,
    mlp,
    resnet18,
    text_encoder,
)
from ._text import TextEncoder

__all__ = [
    "MLP",
    "AcceleratedNet",
    "ConceptMonitor",
    "ConvNet",
    "LeNet5",
    "OneCycle",
    "ResNet18",
    "TextEncoder",
    "TunedNet",
    "by_shape",
    "convnet",
    "default_net",
    "lenet5",
    "mlp",
    "resnet18",
    "text_encoder",
]
