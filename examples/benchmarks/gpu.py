"""Addition on a GPU, against a bare supervised loop whose images are all on the device."""

import numpy as np
import torch
from common import accuracy, arguments, header, median, percent, row, supervised, timed

from ablkit import AbductiveEstimator, load_kb
from ablkit.datasets import add, fetch_images, make_addition
from ablkit.perception import lenet5, resnet18

# The net, the images, their enlargement, the digits of a number, a step's images, the epochs.
CASES = {
    "lenet5": (lenet5, "mnist", 1, 1, 256, 6),
    "lenet5-15": (lenet5, "mnist", 1, 15, 240, 6),
    "resnet18": (resnet18, "cifar10_20k", 1, 2, 128, 16),
    "resnet18-large": (resnet18, "cifar10_20k", 2, 2, 512, 16),
}


def enlarged(images, factor):
    return images.repeat(factor, axis=1).repeat(factor, axis=2)


def measure(net, data, digits, epochs, seed):
    """Return both accuracies, the fit's seconds, and their ratio to the floor's on either side."""
    train = make_addition(*data[:2], digits=digits, random_state=seed)
    estimator = AbductiveEstimator(net, load_kb(add, range(10)), max_epochs=epochs, verbose=False)
    best, before = supervised(net, *data, epochs, seed)
    _, seconds = timed(estimator.set_params(random_state=seed).fit, train.X, train.y)
    _, after = supervised(net, *data, epochs, seed)
    return accuracy(estimator, *data[2:]), best, seconds, 2 * seconds / (before + after)


def main():
    args = arguments(__doc__, CASES)
    print(torch.cuda.get_device_name())
    header("Case", "Digits right, %", "Supervised, %", "Seconds", "Times the floor")
    for name in args.parts or CASES:
        make, images, factor, digits, size, epochs = CASES[name]
        x, y, x_test, y_test = fetch_images(images, args.folder)
        data = enlarged(x, factor), y, enlarged(x_test, factor), y_test
        net = make(10, device="cuda", batch_size=size)
        measure(net, data, digits, 1, 0)  # Kernels are loaded at their first use.
        ours, best, seconds, ratios = np.transpose(
            [measure(net, data, digits, epochs, seed) for seed in args.seeds]
        )
        row(name, percent(ours), percent(best), f"{np.median(seconds):.1f}", median(ratios, 2))


if __name__ == "__main__":
    main()
