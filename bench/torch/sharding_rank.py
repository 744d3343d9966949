"""One rank of the contest in sharding. It takes "time", or a model and a contender for memory."""

import copy
import functools
import gc
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer

import shoal.torch
from bench.torch.timing import finish, groups, mlp, seconds_of, shuffled_medians, world

CONTENDERS = ["no sync", "DDP", "ZeRO", "FSDP2", "DataParallel", "shard"]
CHECKED_STEPS = 3


def transformer(width: int, layers: int) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, layers)


def prepare(name: str, net: nn.Module, fused: bool) -> tuple[nn.Module, Any]:
    # With a larger epsilon, sums in another order still give nearly the same weights.
    options = dict(lr=1e-4, eps=1e-5, fused=fused or None)
    model = net
    if name in ("DDP", "ZeRO"):
        model = nn.parallel.DistributedDataParallel(
            net, process_group=groups["gloo"], gradient_as_bucket_view=True
        )
    elif name in ("DataParallel", "shard"):
        model = shoal.torch.DataParallel(net)
    elif name == "FSDP2":
        mesh = DeviceMesh.from_group(groups["gloo"], "cpu")
        for part in [
            *(each for each in getattr(net, "layers", net) if list(each.parameters())),
            net,
        ]:
            # Keeping the weights from forward to backward is faster, and freeing them is smaller.
            fully_shard(part, mesh=mesh, reshard_after_forward=sys.argv[2] != "time")
    if name == "ZeRO":
        return model, ZeroRedundancyOptimizer(
            model.parameters(),
            torch.optim.AdamW,
            groups["gloo"],
            parameters_as_bucket_view=True,
            **options,
        )
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    return model, model.shard(optimizer) if name == "shard" else optimizer


def step(model: nn.Module, optimizer: Any, x: Any, clips: bool, times: list[float]) -> None:
    optimizer.zero_grad()
    model(x).sin().mean().backward()
    if clips:
        nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
    start = time.perf_counter()
    optimizer.step()
    times.append(time.perf_counter() - start)


def time_contenders(
    net: nn.Module, batch: tuple[int, ...], fused: bool, clips: bool = False
) -> dict[str, float]:
    x = torch.randn(batch, generator=torch.Generator().manual_seed(world.rank))
    steps: dict[str, Callable[[], None]] = {}
    in_optimizer: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    weights = {}
    for name in CONTENDERS:
        model, optimizer = prepare(name, copy.deepcopy(net), fused)
        steps[name] = functools.partial(step, model, optimizer, x, clips, in_optimizer[name])
        for _ in range(CHECKED_STEPS):
            steps[name]()
        weights[name] = [
            each.full_tensor() if name == "FSDP2" else each for each in model.parameters()
        ]
        if name != "no sync":
            torch.testing.assert_close(
                *([each.data for each in weights[one]] for one in (name, "DDP"))
            )
    times = shuffled_medians(
        {name: functools.partial(seconds_of, each) for name, each in steps.items()}
    )
    return {**times, "optimizer": statistics.median(in_optimizer["no sync"])}


def time_models() -> dict[str, dict[str, float]]:
    torch.manual_seed(0)
    wide, deep = (mlp(*[1024] * 9), (32, 1024)), (transformer(256, 6), (8, 32, 256))
    return {
        "Wide MLP": time_contenders(*wide, fused=False),
        "Wide MLP, fused": time_contenders(*wide, fused=True),
        "Wide MLP, fused and clipped": time_contenders(*wide, fused=True, clips=True),
        "Transformer": time_contenders(*deep, fused=False),
        "Transformer, fused": time_contenders(*deep, fused=True),
        "Wide transformer, few tokens": time_contenders(
            transformer(512, 4), (2, 32, 512), fused=False
        ),
        "Small MLP": time_contenders(mlp(64, 256, 256, 10), (64, 64), fused=False),
    }


def proportional_bytes() -> int:
    """Of all ranks. A page that several have mapped counts once."""
    world.barrier()
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    own = next(int(each.split()[1]) for each in lines if each.startswith("Pss:"))
    return int(world.all_reduce(own * 1024))


def use(model: str, name: str, width: int) -> tuple[int, int]:
    """The most memory after a step, and the bytes of the weights."""

    def build() -> nn.Module:
        torch.manual_seed(0)
        return mlp(*[2 * width] * 17) if model == "MLP" else transformer(width, 16)

    x = torch.ones(4, 2 * width) if model == "MLP" else torch.ones(1, 4, width)
    net = shoal.torch.share(build) if name == "share" else build()
    size = sum(each.nbytes for each in net.parameters())
    if name in ("own", "share"):
        with torch.no_grad():
            net(x)
        return proportional_bytes(), size
    parts, found = prepare(name, net, fused=False), []
    for _ in range(4):
        step(*parts, x, False, [])
        found.append(proportional_bytes())
    return max(found[1:]), size


def copies(model: str, name: str) -> float:
    """What a tiny model of the same kind takes, such as the code of PyTorch, does not count."""
    before, _ = use(model, name, 16)
    gc.collect()
    after, size = use(model, name, 1024 if model == "MLP" else 512)
    return (after - before) / size


finish(time_models() if sys.argv[2] == "time" else copies(*sys.argv[2:]))
