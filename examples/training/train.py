"""Trains a network that sorts points with 16 features into 5 classes."""

import time

import torch
from torch import nn

WIDTH = 32  # kapso: 16..256 log
LEARNING_RATE = 0.03  # kapso: 0.001..0.3 log
MOMENTUM = 0.9  # kapso: 0..0.99
BATCH_SIZE = 32  # kapso: 16..512 log
STEPS = 1500  # kapso: 500..6000 log
FEATURES, CLASSES = 16, 5

torch.manual_seed(0)
torch.set_num_threads(1)
network = nn.Sequential(
    nn.Linear(FEATURES, WIDTH),
    nn.ReLU(),
    nn.Linear(WIDTH, WIDTH),
    nn.ReLU(),
    nn.Linear(WIDTH, CLASSES),
)
# Made here because the first optimizer takes a second to import its parts.
optimizer = torch.optim.SGD(network.parameters(), lr=LEARNING_RATE, momentum=MOMENTUM)


def train(points, labels, seconds):
    """Learns from NumPy arrays, for at most `seconds`."""
    deadline = time.monotonic() + seconds
    points, labels = torch.tensor(points), torch.tensor(labels)
    for _ in range(STEPS):
        if time.monotonic() > deadline:
            break
        batch = torch.randint(len(points), (BATCH_SIZE,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(points[batch]), labels[batch]).backward()
        optimizer.step()
    torch.save(network.state_dict(), "weights.pt")


def classify(points):
    with torch.no_grad():
        return network(torch.tensor(points)).argmax(dim=-1).numpy()
