"""What the ranks of a contest with Gloo share. The first argument is the seconds per contender."""

import functools
import gc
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

TUNING_STEPS = 64
SECONDS = float(sys.argv[1])

shoal.setup({"dist_cfg": {"backend": "shoal"}})
world = shoal.world()
groups = {"shoal": dist.group.WORLD, "gloo": dist.new_group(backend="gloo")}


def seconds_of(call: Callable[[], object]) -> float:
    """On the slowest rank."""
    world.barrier()
    start = time.perf_counter()
    call()
    return max(world.all_gather_object(time.perf_counter() - start))


def shuffled_medians(contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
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

    return shuffled_medians(
        {name: functools.partial(once, group) for name, group in groups.items()}
    )


def time_steps(
    models: Mapping[str, nn.Module], batch: tuple[int, ...], burst: int = 1
) -> dict[str, float]:
    """All models take the same steps, and those that sync must end with the same weights.

    A `burst` of steps is timed as one, with all that is still under way at its end.
    """
    x = torch.randn(batch, generator=torch.Generator().manual_seed(world.rank))

    def stepper(name: str, model: nn.Module) -> Callable[[], float]:
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        if name.endswith("overlap"):
            model.overlap(optimizer)

        def step() -> None:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        def steps() -> None:
            for _ in range(burst):
                step()
            model.state_dict()

        for _ in range(TUNING_STEPS):
            step()
        return lambda: seconds_of(steps if burst > 1 else step) / burst

    times = shuffled_medians({name: stepper(name, model) for name, model in models.items()})
    synced = [list(each.parameters()) for name, each in models.items() if name != "no sync"]
    for weights in synced[1:]:
        torch.testing.assert_close(weights, synced[0])
    return times


def finish(result: object) -> None:
    if world.rank == 0:
        print(json.dumps(result))
    dist.destroy_process_group()
    # Gloo's threads must end first: one that drops a tensor while Python shuts down aborts.
    groups.clear()
    gc.collect()


def mlp(*widths: int) -> nn.Module:
    layers = [(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*[each for pair in layers for each in pair][:-1])
