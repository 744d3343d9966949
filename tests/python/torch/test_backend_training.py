"""PyTorch's own wrappers on the backend "shoal", against the same on Gloo."""

import contextlib
import tempfile

from jobs import on_ranks


def make_model(sparse=False):
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(50, 16, sparse=sparse)
            self.body = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Linear(64, 16))
            self.optional = nn.Linear(16, 16)

        def forward(self, tokens, skip=False):
            x = self.body(self.embedding(tokens))
            return (x if skip else self.optional(x)).square().mean()

    torch.manual_seed(0)
    return Model()


def train(model, optimizer, rank, steps=6, skips=False, accumulate=False):
    import torch

    random = torch.Generator().manual_seed(rank)
    for step in range(steps):
        defer = accumulate and step % 2 == 0
        with model.no_sync() if defer else contextlib.nullcontext():
            tokens = torch.randint(50, (8,), generator=random)
            model(tokens, skips and (step + rank) % 2 == 0).backward()
        if not defer:
            optimizer.step()
            optimizer.zero_grad()


def train_with_ddp(group, rank, variant):
    import torch
    from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = torch.nn.parallel.DistributedDataParallel(
        make_model(sparse=variant == "sparse"),
        process_group=group,
        bucket_cap_mb=25 if variant == "powersgd" else 0.001,
        find_unused_parameters=variant in ("unused", "join"),
        gradient_as_bucket_view=variant == "views",
        static_graph=variant == "static",
    )
    if variant == "fp16":
        model.register_comm_hook(group, default_hooks.fp16_compress_hook)
    if variant == "powersgd":
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if variant == "zero":
        optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, group)
    with model.join(enable=variant == "join"):
        steps = 3 + 2 * rank if variant == "join" else 6
        train(model, optimizer, rank, steps, variant == "unused", variant == "no_sync")
    return list(model.parameters())


@on_ranks(2, 3)
def test_ddp_trains_as_on_gloo(g):
    import torch
    import torch.distributed as dist

    dist.init_process_group("shoal")
    gloo = dist.new_group(backend="gloo")
    variants = ["plain", "unused", "views", "static", "no_sync", "join", "sparse", "fp16", "zero"]
    for variant in [*variants, "powersgd"]:
        # Beyond two ranks, Gloo adds in another order.
        tolerance = 0 if g.size == 2 else 5e-3 if variant in ("fp16", "zero") else 1e-4
        ours, theirs = (
            train_with_ddp(group, g.rank, variant) for group in (dist.group.WORLD, gloo)
        )
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance, msg=variant)
    # PowerSGD's callbacks hold the group, and Gloo aborts if its own thread is the last to let go.
    dist.barrier(gloo)
    dist.destroy_process_group()


@on_ranks(3)
def test_fsdp2_dtensor_and_checkpoints(g):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    dist.init_process_group("shoal")
    mesh = dist.init_device_mesh("cpu", (g.size,))
    assert dist.get_backend(mesh.get_group()) == "shoal"
    a, b = torch.arange(42.0).reshape(6, 7), torch.arange(35.0).reshape(7, 5)
    product = distribute_tensor(a, mesh, [Shard(1)]) @ distribute_tensor(b, mesh, [Shard(0)])
    for placement in (Shard(0), Replicate()):
        assert torch.equal(product.redistribute(mesh, [placement]).full_tensor(), a @ b)

    def weights(model):
        return [each.full_tensor() for each in model.parameters()]

    sharded = fully_shard(make_model(), mesh=mesh)
    train(sharded, torch.optim.SGD(sharded.parameters(), lr=0.1), g.rank)
    expected = train_with_ddp(dist.group.WORLD, g.rank, "plain")
    torch.testing.assert_close(weights(sharded), expected)

    with tempfile.TemporaryDirectory() as own:
        directory = g.broadcast_object(own)
        checkpoint.async_save(sharded.state_dict(), checkpoint_id=directory).result()
        restored = fully_shard(make_model(), mesh=mesh)
        checkpoint.load(restored.state_dict(), checkpoint_id=directory)
        torch.testing.assert_close(weights(restored), weights(sharded), rtol=0, atol=0)
    dist.destroy_process_group()
