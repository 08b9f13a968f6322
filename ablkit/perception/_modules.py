"""The torch modules behind the built-in nets. Each returns logits."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Standardise(nn.Module):
    """Brings instances to zero mean and unit spread, and images to channels-last layout."""

    shift: Tensor
    scale: Tensor

    def __init__(self, shape: Sequence[int], image: bool) -> None:
        super().__init__()
        self.colour_last = image and len(shape) == 3 and shape[2] <= 4 < shape[0]
        if not image:
            self.shape = [math.prod(shape)]
        elif len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0] > 1:
            self.shape = [1, math.isqrt(shape[0]), math.isqrt(shape[0])]
        elif len(shape) in (2, 3):
            self.shape = [shape[2], *shape[:2]] if self.colour_last else [1, *shape][-3:]
        else:
            raise ValueError(f"This net takes images, but the instances have shape {tuple(shape)}.")
        self.register_buffer("shift", torch.zeros(self.shape[0], *[1] * (len(self.shape) - 1)))
        self.register_buffer("scale", torch.ones_like(self.shift))

    def arrange(self, x: Tensor) -> Tensor:
        """Return floats of shape (n, features) or (n, channels, height, width)."""
        return (
            x.float().permute(0, 3, 1, 2)
            if self.colour_last
            else x.float().reshape(-1, *self.shape)
        )

    def fit(self, sample: Tensor) -> None:
        """Measure each channel or feature."""
        x = self.arrange(sample).transpose(0, 1).flatten(1)
        if len(sample) < 16:
            # So few say nothing about single features.
            x = x.reshape(1, -1).expand(len(x), -1)
        spread = x.std(dim=1, correction=0)
        # A feature that barely varies in the sample must not be blown up.
        span = (x.amax(dim=1) - x.amin(dim=1)) / 6
        spread = torch.where(
            spread > 0,
            torch.maximum(spread, span),
            spread.max().clamp(min=1e-6) if spread.any() else 1.0,
        )
        self.shift.copy_((-x.mean(dim=1) / spread).view_as(self.shift))
        self.scale.copy_(1 / spread.view_as(self.scale))

    def forward(self, x: Tensor) -> Tensor:
        """Standardise a batch."""
        x = torch.addcmul(self.shift, self.arrange(x), self.scale)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


class Augment(nn.Module):
    """While training, shifts each image by up to `shift` of its side, and perhaps mirrors it."""

    def __init__(self, shift: float, flip: bool) -> None:
        super().__init__()
        self.shift, self.flip = shift, flip

    def forward(self, x: Tensor) -> Tensor:
        """Augment a batch."""
        count, _, height, width = x.shape
        reach = int(self.shift * min(height, width))
        if not self.training or not (reach or self.flip):
            return x
        offsets = torch.randint(-reach, reach + 1, (2, count, 1), device=x.device)
        rows = (torch.arange(height, device=x.device) + offsets[0]).clamp(0, height - 1)
        columns = (torch.arange(width, device=x.device) + offsets[1]).clamp(0, width - 1)
        if self.flip:
            columns = torch.where(
                torch.rand(count, 1, device=x.device) < 0.5, columns.flip(1), columns
            )
        cells = (
            torch.arange(count, device=x.device)[:, None, None] * height + rows[:, :, None]
        ) * width + columns[:, None, :]
        pixels = x.permute(0, 2, 3, 1).reshape(count * height * width, -1)
        return (
            pixels.index_select(0, cells.ravel()).view(count, height, width, -1).permute(0, 3, 1, 2)
        )


class Jitter(nn.Module):
    """While training, moves a whole batch by up to `pixels`. It costs a tenth of `Augment`."""

    def __init__(self, pixels: int) -> None:
        super().__init__()
        self.pixels = pixels

    def forward(self, x: Tensor) -> Tensor:
        """Shift a batch."""
        if not self.training or not self.pixels:
            return x
        down, right = torch.randint(-self.pixels, self.pixels + 1, (2,)).tolist()
        # One roll of the flat pixels; only the border sees that rows wrap.
        pixels = x.permute(0, 2, 3, 1)
        return (
            pixels.reshape(-1)
            .roll((down * x.shape[3] + right) * x.shape[1])
            .view(pixels.shape)
            .permute(0, 3, 1, 2)
        )


class Stack(nn.Module):
    """Standardisation, then `layers`, in bfloat16 if `mixed` and the hardware is fast at it."""

    def __init__(
        self, standardise: Standardise, layers: Sequence[nn.Module], mixed: bool = False
    ) -> None:
        super().__init__()
        self.standardise, self.mixed = standardise, mixed
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def adapt(self, sample: Any) -> None:
        """Measure an array of instances."""
        if sample.dtype.kind not in "biuf":
            raise TypeError(
                "This net's argument must be numeric, but it holds a string or is not a number. "
                "For text, pass a Pipeline or ablkit.perception.text_encoder(...)."
            )
        self.standardise.fit(torch.as_tensor(sample))

    def forward(self, x: Tensor) -> Tensor:
        """Return logits."""
        x = self.standardise(x)
        if not (self.mixed and self.training and _fast_bfloat16(x.device)):
            return self.layers(x)
        with torch.autocast(x.device.type, torch.bfloat16):
            return self.layers(x).float()


def _fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class MLP(Stack):
    """Two hidden layers over flattened instances."""

    def __init__(
        self, n_outputs: int, shape: Sequence[int], width: int = 256, dropout: float = 0.1
    ) -> None:
        standardise = Standardise(shape, image=False)
        layers = [
            nn.Linear(standardise.shape[0], width),
            nn.ReLU(),
            nn.Dropout(dropout),
            nn.Linear(width, width),
            nn.ReLU(),
        ]
        super().__init__(standardise, [*layers, nn.Linear(width, n_outputs)])


class LeNet5(Stack):
    """Convolutions of 6 and 16 channels, then layers of 120 and 84 units."""

    # The net is so small that the fixed cost of a step matters, and its fits are short.
    largest_batch = 256
    betas = 0.7, 0.9

    def __init__(self, n_outputs: int, shape: Sequence[int], shift: float = 0.04) -> None:
        standardise = Standardise(shape, image=True)
        channels, *sides = standardise.shape
        padding = 0 if min(sides) >= 24 else 2
        layers: list[nn.Module] = [Jitter(int(shift * min(sides)))]
        for width in (6, 16):
            layers += [
                nn.Conv2d(channels, width, 5, padding=padding),
                nn.MaxPool2d(2, ceil_mode=True),
                nn.ReLU(),
            ]
            channels, sides = width, [math.ceil((side + 2 * padding - 4) / 2) for side in sides]
        layers += [
            nn.Flatten(),
            nn.Linear(16 * math.prod(sides), 120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
        ]
        layers.append(head := nn.Linear(84, n_outputs))
        for layer in layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                # Nearly flat first predictions let the targets, not chance, break the ties.
                nn.init.orthogonal_(layer.weight, 0.02 if layer is head else math.sqrt(2))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        super().__init__(standardise, layers)


def _block(
    inputs: int, outputs: int, pool: bool = False, stride: int = 1, size: int = 3
) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return [
        convolution,
        *[nn.MaxPool2d(2, ceil_mode=True)] * pool,
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    ]


class ConvNet(Stack):
    """A small, fast network with batch normalisation, for images of any size.

    `width` is the number of channels in the first stage: by default 24, or 48 for colour.
    """

    def __init__(
        self,
        n_outputs: int,
        shape: Sequence[int],
        width: int | None = None,
        shift: float = 0.1,
        flip: bool = False,
    ) -> None:
        standardise = Standardise(shape, image=True)
        channels, side = standardise.shape[0], min(standardise.shape[1:])
        width = width or (24 if channels == 1 else 48)
        layers: list[nn.Module] = [Augment(shift, flip), *_block(channels, width, pool=side >= 16)]
        channels, side = width, side // 2 if side >= 16 else side
        while side > 4:
            wider = min(2 * channels, 4 * width)
            layers += [*_block(channels, wider, pool=True), *_block(wider, wider)]
            channels, side = wider, math.ceil(side / 2)
        side = min(side, 2)
        layers += [
            nn.AdaptiveAvgPool2d(side),
            nn.Flatten(),
            nn.Linear(channels * side * side, n_outputs),
        ]
        super().__init__(standardise, layers, mixed=min(standardise.shape[1:]) >= 16)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            *_block(inputs, outputs, stride=stride), *_block(outputs, outputs)[:-1]
        )
        self.skip = nn.Sequential(
            *_block(inputs, outputs, stride=stride, size=1)[:-1] * (stride > 1)
        )
        nn.init.zeros_(self.main[-1].weight)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.main(x) + self.skip(x))


class ResNet18(Stack):
    """ResNet-18. Its stem's `stride` is by default 1 for images up to 64 pixels, else 4."""

    def __init__(
        self,
        n_outputs: int,
        shape: Sequence[int],
        stride: int | None = None,
        shift: float = 0.1,
        flip: bool = False,
    ) -> None:
        standardise = Standardise(shape, image=True)
        stride = stride or (1 if min(standardise.shape[1:]) <= 64 else 4)
        stem = _block(
            standardise.shape[0],
            64,
            pool=stride > 1,
            stride=max(1, stride // 2),
            size=7 if stride > 2 else 3,
        )
        layers: list[nn.Module] = [Augment(shift, flip), *stem]
        for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512)):
            layers += [
                _Residual(inputs, outputs, outputs // inputs),
                _Residual(outputs, outputs, 1),
            ]
        super().__init__(
            standardise,
            [*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, n_outputs)],
            mixed=True,
        )


def by_shape(n_outputs: int, shape: Sequence[int]) -> Stack:
    """Return a `ConvNet` for images, and an `MLP` for anything else."""
    is_image = (
        len(shape) in (2, 3)
        and sorted(shape)[-2] >= 6
        and (len(shape) == 2 or min(shape[0], shape[2]) <= 4)
    )
    return ConvNet(n_outputs, shape) if is_image else MLP(n_outputs, shape)
