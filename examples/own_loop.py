"""Learn MNIST from sums of 15-digit numbers, in a loop of plain PyTorch.

Usage: python own_loop.py [FOLDER]. It reads mnist.npz there, or else downloads MNIST.
"""

import sys

import torch
from torch import nn

from ablkit import load_kb
from ablkit.datasets import add, fetch_images, make_addition
from ablkit.nn import AbductiveLoss

BATCH = 4


def convnet():
    layers = [nn.Conv2d(1, 8, 5), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(8, 16, 5), nn.MaxPool2d(2)]
    layers += [nn.ReLU(), nn.Flatten(), nn.Linear(256, 120), nn.ReLU(), nn.Linear(120, 10)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def train(net, X, y, loss, epochs=4):
    """X is (examples, positions, 1, 28, 28), and y an array of targets."""
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    steps = epochs * -(-len(X) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=steps)
    for _ in range(epochs):
        for batch in torch.randperm(len(X)).split(BATCH):
            logits = net(X[batch].flatten(0, 1)).unflatten(0, (len(batch), -1))
            optimizer.zero_grad()
            loss(logits, y[batch.numpy()]).backward()
            optimizer.step()
            schedule.step()
    return net


def scaled(images):
    return (torch.from_numpy(images).unsqueeze(-3) - 33.0) / 79


if __name__ == "__main__":
    images, classes, test_images, test_classes = fetch_images("mnist", *sys.argv[1:2])
    sums, kb = make_addition(images, classes, digits=15, random_state=0), load_kb(add, range(10))
    kb.observe(sums.y, 30)  # Optional: all targets at once compile faster than batch by batch.
    torch.manual_seed(0)
    net = train(convnet(), scaled(sums.X), sums.y, AbductiveLoss(kb))
    print("Digits right:", (net(scaled(test_images)).argmax(dim=1).numpy() == test_classes).mean())
