"""One rank of the contest with Gloo. The last argument is a part, whose times rank 0 prints."""

import copy
import dataclasses
import sys

from torch import nn

import shoal.torch
from bench.common import MESSAGE_SIZES
from bench.torch.timing import finish, groups, mlp, time_all_reduce, time_steps


def time_training(net: nn.Module, batch: tuple[int, ...]) -> dict[str, float]:
    models: dict[str, nn.Module] = {"no sync": net}
    for name, group in groups.items():
        models[name] = nn.parallel.DistributedDataParallel(
            copy.deepcopy(net), process_group=group, gradient_as_bucket_view=True
        )
    for name in ("DataParallel", "overlap"):
        models[name] = shoal.torch.DataParallel(copy.deepcopy(net))
    return time_steps(models, batch)


def sweep_buckets() -> tuple[dict[str, float], dict[str, object]]:
    net = nn.Sequential(
        *(each for _ in range(100) for each in (nn.Linear(64, 64), nn.LayerNorm(64)))
    )
    sizes = [1, *(1 << shift for shift in range(16, 23)), "auto"]
    models = {str(size): shoal.torch.DataParallel(copy.deepcopy(net), size) for size in sizes}
    return time_steps(models, (16, 64)), dataclasses.asdict(models["auto"].stats())


def time_models() -> dict[str, dict[str, float]]:
    encoder_layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
    return {
        "Small MLP": time_training(mlp(64, 256, 256, 10), (64, 64)),
        "Wide MLP": time_training(mlp(*[1024] * 9), (32, 1024)),
        "Transformer": time_training(nn.TransformerEncoder(encoder_layer, 6), (8, 32, 256)),
    }


PARTS = {
    "all_reduce": lambda: {size: time_all_reduce(size) for size in MESSAGE_SIZES},
    "training": time_models,
    "buckets": sweep_buckets,
}
finish(PARTS[sys.argv[-1]]())
