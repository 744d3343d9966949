"""shoal.torch.DataParallel, against DDP on Gloo."""

import copy
import functools
import io
import uuid
import warnings

import pytest

from jobs import SHOAL, on_ranks, output_of, run


def train(kind, wrapper, make_optimizer, *, steps=20, accumulate=False, keep=False, between=None):
    """Returns the state of the model and of the optimizer. Ranks start from different weights."""
    import torch

    import shoal.torch

    rank = shoal.world().rank
    torch.manual_seed(rank)
    if wrapper == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(kind(), find_unused_parameters=True)
    else:
        model = shoal.torch.DataParallel(kind(), group=shoal.world())
    optimizer = make_optimizer(model.parameters())
    before = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    if wrapper == "overlap":
        optimizer = model.overlap(optimizer)
    after = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.8)
    random = torch.Generator().manual_seed(rank)
    for step in range(steps):
        if accumulate:
            with model.no_sync():
                model(random).backward()
        model(random).backward()
        if between:
            between(model, optimizer, step)
        optimizer.step()
        (model if step % 2 else optimizer).zero_grad(set_to_none=not keep)
        before.step()
        after.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()["state"]}


def expect_as_ddp(*arguments, tolerance=0, **options):
    import torch

    kind, make_optimizer = arguments
    theirs = train(kind, "ddp", make_optimizer, **options)
    plain = train(kind, "plain", make_optimizer, **options)
    assert list(plain["model"]) == list(theirs["model"])
    torch.testing.assert_close(plain, theirs, rtol=0, atol=tolerance)
    overlapped = train(kind, "overlap", make_optimizer, **options)
    torch.testing.assert_close(overlapped, plain, rtol=0, atol=0)


def start_gloo():
    import torch.distributed as dist

    import shoal

    # torchrun's store keeps the addresses of a destroyed group, and Gloo would wait on those.
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(shoal.world().broadcast_object(uuid.uuid4().hex), store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    warnings.filterwarnings("error", message=".*(lr_scheduler|shoal)")


@on_ranks(2, 3)
def test_weights_match_ddp_on_gloo(g):
    import torch

    import models

    start_gloo()
    sgd = functools.partial(torch.optim.SGD, lr=0.02, momentum=0.9)
    adam = functools.partial(torch.optim.AdamW, lr=1e-3, eps=1e-4)
    # Beyond two ranks, Gloo adds in another order.
    tolerance = 0 if g.size == 2 else 1e-4
    expect_as_ddp(models.ConvNet, sgd, tolerance=tolerance)
    expect_as_ddp(models.TiedTransformer, adam, tolerance=tolerance)
    expect_as_ddp(models.Branches, adam, tolerance=tolerance)
    torch.distributed.destroy_process_group()


@on_ranks(2)
def test_the_habits_of_training_loops_give_the_same_weights(g):
    import torch

    import models

    start_gloo()
    adam = functools.partial(torch.optim.Adam, lr=1e-3)

    def clip(model, _optimizer, _step):
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)

    def reload(model, optimizer, step):
        if step % 3 == 2:
            file = io.BytesIO()
            torch.save((model.state_dict(), optimizer.state_dict(), model.module), file)
            file.seek(0)
            weights, state, module = torch.load(file, weights_only=False)
            assert {type(each) for each in module.parameters()} == {torch.nn.Parameter}
            model.load_state_dict(weights)
            optimizer.load_state_dict(state)

    def evaluate(model, _optimizer, _step):
        with torch.inference_mode():
            model(torch.Generator().manual_seed(0))

    def two_groups(params):
        params = list(params)
        groups = [{"params": params[::2]}, {"params": params[1::2], "lr": torch.tensor(0.01)}]
        return torch.optim.Adam(groups, fused=True)

    for options in ({"accumulate": True}, {"keep": True}, {"between": clip}):
        expect_as_ddp(models.Branches, adam, steps=6, **options)
    for between in (reload, evaluate):
        expect_as_ddp(models.ConvNet, adam, steps=6, between=between)
    expect_as_ddp(models.ConvNet, two_groups, steps=6)
    expect_as_ddp(models.Scripted, adam, steps=6)

    class Normalised(torch.optim.SGD):
        def step(self):
            torch.nn.utils.clip_grad_norm_(self.param_groups[0]["params"], 0.1)
            super().step()

    with pytest.warns(UserWarning, match="Normalised is not known"):
        expect_as_ddp(models.TiedTransformer, Normalised, steps=4)
    torch.distributed.destroy_process_group()


@on_ranks(2)
def test_overlap_steps_a_layer_when_it_is_next_used(g):
    import torch

    import shoal.torch

    net = torch.nn.Sequential(*(torch.nn.Linear(200, 200, bias=False) for _ in range(3)))
    model = shoal.torch.DataParallel(net)
    optimizer = model.overlap(torch.optim.Adam(model.parameters()))
    stepped = []
    for layer in net:
        layer.register_forward_hook(lambda *_: stepped.append(len(vars(optimizer)["state"])))
    for _ in range(2):
        model(torch.ones(200)).sum().backward()
        optimizer.step()
    assert stepped == [0, 0, 0, 1, 2, 3]
    # Rank 0 needs nothing more of rank 1, which is blocked in another call.
    if g.rank == 0:
        twin = copy.deepcopy(net)
        assert all(type(each) is torch.nn.Parameter for each in twin.parameters())
    g.barrier()
    assert g.broadcast_object(net[2].weight.tolist()) == net[2].weight.tolist()


@on_ranks(2)
def test_unusual_gradients(g):
    import torch
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    import shoal.torch

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.own = nn.ParameterList(torch.ones(1) for _ in range(3))
            self.thaws = nn.Parameter(torch.ones(1), requires_grad=False)
            self.table = nn.Embedding(2, 1, sparse=True)

        def forward(self, x):
            x = checkpoint(lambda x: x * self.own[g.rank], x, use_reentrant=False)
            return x * self.thaws + self.table(torch.tensor(g.rank))

    net = Net()
    shoal.torch.DataParallel(net)  # A wrapper that was dropped has no effect.
    model = shoal.torch.DataParallel(net)
    model(torch.tensor(2.0 + 2 * g.rank)).backward()
    assert [each.grad for each in net.own] == [1, 2, None]
    assert net.table.weight.grad.tolist() == [[0.5], [0.5]]
    assert net.thaws.grad is None
    net.thaws.requires_grad_()
    loss = model(torch.tensor(2.0 + 2 * g.rank))
    loss.backward(retain_graph=True)
    loss.backward()
    assert net.thaws.grad == 6


@on_ranks(2)
def test_buffers_follow_rank_0_unless_that_is_turned_off(g):
    import torch

    import shoal.torch

    for follows in (True, False):
        net = torch.nn.Linear(1, 1)
        net.register_buffer("seen", torch.zeros(1))
        model = shoal.torch.DataParallel(net, broadcast_buffers=follows)
        net.seen += 1 + g.rank
        model(torch.ones(1)).backward()
        assert net.seen == (1 if follows else 1 + g.rank)


@on_ranks(3)
def test_models_that_differ_are_refused_by_name(g):
    from torch import nn

    import shoal.torch

    odd = g.rank == 2
    for message, layers in [
        (r'rank 2 has parameter "1.weight" of float32\[3, 2\]', [nn.Linear(2, 2 + odd)]),
        ('rank 2 has frozen parameter "1.weight"', [nn.Linear(2, 2).requires_grad_(not odd)]),
        ('nothing more where rank 0 has parameter "1.bias"', [nn.Linear(2, 2, bias=not odd)]),
        ('buffer "1.running_mean"', [nn.BatchNorm1d(2, track_running_stats=odd)]),
    ]:
        with pytest.raises(shoal.MismatchError, match=message):
            shoal.torch.DataParallel(nn.Sequential(nn.Linear(1, 1), *layers))
    with pytest.raises(ValueError, match='"weight" is on meta'):
        shoal.torch.DataParallel(nn.Linear(1, 1, device="meta"))


@pytest.mark.parametrize("backend", ["shoal", "gloo"])
def test_it_takes_the_ranks_of_torch_distributed_without_a_launcher(script, tmp_path, backend):
    program = script(f"""
        import torch, torch.distributed as dist, shoal.torch
        def work(rank):
            dist.init_process_group({backend!r}, "file://{tmp_path}/store", rank=rank, world_size=2)
            model = shoal.torch.DataParallel(torch.nn.Linear(1, 1))
            optimizer = model.overlap(torch.optim.SGD(model.parameters()))
            for _ in range(3):
                optimizer.zero_grad()
                model(torch.tensor([2.0 * rank])).backward()
                optimizer.step()
            if rank == 0:  # The other ends with its last step still to take.
                time.sleep(0.5)
                say(model.module.weight.grad.item())
        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """)
    assert output_of(SHOAL, "run", "-n", 1, program) == "1.0\n"


@pytest.mark.parametrize("overlap", [False, True])
def test_a_rank_that_dies_in_backward_is_an_exception_on_the_others(script, overlap):
    program = script(f"""
        import torch, shoal, shoal.torch
        net = torch.nn.Sequential(torch.nn.Linear(200, 200), torch.nn.Linear(200, 200))
        model = shoal.torch.DataParallel(net, 1)
        optimizer = torch.optim.SGD(model.parameters())
        if {overlap}:
            model.overlap(optimizer)
        if shoal.world().rank == 1:
            net[0].weight.register_hook(lambda _: os._exit(0))
        try:
            for _ in range(2):
                model(torch.ones(200)).sum().backward()
                optimizer.step()
        except shoal.PeerError as error:
            say("lost", error.rank)
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert (result.returncode, result.stdout) == (0, "lost 1\n"), result.stderr
    assert "Traceback" not in result.stderr


@on_ranks(1)
def test_stats_give_positions_of_parameters_and_a_new_wrapper_replaces_the_hooks(world):
    import torch

    import shoal.torch

    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    net[0].bias.requires_grad = False
    for _ in range(3):
        model = shoal.torch.DataParallel(net, 1, group=world)
        model.overlap(torch.optim.SGD(net.parameters()))
    assert [each for bucket in model.stats().buckets for each in bucket] == [0, 2, 3]
    assert len(net[0].weight._backward_hooks) == 1
