"""One rank of the contests with flat Gloo. Rank 0 prints the median times as JSON."""

import copy
import functools
import sys
import time

import torch
from torch import nn

import shoal.torch
from bench.torch.timing import finish, groups, mlp, time_all_reduce, time_steps, world

WIDTH, LAYERS = 512, 8


class Sleep(nn.Module):
    """Stands for compute that leaves a core free. Its backward pass takes twice as long."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        time.sleep(self.seconds)
        x.register_hook(lambda _: time.sleep(2 * self.seconds))
        return x


def balanced_batch(net: nn.Module, link: float) -> int:
    """The batch whose step takes about `link` seconds."""
    batch = 256
    for _ in range(3):  # A part of the step does not grow with the batch.
        step = time_steps({"no sync": copy.deepcopy(net)}, (batch, WIDTH))["no sync"]
        batch = max(round(batch * link / step), 1)
    return batch


def time_training(sleeps: bool) -> dict[str, float]:
    """Without sync, a step takes about as long as an all_reduce of its gradients."""
    net = mlp(*[WIDTH] * (LAYERS + 1))
    link = time_all_reduce(4 * sum(each.numel() for each in net.parameters()))["shoal"]
    batch = 1 if sleeps else balanced_batch(net, link)
    if sleeps:
        pause = Sleep(link / (3 * LAYERS))
        layers = [[each, pause] if isinstance(each, nn.Linear) else [each] for each in net]
        net = nn.Sequential(*[each for layer in layers for each in layer])
    models: dict[str, nn.Module] = {"no sync": net}
    for megabytes in (1, 25):
        models[f"gloo {megabytes}"] = nn.parallel.DistributedDataParallel(
            copy.deepcopy(net),
            process_group=groups["gloo"],
            bucket_cap_mb=megabytes,
            gradient_as_bucket_view=True,
        )
    for network, group in (("MPI", world), ("Gloo", groups["shoal"])):
        wrap = functools.partial(shoal.torch.DataParallel, group=group)
        # One bucket for everything fills only when backward ends.
        models[f"{network} at the end"] = wrap(copy.deepcopy(net), 1 << 40)
        models[f"{network} backward"] = wrap(copy.deepcopy(net), order="backward")
        models[f"{network} overlap"] = wrap(copy.deepcopy(net), order="forward")
    return time_steps(models, (batch, WIDTH), burst=8)


def time_backend() -> dict[str, float]:
    net = mlp(*[WIDTH] * (LAYERS + 1))
    models = {
        name: nn.parallel.DistributedDataParallel(
            copy.deepcopy(net), process_group=group, gradient_as_bucket_view=True
        )
        for name, group in groups.items()
    }
    found = {f"all_reduce, {size:,} B": time_all_reduce(size) for size in (8, 10**6, 12 * 10**6)}
    found["A step of DDP"] = time_steps(models, (64, WIDTH))
    return {
        f"{work}: {name}": each for work, times in found.items() for name, each in times.items()
    }


CONTESTS = {
    "sum": functools.partial(time_all_reduce, 16 << 20),
    "backend": time_backend,
    "Computing": functools.partial(time_training, sleeps=False),
    "Sleeping": functools.partial(time_training, sleeps=True),
}
finish(CONTESTS[sys.argv[2]]())
