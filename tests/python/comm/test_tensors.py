"""PyTorch tensors as a group's arrays."""

import sys

import pytest

import shoal
from jobs import on_ranks, output_of


@on_ranks(3)
def test_tensors_come_back_as_tensors(g):
    import torch

    def same(result, expected):
        torch.testing.assert_close(result, expected, rtol=0, atol=0)

    for name in shoal._core.dtypes:
        dtype = getattr(torch, name)
        inputs = [(torch.arange(6000).reshape(1000, 6) % (3 + rank)).T for rank in range(3)]
        mine, part = inputs[g.rank].to(dtype), slice(2 * g.rank, 2 * g.rank + 2)
        total = sum(inputs).to(dtype)
        same(g.all_gather(mine), torch.cat(inputs).to(dtype))
        same(g.reduce_scatter(mine), total[part])
        same(g.all_to_all(mine), torch.cat([each[part] for each in inputs]).to(dtype))
        same(g.scatter(mine if g.rank == 1 else None, 1), inputs[1][part].to(dtype))
        same(g.share(mine if g.rank == 1 else None, 1), inputs[1].to(dtype))
        same(g.all_reduce(g.empty((6, 1000), dtype).copy_(mine)), total)
        same(g.all_reduce(mine.contiguous()[1:]), total[1:])
        assert g.all_reduce(mine) is mine
        same(mine, total)
    assert g.share(torch.empty(0, 4)).shape == g.all_gather(torch.empty(0, 4)).shape == (0, 4)


@on_ranks(2)
def test_unusual_tensors_are_handled_or_refused(g):
    import numpy as np
    import torch

    parameter = torch.nn.Parameter(torch.full((5,), float(g.rank)))
    g.broadcast([parameter], root=1)
    assert parameter.tolist() == [1] * 5
    assert g.all_reduce(torch.ones(2) if g.rank else np.ones(2, np.float32)).tolist() == [2, 2]
    conjugate = torch.tensor([1j]).conj()
    assert g.all_gather(conjugate).tolist() == [-1j, -1j]
    negated = torch.tensor(1j).conj().imag
    assert g.all_gather(negated).tolist() == [-1, -1]
    original = torch.ones(2)
    assert g.all_reduce(original._lazy_clone()).tolist() == [2, 2]
    assert original.tolist() == [1, 1]

    common = g.share(torch.zeros(3))
    common += g.rank  # PyTorch cannot forbid this, so the write stays private.
    g.barrier()
    assert common.tolist() == [g.rank] * 3

    for error, message, tensor in [
        (ValueError, "conjugated", conjugate),
        (ValueError, "negated", negated),
        (TypeError, "on meta", torch.ones(1, device="meta")),
        (ValueError, "dense", torch.ones(1).to_sparse()),
        (ValueError, "dense", torch.ones(1).to_mkldnn()),
        (ValueError, "dense", torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])),
        (ValueError, "share memory", torch.ones(1).expand(4)),
        (TypeError, "float8_e5m2", torch.ones(1).to(torch.float8_e5m2)),
        (TypeError, "int4", torch.empty(1, dtype=torch.int4)),
    ]:
        with pytest.raises(error, match=message):
            g.all_reduce(tensor)


@on_ranks(2, ends_the_job=True)
def test_tensors_that_are_not_plain_memory_are_refused(g):
    import torch
    import torch.distributed as dist
    from torch._subclasses import FakeTensorMode
    from torch.distributed import _functional_collectives
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    dist.init_process_group("shoal")
    freed = torch.ones(8)[4:]
    freed.untyped_storage().resize_(0)
    for tensor in [
        _functional_collectives.all_reduce(torch.ones(2, 2), "sum", dist.group.WORLD)[1],
        distribute_tensor(torch.ones(4), init_device_mesh("cpu", (2,)), [Shard(0)]),
        FakeTensorMode().from_tensor(torch.ones(2)),
        torch.ones(2, device="meta"),
        torch._efficientzerotensor(2),
        freed,
    ]:
        for call in (g.all_reduce, g.all_gather, g.recv, lambda x: g.share(x, g.rank)):
            with pytest.raises(TypeError, match=r"more than|no values|no memory"):
                call(tensor)
    with pytest.raises(TypeError, match="no memory"):
        torch.vmap(g.all_reduce)(torch.ones(2, 2))

    class Labelled(torch.Tensor):
        pass

    assert g.all_reduce(torch.ones(2).as_subclass(Labelled)).tolist() == [2, 2]
    dist.destroy_process_group()


@on_ranks(2)
def test_autograd_refuses_a_saved_tensor_that_a_call_has_written(g):
    import torch

    def receive(x):
        g.send(torch.ones(2), 1 - g.rank)
        g.recv(x)

    for call, is_written in [
        (g.all_reduce, True),
        (lambda x: g.all_reduce(x[1:], async_op=True).wait(), True),
        (lambda x: g.all_gather(torch.ones(1), out=x), True),
        (lambda x: g.reduce_scatter(torch.ones(4), out=x), True),
        (receive, True),
        (g.reduce, g.rank == 0),
        (lambda x: g.broadcast([x]), g.rank == 1),
        (g.all_gather, False),
    ]:
        weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
        loss = (weight * x).sum()
        call(x)
        if is_written:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()
        else:
            loss.backward()
    with torch.inference_mode():
        assert g.all_reduce(torch.ones(1)) == 2


@on_ranks(2, ends_the_job=True)
def test_the_backend_treats_shapes_and_versions_as_gloo_does(g):
    import torch
    import torch.distributed as dist

    def outcomes(group):
        for call in [
            lambda x: dist.all_reduce(x, group=group),
            lambda x: dist.broadcast(x, 0, group),
            lambda x: dist.recv(x, 0, group) if g.rank else dist.send(x, 1, group),
            lambda x: dist.all_gather([x, x.clone()], x.clone(), group),
            lambda x: dist.reduce_scatter(x, [x.clone(), x.clone()], group=group),
        ]:
            call(x := torch.full((2, 3) if g.rank else (3, 2), g.rank + 1.0))
            yield x.tolist(), x._version > 0

    dist.init_process_group("shoal")
    assert list(outcomes(None)) == list(outcomes(dist.new_group(backend="gloo")))
    dist.destroy_process_group()


def test_libraries_are_imported_only_when_needed():
    source = (
        "import shoal, sys; shoal.world().barrier(); print({'numpy', 'torch'} & {*sys.modules})"
    )
    assert output_of(sys.executable, "-c", source) == "set()\n"
