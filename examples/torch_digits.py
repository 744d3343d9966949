"""Trains a convolutional network on handwritten digits with PyTorch and DataParallel.

    shoal run -n 2 examples/torch_digits.py

digits.py says where the data comes from.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn

import shoal
import shoal.torch

EPOCHS = 8
BATCH = 64
TRAINING_IMAGES = 22 * BATCH


def main() -> None:
    env = shoal.setup()
    torch.manual_seed(0)  # All ranks shuffle alike, and each takes its share of a batch.
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    order = torch.randperm(len(labels))
    images, labels = images[order].float().reshape(-1, 1, 8, 8) / 16, labels[order]

    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(16 * 6 * 6, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
    model = shoal.torch.DataParallel(network)
    optimizer = model.overlap(torch.optim.AdamW(model.parameters(), lr=3e-3))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).reshape(-1, BATCH):
            shard = batch[env.rank :: env.world_size]
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[shard]), labels[shard]).backward()
            optimizer.step()
        scheduler.step()

    if env.rank == 0:
        with torch.no_grad():
            guesses = network.eval()(images[TRAINING_IMAGES:]).argmax(dim=1)
        right = (guesses == labels[TRAINING_IMAGES:]).float().mean()
        print(f"{right:.1%} of {len(guesses)} held-out digits right")


if __name__ == "__main__":
    main()
