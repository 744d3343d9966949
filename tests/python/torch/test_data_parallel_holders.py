"""Gradients, weights and optimizer state that a program reaches other than through the model."""

import copy
import gc
import io
import pickle
import types
import warnings
import weakref

import pytest

from jobs import on_ranks
from training import Run, expect_as_by_hand, layers

WAYS_TO_KEEP = [
    lambda grad: grad,
    lambda grad: grad.detach(),
    lambda grad: grad.data[3:],
    lambda grad: grad.t(),
    lambda grad: grad.numpy(),
    lambda grad: grad.untyped_storage(),
    lambda grad: grad.__dlpack__(),
    lambda grad: grad.share_memory_(),
]


def as_tensor(kept):
    import torch

    if isinstance(kept, torch.UntypedStorage):
        return torch.empty(0).set_(kept)
    return torch.from_dlpack(kept).clone()


def kept_gradients(run):
    net = run.wrap(layers())
    found = []
    for keep in WAYS_TO_KEEP:
        run.train()
        kept = keep(net[1].weight.grad) if run.g.rank == 0 else None
        run.train()
        found += [] if kept is None else [as_tensor(kept).clone()]
        del kept
    return found, list(net.parameters())


def a_kept_gradient_that_accumulates(run):
    net = run.wrap(layers())
    run.train()
    kept, seen = net[1].weight.grad, []
    for _ in range(2):
        run.optimizer.zero_grad(set_to_none=False)
        run.backward(run.loss())
        seen.append(kept.clone())
    return seen


def gradients_in_a_buffer_of_the_programs(run):
    import torch

    net = run.wrap(layers())
    flat = torch.zeros(3, 160)
    for layer, row in zip(net, flat, strict=True):
        layer.bias.grad = row
    run.backward(run.loss())
    return flat.clone()


def new_data_for_a_gradient(run):
    net = run.wrap(layers())
    kept = []
    for _ in range(3):
        run.train()
        kept.append(net[0].bias.grad.data)
        net[0].bias.grad.data = net[0].bias.grad.clamp(0)
    return kept, run.train()


def a_gradient_kept_while_a_layer_is_unused(run):
    net = run.wrap(layers())
    run.train()
    kept = [net[1].bias.grad]
    net[1].register_forward_hook(lambda _, args, __: args[0] if run.g.rank else None)
    for _ in range(2):
        run.train()
        kept.append(net[1].bias.grad)
    return kept


@on_ranks(2)
def test_a_gradient_that_is_kept_stays_the_programs(g):
    expect_as_by_hand(
        g,
        [
            kept_gradients,
            a_kept_gradient_that_accumulates,
            gradients_in_a_buffer_of_the_programs,
            new_data_for_a_gradient,
            a_gradient_kept_while_a_layer_is_unused,
        ],
    )
    # Otherwise a gradient stays in one place, also after another was kept for a while.
    for set_to_none in (True, False):
        run = Run(g, "plain")
        net = run.wrap(layers())
        run.train()
        kept = net[0].bias.grad
        address = kept.data_ptr()
        run.train()
        del kept
        for _ in range(2):
            run.optimizer.zero_grad(set_to_none)
            run.backward(run.loss())
            assert net[0].bias.grad.data_ptr() == address


def script_of(net):
    import torch

    file = io.BytesIO()
    torch.jit.save(net, file)
    return torch.jit.load(io.BytesIO(file.getvalue())).state_dict()


def uses_after_a_step():
    """Each gets the model and the optimizer."""
    import torch

    x = torch.ones(160)
    squares = torch.jit.trace(lambda weight: weight.square().sum(), torch.ones(160, 160))

    def penalty(net, _optimizer):
        squares(net[1].weight).backward()
        return net[1].weight.grad

    def reset(net, optimizer):
        optimizer.state = type(optimizer.state)(dict)
        return list(net.parameters())

    def states(optimizer):
        assert type(optimizer) is torch.optim.Adam
        return [optimizer.param_groups[0]["params"], list(optimizer.state.values())]

    return [
        lambda net, optimizer: copy.deepcopy(list(optimizer.state.values())),
        lambda net, optimizer: optimizer.state.clear() or list(net.parameters()),
        lambda net, optimizer: states(pickle.loads(pickle.dumps(optimizer))),
        lambda net, optimizer: states(copy.deepcopy(optimizer)),
        lambda net, optimizer: script_of(torch.jit.script(net)),
        lambda net, optimizer: script_of(torch.jit.trace(net, x)),
        lambda net, optimizer: torch.tensor(net[2].weight),
        lambda net, optimizer: torch.as_tensor(net[2].weight, dtype=torch.float64),
        lambda net, optimizer: torch.nn.Parameter(net[2].weight),
        lambda net, optimizer: squares(net[1].weight),
        reset,
        penalty,
    ]


def using_what_is_behind(run):
    import torch
    from torch.utils._pytree import tree_map

    net = run.wrap(layers())
    found = []
    for use in uses_after_a_step():
        run.train()
        assert (type(net[2].weight) is torch.nn.Parameter) == (run.mode != "overlap")
        with getattr(run.model, "no_sync", warnings.catch_warnings)():
            found.append(tree_map(lambda each: each.detach().clone(), use(net, run.optimizer)))
        if run.mode == "overlap":
            gc.collect()  # What still holds the weights would keep them from lagging.
    return found


def using_what_was_taken_earlier(run):
    import torch

    net = run.wrap(layers())
    found = []
    for take, read in [
        (net.state_dict, lambda state: state["2.bias"]),
        (lambda: net[1].weight.detach().numpy(), torch.tensor),
        (lambda: net[1].weight.untyped_storage(), as_tensor),
        (lambda: run.optimizer.state, lambda state: state[net[2].bias]["exp_avg"]),
        (lambda: run.optimizer.state[net[2].bias], lambda own: own["step"]),
        (lambda: run.optimizer.state[net[2].bias]["exp_avg"], lambda average: average),
        (lambda: run.optimizer.state[net[2].bias]["exp_avg"][:9], lambda part: part),
        (lambda: torch.jit.script(net), lambda script: script_of(script)["1.weight"]),
    ]:
        run.train()
        assert (type(net[1].weight) is torch.nn.Parameter) == (run.mode != "overlap")
        taken = take()
        run.train()
        found.append(read(taken).clone())
        del taken
    return found


def weights_in_numpys_memory(run):
    import numpy as np
    import torch

    net, array = layers(), np.ones(160, np.float32)
    net[2].bias.data = torch.from_numpy(array)
    run.wrap(net)
    run.train()
    return array.copy()


def steps_set_on_the_optimizer(run):
    import torch

    net = run.wrap(layers())

    def clip(optimizer):
        inner = optimizer.step

        def step(_self):
            torch.nn.utils.clip_grad_norm_(net.parameters(), 0.01)
            inner()

        optimizer.step = types.MethodType(step, optimizer)

    def clip_and_schedule(optimizer):
        clip(optimizer)
        torch.optim.lr_scheduler.ConstantLR(optimizer)

    def keep_half(optimizer):
        optimizer.zero_grad = lambda: [each.grad.mul_(0.5) for each in net.parameters()]

    for prepare in (clip, clip_and_schedule, keep_half):
        run.optimize(prepare)
        run.train()
    run.optimize()
    clip(run.optimizer)
    return run.train()


def a_hook_that_is_added_after_a_step(run):
    run.wrap(layers())
    params = run.train()
    run.optimizer.register_step_post_hook(lambda *_: params[0].data.zero_())
    return params


@on_ranks(2)
def test_overlap_shows_nobody_what_is_out_of_date(g):
    warnings.filterwarnings("ignore", "To copy construct")
    expect_as_by_hand(
        g,
        [
            using_what_is_behind,
            using_what_was_taken_earlier,
            weights_in_numpys_memory,
            steps_set_on_the_optimizer,
            a_hook_that_is_added_after_a_step,
        ],
    )


@on_ranks(2)
def test_finished_models_are_freed_and_failed_steps_are_not_hidden(g):
    import torch

    import shoal

    Run(g, "overlap").wrap(layers())  # PyTorch's imports keep the first optimizer's frames.
    gc.disable()
    run = Run(g, "overlap")
    net = run.wrap(layers())
    run.train()
    references = [weakref.ref(each) for each in (run.optimizer, net, net[0].weight)]
    del run, net
    assert [each() for each in references] == [None] * 3
    gc.enable()

    run = Run(g, "overlap")
    net = run.wrap(layers())
    run.train()
    with pytest.raises(shoal.Error, match="before tracing"):
        torch.jit.trace(torch.neg, (net[0].weight,))
    run.optimizer.state[net[0].bias]["exp_avg"] = torch.zeros(7)
    run.backward(run.loss())
    run.optimizer.step()
    with pytest.raises(RuntimeError, match="size of tensor"):
        net.state_dict()
    with pytest.raises(shoal.Error, match="failed halfway"):
        net.state_dict()
    reference = weakref.ref(net[0].weight)
    del run, net
    gc.collect()
    assert reference() is None
