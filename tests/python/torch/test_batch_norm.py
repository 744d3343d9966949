"""`shoal.torch.SyncBatchNorm`, against one process on the whole batch."""

import copy

import pytest

from jobs import on_ranks


@on_ranks(3)
def test_it_equals_one_process_on_the_whole_batch(g):
    import torch
    from torch import nn

    import shoal.torch

    torch.manual_seed(0)
    for plain, rows, shape, dtype in [
        (nn.BatchNorm1d(4), [1, 1, 1], (4,), torch.float32),
        (nn.BatchNorm1d(4, affine=False, momentum=None), [5, 0, 2], (4, 3), torch.float32),
        (nn.BatchNorm2d(4).double(), [2, 7, 1], (4, 3, 2), torch.float64),
        (nn.BatchNorm2d(4), [3, 2, 4], (4, 3, 2), torch.bfloat16),
        (nn.BatchNorm3d(4, track_running_stats=False), [0, 0, 3], (4, 2, 2, 2), torch.float32),
    ]:
        for param in plain.parameters():
            nn.init.normal_(param)
        synced = shoal.torch.SyncBatchNorm.convert(nn.Sequential(copy.deepcopy(plain)), g)[0]
        own = slice(sum(rows[: g.rank]), sum(rows[: g.rank + 1]))
        tolerance = {torch.float64: 1e-9, torch.float32: 2e-4, torch.bfloat16: 0.05}[dtype]
        for is_training in (True, True, False):
            whole = (torch.randn(sum(rows), *shape) + 20).to(dtype).requires_grad_()
            part, slope = whole.detach()[own].requires_grad_(), torch.randn_like(whole)
            expected, found = plain.train(is_training)(whole), synced.train(is_training)(part)
            expected.backward(slope)
            found.backward(slope[own])
            sums = [g.all_reduce(each.grad.clone()) for each in synced.parameters()]
            torch.testing.assert_close(
                [found, part.grad, sums, synced.state_dict()],
                [
                    expected[own],
                    whole.grad[own],
                    [each.grad for each in plain.parameters()],
                    plain.state_dict(),
                ],
                rtol=tolerance,
                atol=tolerance,
            )


@on_ranks(3)
def test_its_second_derivative_is_that_of_one_process(g):
    import torch
    from torch import nn

    import shoal.torch

    def derived(net, x, slope):
        x = x.clone().requires_grad_()
        (first,) = torch.autograd.grad((net(x) * slope).sum(), x, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), [x, *net.parameters()])

    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv1d(2, 4, 1), nn.BatchNorm1d(4), nn.Tanh()).double()
    nn.init.normal_(plain[1].weight)
    synced = shoal.torch.SyncBatchNorm.convert(copy.deepcopy(plain), g)
    x, slope = torch.randn(7, 2, 3).double(), torch.randn(7, 4, 3).double()
    own = slice(*[0, 5, 5, 7][g.rank : g.rank + 2])
    first, (of_x, *of_params) = derived(plain, x, slope)
    found, (found_x, *found_params) = derived(synced, x[own], slope[own])
    torch.testing.assert_close(
        [found, found_x, [g.all_reduce(each) for each in found_params]],
        [first[own], of_x[own], of_params],
    )


@on_ranks(2)
def test_it_trains_under_each_wrapper(g):
    import torch
    import torch.distributed as dist
    from torch import nn

    import shoal.torch

    def trained(wrap, rows):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 1))
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        model = wrap(net, optimizer)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(8, 3)[rows]).square().mean().backward()
            optimizer.step()
        return net.state_dict()

    def sharded(net, optimizer):
        model = shoal.torch.DataParallel(shoal.torch.SyncBatchNorm.convert(net))
        model.shard(optimizer)
        return model

    dist.init_process_group("gloo")
    for wrap in [
        sharded,
        lambda net, _: shoal.torch.DataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(net)),
        lambda net, _: nn.parallel.DistributedDataParallel(shoal.torch.SyncBatchNorm.convert(net)),
    ]:
        expected = trained(lambda net, _: net, slice(None))
        torch.testing.assert_close(trained(wrap, slice(g.rank, None, 2)), expected)
    model = shoal.torch.DataParallel(nn.Sequential(nn.SyncBatchNorm(2)))
    assert isinstance(model.module[0], nn.SyncBatchNorm)

    def train_joined(steps):
        with model.join():
            for _ in range(steps):
                model(torch.randn(4, 2)).sum().backward()

    train_joined(1)
    with pytest.raises(shoal.Error, match="SyncBatchNorm needs all ranks"):
        train_joined(1 + g.rank)
    dist.destroy_process_group()


@on_ranks(2)
def test_what_is_no_plain_batch_norm_is_refused(g):
    import torch

    import shoal.torch

    class WithActivation(torch.nn.BatchNorm2d):
        def forward(self, x):
            return super().forward(x).relu()

    with pytest.raises(ValueError, match='"0" is a WithActivation'):
        shoal.torch.SyncBatchNorm.convert(torch.nn.Sequential(WithActivation(1)))
    with pytest.raises(ValueError, match="more than 1 value"):
        shoal.torch.SyncBatchNorm(2)(torch.ones(g.rank, 2))
