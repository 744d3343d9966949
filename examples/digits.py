"""Trains a small network on handwritten digits, with each batch dealt among the ranks.

    shoal run -n 4 examples/digits.py

The data ships with scikit-learn. It is part of "Optical Recognition of Handwritten Digits", which
E. Alpaydin and C. Kaynak collected and gave to the UCI Machine Learning Repository.
"""

import hashlib
import sys
import time

import numpy as np

import shoal

EPOCHS = 30
BATCH = 64
HIDDEN = 128
LEARNING_RATE = 0.1
MOMENTUM = 0.9
TRAINING_IMAGES = 22 * BATCH


def load_data(world: shoal.Group) -> tuple[np.ndarray, np.ndarray]:
    """Rank 0 reads the images, and all ranks look at its one copy."""
    images = labels = None
    if world.rank == 0:
        from sklearn.datasets import load_digits

        images, labels = load_digits(return_X_y=True)
        order = np.random.default_rng(0).permutation(len(labels))
        images, labels = (images[order] / 16).astype(np.float32), labels[order]
    return world.share(images), world.share(labels)


def random_weights(seed: int) -> list[np.ndarray]:
    random = np.random.default_rng(seed)
    shapes = [(64, HIDDEN), (HIDDEN,), (HIDDEN, 10), (10,)]
    return [0.1 * random.standard_normal(shape, np.float32) for shape in shapes]


def forward(weights: list[np.ndarray], images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the hidden layer, and the log-probability of each digit."""
    hidden = np.maximum(images @ weights[0] + weights[1], 0)
    scores = hidden @ weights[2] + weights[3]
    return hidden, scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)


def backward(
    weights: list[np.ndarray], images: np.ndarray, labels: np.ndarray, sync: shoal.GradSync
) -> float:
    """Returns the loss, summed over the images. Each gradient goes to `sync` once it is known."""

    def send(index: int, gradient: np.ndarray) -> None:
        sync.grads[index][...] = gradient
        sync.ready(index)

    hidden, log_probabilities = forward(weights, images)
    right = np.eye(10, dtype=np.float32)[labels]
    error = np.exp(log_probabilities) - right
    send(3, error.sum(0))
    send(2, hidden.T @ error)
    hidden_error = (error @ weights[2].T) * (hidden > 0)
    send(1, hidden_error.sum(0))
    send(0, images.T @ hidden_error)
    return float(-(log_probabilities * right).sum())


def accuracy(weights: list[np.ndarray], images: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(forward(weights, images)[1].argmax(axis=1) == labels))


def main() -> int:
    world = shoal.world()
    images, labels = load_data(world)
    held_out = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]

    def report(text: str) -> None:
        if world.rank == 0:
            print(text, flush=True)

    weights = world.broadcast(random_weights(seed=world.rank))  # All now hold rank 0's.
    velocities = [np.zeros_like(each) for each in weights]
    sync = shoal.GradSync(weights)
    shuffler = np.random.default_rng(1)
    report(f"Training on {TRAINING_IMAGES} digits across {world.size} ranks")
    start = time.perf_counter()
    for epoch in range(1, EPOCHS + 1):
        loss = np.zeros(1)
        for batch in shuffler.permutation(TRAINING_IMAGES).reshape(-1, BATCH):
            shard = batch[world.rank :: world.size]
            loss += backward(weights, images[shard], labels[shard], sync)
            sync.wait()
            for weight, velocity, gradient in zip(weights, velocities, sync.grads, strict=True):
                velocity[...] = MOMENTUM * velocity + gradient * (world.size / BATCH)
                weight -= LEARNING_RATE * velocity
        world.all_reduce(loss)
        if epoch == 1 or epoch % 5 == 0:
            report(
                f"epoch {epoch:2}/{EPOCHS}  loss {loss[0] / TRAINING_IMAGES:.4f}"
                f"  held-out accuracy {accuracy(weights, *held_out):.1%}"
            )

    score = accuracy(weights, *held_out)
    seconds = time.perf_counter() - start
    report(f"{score:.1%} of {len(held_out[1])} held-out digits right, in {seconds:.2f} s")
    digest = hashlib.sha256(b"".join(each.tobytes() for each in weights)).hexdigest()
    same = len(set(world.all_gather_object(digest))) == 1
    report(f"All {world.size} ranks hold the same bits" if same else "The ranks' weights differ")
    return 0 if same and score >= 0.95 else 1


if __name__ == "__main__":
    sys.exit(main())
