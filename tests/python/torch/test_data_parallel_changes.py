"""Models that change after they are wrapped, and ranks that do not do the same."""

import contextlib
import copy

import pytest

from jobs import SHOAL, on_ranks, run
from training import Run, expect_as_by_hand, layers


def differing(run, tensor):
    """Gives it values of this rank's own, which DataParallel must replace with those of rank 0."""
    tensor.data.add_(0 if run.mode == "by hand" else run.g.rank)
    return tensor


def changed_midway(change):
    def habit(run):
        net = run.wrap(layers())
        run.train()
        change(run, net)
        run.optimize()
        return run.train()

    habit.__name__ = change.__name__
    return habit


@changed_midway
def a_new_head(run, net):
    import torch

    net[2] = torch.nn.Linear(160, 2)
    differing(run, net[2].weight)


@changed_midway
def a_new_parameter(run, net):
    import torch

    net[0].bias = differing(run, torch.nn.Parameter(torch.ones(160)))


@changed_midway
def one_more_layer(run, net):
    import torch

    net.append(torch.nn.Linear(160, 160))
    differing(run, net[3].bias)


@changed_midway
def one_layer_fewer(run, net):
    del net[1]


@changed_midway
def tied_weights(run, net):
    net[2].weight = net[0].weight


@changed_midway
def data_of_another_shape(run, net):
    import torch

    net.zero_grad()
    net[2].weight.data = differing(run, torch.ones(3, 160))
    net[2].bias.data = torch.ones(3)


@changed_midway
def another_dtype(run, net):
    import torch

    run.dtype = torch.float64
    net.to(run.dtype)


@changed_midway
def another_dtype_and_back_on_one_rank(run, net):
    if run.g.rank == 0:
        net.double().float()


@changed_midway
def an_assigned_state(run, net):
    net.load_state_dict(copy.deepcopy(net.state_dict()), assign=True)


@changed_midway
def swapped_tensors(run, net):
    import torch

    torch.utils.swap_tensors(net[1].bias, torch.nn.Parameter(torch.ones(160)))


@changed_midway
def pruning_and_a_parametrization(run, net):
    from torch.nn.utils import parametrizations, prune

    prune.l1_unstructured(net[0], "weight", 0.5)
    parametrizations.weight_norm(net[1])


@changed_midway
def a_layer_without_parameters_on_one_rank(run, net):
    import torch

    if run.g.rank == 0:
        net.insert(0, torch.nn.Identity())


def a_parameter_that_forward_makes(run):
    import torch

    def scale(net, _args, output):
        if not hasattr(net, "scale"):
            net.scale = torch.nn.Parameter(torch.ones(160))
            run.optimizer.add_param_group({"params": [net.scale]})
        return output * net.scale

    run.wrap(layers()).register_forward_hook(scale)
    return run.train()


def other_tensors_for_one_pass(run):
    import torch

    def doubled(x):
        values = {name: 2 * each for name, each in run.model.named_parameters()}
        return torch.func.functional_call(run.model, values, (x,))

    run.wrap(layers())
    return run.train(model=doubled)


def saliency_on_one_rank(run):
    import torch

    net = run.wrap(layers())
    maps = []
    for forget in (net.zero_grad, lambda: run.optimizer.zero_grad(False), lambda: None):
        if run.g.rank == 0:
            x = torch.ones(160, requires_grad=True)
            net(x).sum().backward()
            maps += [x.grad, *torch.autograd.grad(net(x).sum(), net[0].weight)]
            assert type(copy.deepcopy(net.cpu())[0].weight) is torch.nn.Parameter
            forget()
        run.g.barrier()
        run.backward(run.loss())  # What was not forgotten counts, as in DDP.
        run.optimizer.step()
        run.train()
    return maps, list(net.parameters())


def training_through_the_module_on_all_ranks(run):
    import torch

    net = run.wrap(layers())
    run.train(model=net)
    run.train()
    run.backward(run.loss(model=net[run.g.rank]))
    norm = torch.nn.utils.clip_grad_norm_(net.parameters(), 0.01)
    run.optimizer.step()
    net[2] = torch.nn.Linear(160, 2)
    run.optimize()
    run.train(model=net)
    return norm, list(net.parameters())


def two_forward_passes_with_batch_norm(run):
    import torch

    run.wrap(torch.nn.Sequential(layers(), torch.nn.BatchNorm1d(160)))
    run.backward(run.loss() + run.loss())
    run.optimizer.step()
    return run.train()


CHANGES = [
    a_new_head,
    a_new_parameter,
    one_more_layer,
    one_layer_fewer,
    tied_weights,
    data_of_another_shape,
    another_dtype,
    another_dtype_and_back_on_one_rank,
    an_assigned_state,
    swapped_tensors,
    pruning_and_a_parametrization,
    a_layer_without_parameters_on_one_rank,
    a_parameter_that_forward_makes,
    other_tensors_for_one_pass,
    saliency_on_one_rank,
    training_through_the_module_on_all_ranks,
    two_forward_passes_with_batch_norm,
]


@on_ranks(2)
def test_each_change_gives_the_same_weights(g):
    expect_as_by_hand(g, CHANGES)


@on_ranks(2)
def test_what_ddp_is_told_to_ignore_stays_each_ranks_own(g):
    import torch
    from torch import nn

    import shoal.torch

    own = g.rank + 1.0
    for overlaps in (False, True):
        net = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, g.rank + 1, bias=False))
        for layer in net:
            nn.init.constant_(layer.weight, own)
            layer.register_buffer("count", torch.tensor(own))
        nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
            net, ["1.weight", "1.count"]
        )
        model = shoal.torch.DataParallel(net, group=g)
        optimizer = torch.optim.SGD(net.parameters(), 1)
        if overlaps:
            model.overlap(optimizer)
        model(torch.tensor([own])).mean().backward()
        optimizer.step()
        assert [layer.count for layer in net] == [1, own]
        assert net[0].weight == 1 - (1 + 4) / 2
        assert (net[1].weight == own - 1).all()


def one_batch_more(run, net):
    run.train()
    if run.g.rank == 1:
        run.train()
    run.g.barrier()


def one_batch_more_before_another_model(run, net):
    first = run.model
    run.wrap(layers())
    run.train(model=first if run.g.rank == 1 else None)


def a_step_from_the_module_on_one_rank(run, net):
    run.train(model=net if run.g.rank == 1 else None)


def a_new_head_on_one_rank(run, net):
    if run.g.rank == 1:
        net[2] = copy.deepcopy(net[2])
    run.train()


@on_ranks(2)
def test_ranks_that_fall_out_of_step_get_a_mismatch(g):
    import shoal

    for mode in ("plain", "overlap"):
        for mistake in [
            one_batch_more,
            one_batch_more_before_another_model,
            a_step_from_the_module_on_one_rank,
            a_new_head_on_one_rank,
        ]:
            run = Run(g.split(0), mode)
            with pytest.raises(shoal.MismatchError, match="fewer batches"):
                mistake(run, run.wrap(layers()))
            with contextlib.suppress(shoal.Error):
                run.model.flush()
            g.barrier()


def test_a_last_step_that_the_others_never_took_fails_the_job(script):
    program = script("""
        import torch, shoal, shoal.torch
        model = shoal.torch.DataParallel(torch.nn.Linear(1, 1))
        optimizer = model.overlap(torch.optim.SGD(model.parameters()))
        for _ in range(2 + shoal.world().rank):
            model(torch.ones(1)).backward()
            optimizer.step()
    """)
    result = run(SHOAL, "run", "-n", 2, program)
    assert "a step that overlap had put off failed" in result.stderr
    assert result.returncode == 1
