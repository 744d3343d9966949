"""One rank of the contest with Gloo. Rank 0 prints the median times as JSON."""

import copy
import dataclasses
import functools
import itertools
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping

import torch
import torch.distributed as dist
from torch import nn

import shoal
import shoal.torch

SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20]
TUNING_STEPS = 64
SECONDS = float(sys.argv[1])

world = shoal.world()
dist.init_process_group("shoal")
groups = {"shoal": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}


def seconds_of(call: Callable[[], object]) -> float:
    """On the slowest rank."""
    world.barrier()
    start = time.perf_counter()
    call()
    return max(world.all_gather_object(time.perf_counter() - start))


def medians(contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """The contenders take shuffled turns of three calls. The first only warms the caches."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    end, turns = time.monotonic() + SECONDS * len(contenders), 0
    while (turns := turns + 1) <= 5 or world.broadcast_object(time.monotonic() < end):
        for name in random.Random(turns).sample(list(contenders), len(contenders)):
            times[name] += [contenders[name]() for _ in range(3)][1:]
    return {name: statistics.median(each) for name, each in times.items()}


def time_all_reduce(size: int) -> dict[str, float]:
    x = torch.empty(size // 4)

    def once(group: dist.ProcessGroup) -> float:
        x.fill_(world.rank + 1)
        seconds = seconds_of(lambda: dist.all_reduce(x, group=group))
        if not (x == world.size * (world.size + 1) / 2).all():
            sys.exit("wrong result")
        return seconds

    return medians({name: functools.partial(once, group) for name, group in groups.items()})


def time_steps(models: Mapping[str, nn.Module], batch: tuple[int, ...]) -> dict[str, float]:
    """All models take the same steps, and those that sync must end with the same weights."""
    x = torch.randn(batch, generator=torch.Generator().manual_seed(world.rank))

    def stepper(name: str, model: nn.Module) -> Callable[[], float]:
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        if name == "overlap":
            model.overlap(optimizer)

        def step() -> None:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        for _ in range(TUNING_STEPS):
            step()
        return lambda: seconds_of(step)

    times = medians({name: stepper(name, model) for name, model in models.items()})
    first, *others = (list(each.parameters()) for name, each in models.items() if name != "no sync")
    for weights in others:
        torch.testing.assert_close(weights, first)
    return times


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


def mlp(*widths: int) -> nn.Module:
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*[each for pair in layers for each in pair][:-1])


encoder_layer = nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, batch_first=True)
results = (
    {size: time_all_reduce(size) for size in SIZES},
    {
        "Small MLP": time_training(mlp(64, 256, 256, 10), (64, 64)),
        "Wide MLP": time_training(mlp(*[1024] * 9), (32, 1024)),
        "Transformer": time_training(nn.TransformerEncoder(encoder_layer, 6), (8, 32, 256)),
    },
    sweep_buckets(),
)
if world.rank == 0:
    print(json.dumps(results))
dist.destroy_process_group()
