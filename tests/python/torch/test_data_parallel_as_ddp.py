"""Scripts that were written for DistributedDataParallel, run on both wrappers."""

import contextlib
import copy
import inspect
import io

import pytest

from jobs import on_ranks


def make_net(seed):
    import torch
    from torch import nn

    torch.manual_seed(seed)
    net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 2))
    net[1].running_mean += seed
    return net.double()


def loss_of(model):
    import torch

    return model(torch.randn(5, 4, dtype=torch.float64)).square().mean()


def train(model, steps=3):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model).backward()
        optimizer.step()
    return copy.deepcopy(model.state_dict())


def with_keywords(wrap, rank):
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh

    pair = dist.new_group([0, 1])
    return [
        train(wrap(make_net(rank), *args, **keywords))
        for args, keywords in [
            ([None], dict(output_device=None, find_unused_parameters=True, bucket_cap_mb=0.001)),
            ([], dict(device_ids=[], gradient_as_bucket_view=True, broadcast_buffers=False)),
            ([], dict(forward_sync_buffers=False)),
            ([], dict(init_sync=False)),
            ([], dict(device_mesh=init_device_mesh("cpu", (dist.get_world_size(),)))),
            *([([], dict(process_group=pair))] if rank < 2 else []),
        ]
    ]


def with_a_static_graph(wrap, rank):
    import torch
    from torch.utils.checkpoint import checkpoint

    class Twice(torch.nn.Linear):
        def forward(self, x):
            x.requires_grad_()
            for _ in range(2):
                x = checkpoint(super().forward, x, use_reentrant=True)
            return x

    torch.manual_seed(rank)
    return train(wrap(Twice(4, 4).double(), static_graph=True))


def with_the_flag_for_sync(wrap, rank):
    model = wrap(make_net(rank))
    for is_last in (False, False, True):
        model.require_backward_grad_sync = is_last
        loss_of(model).backward()
    return [each.grad for each in model.parameters()]


def with_copies(wrap, rank):
    import torch
    from torch.distributed.checkpoint.state_dict import get_model_state_dict

    model = wrap(make_net(rank))
    average = torch.optim.swa_utils.AveragedModel(model)
    for _ in range(2):
        train(model, steps=1)
        average.update_parameters(model)
    torch.save(model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    results = [train(each) for each in (copy.deepcopy(model), loaded, model)]
    with torch.no_grad():
        return results, loss_of(average), average.state_dict(), get_model_state_dict(model)


def with_uneven_batches(wrap, rank):
    import torch
    from torch.distributed.algorithms.join import Join

    results = []
    for enter in [
        lambda model: model.join(),
        lambda model: model.join(divide_by_initial_world_size=False),
        lambda model: Join([model]),
    ]:
        model = wrap(make_net(rank))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for steps in [2, 8, 4], [0, 2, 6]:
            with enter(model):
                for step in range(steps[rank]):
                    with model.no_sync() if step % 2 == 0 else contextlib.nullcontext():
                        loss_of(model).backward()
                    if step % 2 == 1:
                        optimizer.step()
                        optimizer.zero_grad()
            results.append([each.detach().clone() for each in model.parameters()])
    model = wrap(make_net(rank), broadcast_buffers=False)
    with model.join():
        results.append(train(model, steps=1 + rank)["module.1.running_mean"])
    results.append(model.state_dict())
    model = wrap(make_net(rank))
    with (
        pytest.raises(RuntimeError, match="exhausted"),
        model.join(throw_on_early_termination=True),
    ):
        train(model, steps=1 + rank)
    return results


@on_ranks(3)
def test_scripts_give_the_results_of_ddp(g):
    import torch
    import torch.distributed as dist

    import shoal.torch

    dist.init_process_group("gloo")
    wrappers = shoal.torch.DataParallel, torch.nn.parallel.DistributedDataParallel
    for script in (
        with_keywords,
        with_a_static_graph,
        with_the_flag_for_sync,
        with_copies,
        with_uneven_batches,
    ):
        found = [script(wrap, g.rank) for wrap in wrappers]
        torch.testing.assert_close(*found, msg=lambda text, name=script.__name__: f"{name}: {text}")
    dist.barrier()
    dist.destroy_process_group()


@on_ranks(2)
def test_join_and_copies_need_no_process_group(g):
    import torch

    import shoal.torch

    model = shoal.torch.DataParallel(make_net(g.rank), group=g)
    with model.join():
        train(model, steps=1 + 2 * g.rank)
    if g.rank == 0:
        assert torch.equal(copy.deepcopy(model).module[0].weight, model.module[0].weight)
    torch.testing.assert_close(*g.all_gather_object(model.state_dict()), rtol=0, atol=0)
    with pytest.raises(TypeError, match="given a group cannot be pickled"):
        torch.save(model, io.BytesIO())


@on_ranks(1)
def test_each_keyword_of_ddp_is_taken_or_refused_by_name(g):
    import torch

    import shoal.torch

    _, *keywords = inspect.signature(torch.nn.parallel.DistributedDataParallel).parameters.values()
    model = shoal.torch.DataParallel(make_net(0), **{each.name: each.default for each in keywords})
    for name, value in dict(device_ids=[0], output_device=0, mixed_precision=object()).items():
        with pytest.raises(ValueError, match=f"{name} cannot apply"):
            shoal.torch.DataParallel(make_net(0), **{name: value})
    with pytest.raises(TypeError, match="no keyword 'buckets'"):
        shoal.torch.DataParallel(make_net(0), buckets=1)
    with pytest.raises(shoal.Error, match="register_comm_hook cannot apply"):
        model.register_comm_hook(None, print)
