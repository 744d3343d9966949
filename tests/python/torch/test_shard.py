"""What `shard` shares, what it refuses, and what it saves."""

import copy
import io
import pickle
import sys

import pytest

from jobs import on_ranks, output_of
from nodes import across, by_hand
from sharding import backward, make, train


def saved(value):
    import torch

    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def loaded(data, **options):
    import torch

    return torch.load(io.BytesIO(data), **options)


def mebibytes(field):
    with open("/proc/self/smaps_rollup") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(field)) / 1024


@on_ranks(2)
def test_checkpoints_go_between_plain_optimizers_and_any_number_of_ranks(g):
    import torch

    alone = g.split(g.rank)
    for kind in ("AdamW", "Muon"):
        expected = make(alone, kind, is_sharded=False)
        data = None
        for group, is_sharded in (g, True), (alone, False), (alone, True), (g, True):
            model, optimizer = make(group, kind, is_sharded=is_sharded)
            for each, state in zip((model, optimizer), loaded(data), strict=True) if data else ():
                each.load_state_dict(state)
            train(model, optimizer, 0)
            train(*expected, 0)
            data = g.broadcast_object(g.rank or saved([model.state_dict(), optimizer.state_dict()]))
            assert b"shoal" not in data
            weights, state = loaded(data)
            torch.testing.assert_close(weights, expected[0].state_dict())
            torch.testing.assert_close(state["state"], expected[1].state_dict()["state"])
            assert state["param_groups"] == expected[1].state_dict()["param_groups"]
    for twin in copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer)):
        assert type(twin) is torch.optim.Muon


@on_ranks(2)
def test_every_way_to_read_a_gradient_gives_the_mean(g):
    import numpy as np
    import torch

    alone = g.split(g.rank)
    readers = [
        lambda x: x + 0,
        lambda x: x.data,
        lambda x: x.numpy(),
        lambda x: x.tolist(),
        np.asarray,
        torch.asarray,
        torch.from_dlpack,
        copy.deepcopy,
        lambda x: loaded(saved(x)),
        lambda x: torch.cat([x]),
        lambda x: alone.all_gather(x),
        lambda x: torch.empty(0).set_(x.untyped_storage()),
        lambda x: torch.jit.CompilationUnit("def f(x):\n  return x + 0\n").f(x),
    ]
    pairs = [make(g, is_sharded=each, width=64) for each in (True, False)]
    for step, read in enumerate(readers):
        seen = []
        for model, optimizer in pairs:
            optimizer.zero_grad()
            backward(model, step + 100 * g.rank)
            bias = model.module[0].bias
            before = bias.grad.clone()
            alias = bias.grad.view(-1) if step % 3 == g.rank else None
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            after = read(bias.grad) if g.rank == 0 or step % 2 else before
            seen.append([before, torch.tensor(np.array(after)), alias if alias is None else +alias])
            optimizer.step()
            seen[-1] += [[+each.grad, +each.data] for each in model.parameters()]
        torch.testing.assert_close(*seen)


@on_ranks(2)
def test_changes_to_weights_and_state_take_effect_once(g):
    import torch

    def in_place(model, _):
        with torch.no_grad():
            for param in model.parameters():
                param.mul_(0.5)

    def through_numpy(model, _):
        model.module[2].weight.detach().numpy()[5] += 1

    def as_a_vector(model, _):
        vector = torch.nn.utils.parameters_to_vector(model.parameters())
        torch.nn.utils.vector_to_parameters(vector.detach() * 2, model.parameters())

    def on_rank_0_for_a_while(model, _):
        for param in model.parameters() if g.rank == 0 else ():
            kept = param.data.clone()
            param.data.zero_()
            param.data = kept

    def of_the_state(model, optimizer):
        state = optimizer.state[model.module[0].weight]
        state["exp_avg"].mul_(-1)
        state["step"] += 5
        del optimizer.state[model.module[0].bias]

    def of_the_dtype(model, optimizer):
        model.double().float()

    def by_another_optimizer(model, _):
        torch.optim.SGD(model.parameters(), 1).step()

    def of_the_head(model, optimizer):
        torch.manual_seed(g.rank)
        model.module.append(torch.nn.Linear(300, 300))
        optimizer.add_param_group({"params": model.module[-1].parameters()})

    def that_ends_the_sharing(model, _):
        model.module[2].alias = model.module[2].weight.detach()
        model.module.append(torch.nn.Identity())

    changes = [in_place] * 3 + [through_numpy, as_a_vector, on_rank_0_for_a_while, of_the_state]
    pairs = [make(g, is_sharded=each, eps=1e-4) for each in (True, False)]
    for change in [
        *changes,
        of_the_dtype,
        by_another_optimizer,
        that_ends_the_sharing,
        of_the_head,
    ]:
        seen = []
        for pair in pairs:
            train(*pair, g.rank, steps=1)
            change(*pair)
            train(*pair, g.rank, steps=1)
            seen.append([pair[0].state_dict(), pair[1].state_dict()["state"]])
        torch.testing.assert_close(*seen, msg=change.__name__)


@on_ranks(2)
def test_ranks_that_differ_are_told_before_anything_is_written(g):
    import torch

    import shoal

    def local_gradients(model, _):
        with model.no_sync():
            backward(model, g.rank)

    for message, change in [
        ('parameter "2.weight" differs', lambda m, _: m.module[2].weight.data[7].add_(g.rank)),
        ("state differs", lambda _, o: g.rank or o.state.clear()),
        (
            "lr is 0.01 on one rank and 1.01",
            lambda _, o: o.param_groups[0].update(lr=0.01 + g.rank),
        ),
        ('gradient of "0.bias"', lambda m, _: m.module[0].bias.grad.mul_(1 + g.rank)),
        ('gradient of "0.weight"', lambda m, _: g.rank or m.zero_grad()),
        ('gradient of "0.weight"', local_gradients),
    ]:
        model, optimizer = make(g)
        train(model, optimizer, g.rank)
        change(model, optimizer)
        before = copy.deepcopy(model.state_dict())
        with pytest.raises(shoal.MismatchError, match=message):
            optimizer.step()
        torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@on_ranks(2)
def test_what_cannot_work_is_refused_at_the_call(g):
    import torch

    import shoal

    class Wrapper(torch.optim.Optimizer):
        def __init__(self, params):
            self.inner = torch.optim.SGD(params)

    class Unknown(torch.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    model, _ = make(g, is_sharded=False)
    params, outsider = list(model.parameters()), torch.ones(1, requires_grad=True)
    for message, optimizer in [
        ("runs the model", torch.optim.LBFGS(params)),
        ("sparse", torch.optim.SparseAdam(params)),
        ("wraps another", Wrapper(params)),
        ("differentiable", torch.optim.Adam(params, differentiable=True)),
        ("none of this model's", torch.optim.SGD([outsider])),
        ("keeps to itself", Unknown([*params, outsider])),
    ]:
        with pytest.raises(ValueError, match=message):
            model.shard(optimizer)
    optimizer = model.shard(Unknown(params))
    with pytest.raises(ValueError, match="already"):
        model.shard(optimizer)
    with pytest.raises(shoal.Error, match="closure"):
        optimizer.step(lambda: None)
    with pytest.raises(shoal.Error, match="overlap"):
        model.overlap(optimizer)
    with pytest.raises(shoal.Error, match="join"), model.join():
        pass


@on_ranks(2)
def test_parameters_that_cannot_move_train_as_before(g):
    import torch
    from torch import nn

    import shoal.torch

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(9, 4, max_norm=1)
            self.own, self.first, self.twin = (nn.Linear(4, 4) for _ in range(3))
            self.twin.weight.data = self.first.weight.data
            self.empty = nn.Parameter(torch.ones(0))
            self._ddp_params_and_buffers_to_ignore = ["own.weight"]

        def forward(self, tokens):
            return self.twin(self.first(self.own(self.embedding(tokens)))).sum() + self.empty.sum()

    def trained(is_sharded):
        torch.manual_seed(g.rank)
        model, scale = shoal.torch.DataParallel(Net()), torch.ones((), requires_grad=True)
        optimizer = torch.optim.Adam([*model.parameters(), scale], 0.1)
        calls = []
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        if is_sharded:
            model.shard(optimizer)

        def closure():
            optimizer.zero_grad()
            (loss := scale * model(torch.randint(9, (3,)))).backward()
            torch.nn.utils.clip_grad_norm_(model.module.first.parameters(), 1)
            return loss

        return [optimizer.step(closure) for _ in range(3)], model.state_dict(), scale, calls

    torch.testing.assert_close(trained(True), trained(False))


@on_ranks(2)
def test_ranks_may_have_different_numbers_of_threads(g):
    import torch

    pairs = [make(g, "SGD", 2048, is_sharded=each, momentum=0.9) for each in (True, False)]
    for threads in 1 + 2 * g.rank, 2 - g.rank, 1:
        torch.set_num_threads(threads)
        for pair in pairs:
            train(*pair, g.rank, steps=1)
    torch.testing.assert_close(
        *(each.state_dict()["state"] for _, each in pairs), atol=1e-9, rtol=1e-3
    )
    torch.testing.assert_close(*(model.state_dict() for model, _ in pairs))


@on_ranks(2)
def test_a_gradient_that_is_kept_in_every_step_costs_only_its_own_memory(g):
    import os

    import torch

    logs = []
    for is_sharded in True, False:
        model, optimizer = make(g, is_sharded=is_sharded)
        logs.append([])
        for step in range(12):
            if step == 5:
                descriptors = len(os.listdir("/proc/self/fd"))
            train(model, optimizer, step + 20 * g.rank, steps=1)
            logs[-1].append(model.module[0].bias.grad.detach().numpy())
        assert len(os.listdir("/proc/self/fd")) <= descriptors
    torch.testing.assert_close(*logs)


@on_ranks(2)
def test_other_processes_see_the_weights_as_they_would_without_shard(g):
    import multiprocessing

    import torch

    model, optimizer = make(g)
    train(model, optimizer, g.rank)
    checkpoint = model.state_dict(), optimizer.state_dict()["state"]
    expected, context = copy.deepcopy(checkpoint), multiprocessing.get_context("fork")

    def compare():
        torch.set_num_threads(1)
        assert has_trained.wait(60)
        torch.testing.assert_close(checkpoint, expected, rtol=0, atol=0)

    has_trained = context.Event()
    (child := context.Process(target=compare)).start()
    train(model, optimizer, g.rank)
    has_trained.set()
    child.join()
    assert child.exitcode == 0
    assert checkpoint[1][0]["step"] == 4

    actors = model.share_memory().state_dict()
    train(model, optimizer, g.rank)
    assert actors["module.0.weight"].is_shared()
    torch.testing.assert_close(actors, model.state_dict(), rtol=0, atol=0)


@on_ranks(2)
def test_a_framework_does_not_sync_a_sharded_model_again(g):
    import accelerate
    import torch

    import shoal

    torch.distributed.init_process_group("gloo")
    pairs = [make(g, is_sharded=each) for each in (True, False)]
    model, optimizer = accelerate.Accelerator(cpu=True).prepare(*pairs[0])
    assert model is pairs[0][0]
    train(model, optimizer, g.rank)
    train(*pairs[1], g.rank)
    torch.testing.assert_close(model.state_dict(), pairs[1][0].state_dict())
    with pytest.raises(shoal.Error, match="inside a DistributedDataParallel"):
        torch.nn.parallel.DistributedDataParallel(model)(torch.ones(300))
    torch.distributed.barrier()


@on_ranks(2)
def test_aliases_of_weights_stay_or_are_refused(g):
    import torch

    import shoal

    model, optimizer = make(g, is_sharded=False)
    earlier = model.state_dict()
    train(model, model.shard(optimizer), g.rank)
    torch.testing.assert_close(earlier, model.state_dict(), rtol=0, atol=0)
    model.module[2].weight.data = model.module[0].weight.data
    for _ in range(2):
        with pytest.raises(shoal.Error, match="use the same memory"):
            optimizer.step()


@on_ranks(2)
def test_a_loss_scaler_and_the_compiler_work(g):
    import torch

    def trained(is_sharded, fused):
        model, optimizer = make(g, is_sharded=is_sharded, fused=fused)
        scaler, compiled = torch.amp.GradScaler("cpu"), torch.compile(model, backend="eager")
        for step in range(4):
            loss = compiled(torch.full((2 + step // 2, 300), g.rank + 1.0)).square().mean()
            optimizer.zero_grad()
            scaler.scale(loss * (torch.inf if step == g.rank == 1 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        return model.state_dict(), scaler.get_scale()

    for fused in (False, True):
        torch.testing.assert_close(trained(True, fused), trained(False, fused))


@on_ranks(4)
def test_the_node_holds_one_copy(g):
    import torch
    from torch import nn

    import shoal.torch

    def build():
        return nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(32)))

    train(*make(g), g.rank)
    before = g.all_reduce(mebibytes("Pss:"))
    model = shoal.torch.DataParallel(build())
    optimizer = model.shard(torch.optim.AdamW(model.parameters()))
    for _ in range(3):
        optimizer.zero_grad()
        backward(model, g.rank)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    g.barrier()
    # The weights, the gradients and Adam's state are 4 copies, and under DDP 16.
    assert (g.all_reduce(mebibytes("Pss:")) - before) / 128 < 8


@on_ranks(2)
def test_a_forked_child_cannot_read_weights_that_are_being_written(g):
    import torch

    model, optimizer = make(g)
    train(model, optimizer, g.rank)

    def collate(_):
        assert next(model.parameters()).device.type == "cpu"
        with pytest.raises(RuntimeError, match="forked child"):
            model.state_dict()
        return 1

    assert list(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=collate)) == [1]
    train(model, optimizer, g.rank)


def test_gradients_cross_between_nodes_once(script):
    program = script("""
        import torch, shoal, shoal.torch
        model = shoal.torch.DataParallel(torch.nn.Linear(2048, 1024))
        optimizer = model.shard(torch.optim.Adam(model.parameters()))
        def received():
            shoal.world().barrier()
            return int(next(each for each in open("/proc/net/dev") if "eth0" in each).split()[1])
        before = received()
        for _ in range(4):
            model(torch.ones(2048)).sum().backward()
            optimizer.step()
        say((received() - before) / 4 / model.module.weight.nbytes)
    """)
    copies = list(map(float, output_of(*across(by_hand, 4, 2, sys.executable, program)).split()))
    assert len(copies) == 4
    assert all(0.9 < each < 1.15 for each in copies)
