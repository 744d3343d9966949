"""One rank of the contests with flat Gloo. Rank 0 prints the median times as JSON."""

import copy
import functools
import sys

from torch import nn

import shoal.torch
from bench.torch.timing import finish, groups, mlp, time_all_reduce, time_steps, world

WIDTH, LAYERS = 512, 8


def balanced_batch(net: nn.Module) -> int:
    """The batch whose step takes about as long as an all_reduce of the gradients."""
    link = time_all_reduce(4 * sum(each.numel() for each in net.parameters()))["shoal"]
    batch = 256
    for _ in range(3):  # A part of the step does not grow with the batch.
        step = time_steps({"no sync": copy.deepcopy(net)}, (batch, WIDTH))["no sync"]
        batch = max(round(batch * link / step), 1)
    return batch


def time_training() -> dict[str, float]:
    net = mlp(*[WIDTH] * (LAYERS + 1))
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
    return time_steps(models, (balanced_batch(net), WIDTH), burst=8)


finish(time_training() if sys.argv[2] == "training" else time_all_reduce(16 << 20))
