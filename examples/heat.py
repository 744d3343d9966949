"""Spreads heat over a square plate, which is cut into a grid of blocks, one for each rank.

    shoal run -n 4 examples/heat.py [POINTS [STEPS]]

The top edge is held at 1 degree and the others at 0. In each step, a point takes the mean of its
four neighbours. So a block first needs the rim of those around it, which is called a halo exchange.
"""

import math
import sys

import numpy as np

import shoal

STEPS_PER_CHECK = 10
TOLERANCE = 1e-6


class Block:
    """One rank's points, with a halo of one point on each side."""

    def __init__(self, rank: int, ranks: int, points: int) -> None:
        columns = max(each for each in range(1, math.isqrt(ranks) + 1) if ranks % each == 0)
        rows = ranks // columns
        row, column = divmod(rank, columns)
        self.top, bottom = (points * each // rows for each in (row, row + 1))
        self.left, right = (points * each // columns for each in (column, column + 1))
        u = np.zeros((bottom - self.top + 2, right - self.left + 2))
        u[0] = 1 if row == 0 else 0
        self.u, self.inside = u, u[1:-1, 1:-1]
        # For each side: the rank beyond it, the points that it needs, and where its own go.
        self.sides = [
            (rank - columns if row > 0 else shoal.NO_RANK, u[1, 1:-1], u[0, 1:-1]),
            (rank + columns if row < rows - 1 else shoal.NO_RANK, u[-2, 1:-1], u[-1, 1:-1]),
            (rank - 1 if column > 0 else shoal.NO_RANK, u[1:-1, 1], u[1:-1, 0]),
            (rank + 1 if column < columns - 1 else shoal.NO_RANK, u[1:-1, -2], u[1:-1, -1]),
        ]

    def step(self) -> float:
        """Returns the largest change."""
        u = self.u
        new = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        change = float(np.abs(new - self.inside).max(initial=0))
        self.inside[...] = new
        return change


def exchange(world: shoal.Group, block: Block) -> None:
    receives = [world.recv(halo, rank, async_op=True) for rank, _, halo in block.sides]
    sends = [world.send(rim, rank, async_op=True) for rank, rim, _ in block.sides]
    shoal.wait_all(receives + sends)


def main(points: int = 128, most_steps: int = 2000) -> None:
    world = shoal.world()
    if points < world.size:
        sys.exit(f"{world.size} ranks need at least {world.size} points along an edge.")
    block = Block(world.rank, world.size, points)
    steps, change = 0, math.inf
    while steps < most_steps and change > TOLERANCE:
        exchange(world, block)
        own_change = block.step()
        steps += 1
        if steps % STEPS_PER_CHECK == 0:
            change = world.all_reduce(own_change, "max")

    blocks = world.gather_object((block.top, block.left, block.inside))
    if blocks is not None:
        plate = np.empty((points, points))
        for top, left, values in blocks:
            plate[top : top + len(values), left : left + values.shape[1]] = values
        print(f"After {steps} steps, the mean temperature is {plate.mean():.17g}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
