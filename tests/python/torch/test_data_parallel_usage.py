"""What real programs do around a DataParallel, against means that are taken by hand."""

import contextlib
import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobs import on_ranks
from training import expect_as_by_hand, layers


def checkpointed(skip=None, **options):
    from torch import nn
    from torch.utils.checkpoint import checkpoint

    class Net(nn.ModuleList):
        def forward(self, x):
            for number, layer in enumerate(self):
                if number != skip:
                    x = checkpoint(lambda x, f=layer: f(x) / x.square().sqrt().sum(), x, **options)
            return x

    return Net(layers())


def reentrant_segments_differ_between_ranks(run):
    run.wrap(checkpointed(skip=run.g.rank or None, use_reentrant=True))
    return run.train()


def selective_checkpoints(run):
    import torch
    from torch.utils.checkpoint import create_selective_checkpoint_contexts as contexts

    saved = [torch.ops.aten.div.Tensor, torch.ops.aten.sqrt.default]
    run.wrap(checkpointed(use_reentrant=False, context_fn=lambda: contexts(saved)))
    return run.train((160, 160))


def a_second_forward_pass_without_sync(run):
    def look(x):
        with getattr(run.model, "no_sync", contextlib.nullcontext)():
            run.model(x)

    run.wrap(layers())
    return run.train(before_backward=look)


def a_hook_that_changes_gradients(run):
    def clamp(param):
        param.grad.clamp_(-1e-4, 1e-4)

    for param in run.wrap(layers()).parameters():
        param.register_post_accumulate_grad_hook(clamp)
    return run.train()


def wrapping_again(run):
    net = run.wrap(layers())
    run.train()
    earlier = run.model
    run.wrap(net)
    if run.mode != "by hand":
        with pytest.raises(RuntimeError, match="has taken over"):
            run.train(model=earlier)
    run.random.manual_seed(run.g.rank)
    return run.train()


def a_new_memory_format(run):
    import torch

    net = run.wrap(torch.nn.Conv2d(3, 8, 3)).to(memory_format=torch.channels_last)
    run.optimizer.param_groups[0]["fused"] = True
    run.train((2, 3, 8, 8))
    return net.weight


def saving_a_script(run):
    import torch

    net = run.wrap(layers())
    run.train()
    run.model.eval()
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(net), file)
    return torch.jit.load(io.BytesIO(file.getvalue())).state_dict()


def serving_from_threads(run):
    import torch

    net = run.wrap(layers())
    run.train()
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(net, torch.ones(4, 160)))


def compiling(run):
    import torch

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "shoal: overlap has no effect")
        run.wrap(torch.compile(layers(), backend="eager"))
        if run.g.rank == 0:  # TorchDynamo's look at these gradients is no reason to average them.
            getattr(run.model, "module", run.model)(torch.ones(160)).sum().backward()
        run.backward(run.loss())
        inside = run.train()
        run.wrap(layers())
        return inside, run.train(model=torch.compile(run.model, backend="eager"))


HABITS = [
    reentrant_segments_differ_between_ranks,
    selective_checkpoints,
    a_second_forward_pass_without_sync,
    a_hook_that_changes_gradients,
    wrapping_again,
    a_new_memory_format,
    saving_a_script,
    serving_from_threads,
    compiling,
]


@on_ranks(2)
def test_each_habit_gives_the_same_weights(g):
    expect_as_by_hand(g, HABITS)
