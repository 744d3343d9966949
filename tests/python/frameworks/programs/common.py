"""The model and the data of the programs here, and the report that each of their ranks leaves.

A program takes the name of a backend as its last argument. Without one, its framework chooses.
"""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def backend(default=None):
    return sys.argv[-1] if len(sys.argv) > 1 and not sys.argv[-1].startswith("-") else default


def samples():
    generator = torch.Generator().manual_seed(1)
    return list(zip(*torch.randn(2, 32, 4, generator=generator), strict=True))


def weights_of(model):
    return torch.cat([each.detach().flatten() for each in model.parameters()]).tolist()


class Net(nn.Module):
    """Gives its loss, and remembers the first value of each sample that it has trained on."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
        self.start = weights_of(self)
        self.seen = []

    def forward(self, x, y):
        if self.training:
            self.seen += x[:, 0].tolist()
        return nn.functional.mse_loss(self.layers(x), y)

    def report(self, **more):
        report(start=self.start, seen=self.seen, weights=weights_of(self), **more)


# If DDP frees a group of Gloo's, it holds the GIL while it joins threads that may need the GIL.
groups_of_gloo = []


def report(**results):
    if dist.group.WORLD.name() == "gloo":
        groups_of_gloo.append(dist.group.WORLD)
    group = {"class": type(dist.group.WORLD).__name__, "name": dist.group.WORLD.name()}
    content = {"group": group, "backend": dist.get_backend(), "results": results}
    Path(f"rank_{dist.get_rank()}.json").write_text(json.dumps(content))
