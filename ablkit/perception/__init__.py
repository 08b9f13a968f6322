"""Ready-made perception models. Importing this imports torch."""

from ._nets import OneCycle, TunedNet, convnet, default_net, lenet5, mlp, resnet18

__all__ = ["OneCycle", "TunedNet", "convnet", "default_net", "lenet5", "mlp", "resnet18"]
