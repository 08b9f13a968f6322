"""Addition with CIFAR images as digits, against supervised training on the same images."""

import torch
from common import accuracy, header, percent, row, run, supervised, timed

from ablkit import AbductiveEstimator, load_kb, perception
from ablkit.datasets import DIGITS, HEX_DIGITS, fetch_images, make_addition, rule_file


def compare(args, name, rules, labels, digits, epochs):
    data, epochs = fetch_images(name, args.folder), args.epochs or epochs
    options = {"module__stride": args.stride} if args.net == "resnet18" else {}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    net = getattr(perception, args.net)(len(labels), module__flip=True, device=device, **options)
    kb = load_kb(rule_file(rules), labels, query="addition")
    header("Seed", "Net", "Digits", "Epochs", "Abductive, %", "Supervised, %", "Seconds")
    for seed in args.seeds:
        train = make_addition(
            data.x_train, data.y_train, digits=digits, base=len(labels), random_state=seed
        )
        estimator = AbductiveEstimator(net, kb, max_epochs=epochs, random_state=seed)
        _, seconds = timed(estimator.fit, train.X, train.y)
        ours = accuracy(estimator, data.x_test, data.y_test)
        row(
            seed,
            args.net,
            digits,
            epochs,
            percent(ours),
            percent(supervised(net, *data, epochs, seed)[0]),
            round(seconds),
        )


def cifar10(args):
    """CIFAR-10, decimal."""
    compare(args, "cifar10_20k", "addition", DIGITS, digits=4, epochs=24)


def cifar100(args):
    """The first 16 classes of CIFAR-100, hexadecimal."""
    compare(args, "cifar100_first16", "hex_addition", HEX_DIGITS, digits=3, epochs=40)


if __name__ == "__main__":
    options = {
        "--net": {"choices": ["convnet", "resnet18"], "default": "convnet"},
        "--epochs": {"type": int},
        "--stride": {"type": int, "help": "of ResNet-18's stem; 4 makes it bearable on a CPU"},
    }
    run(__doc__, cifar10, cifar100, seeds=1, extra=options.items())
