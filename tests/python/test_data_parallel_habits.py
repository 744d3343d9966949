"""What real programs do around a DataParallel, against means that are taken by hand."""

import contextlib
import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobs import on_ranks


class Run:
    """One way to train: "by hand", "plain" or "overlap"."""

    def __init__(self, g, mode):
        import torch

        self.g, self.mode = g, mode
        self.random = torch.Generator().manual_seed(g.rank)
        torch.manual_seed(0)

    def wrap(self, net):
        import torch

        import shoal.torch

        self.model = net if self.mode == "by hand" else shoal.torch.DataParallel(net, 1)
        self.optimizer = torch.optim.Adam(net.parameters(), 0.01)
        if self.mode == "overlap":
            self.model.overlap(self.optimizer)
        return net

    def train(self, shape=(4, 160), before_backward=lambda x: None, model=None):
        import torch

        for _ in range(3):
            self.optimizer.zero_grad()
            x = torch.randn(shape, generator=self.random, requires_grad=True)
            loss = (self.model if model is None else model)(x).square().mean()
            before_backward(x)
            loss.backward()
            for param in self.model.parameters() if self.mode == "by hand" else ():
                if param.grad is None:
                    param.grad = torch.zeros_like(param)
                self.g.all_reduce(param.grad, "avg")
            self.optimizer.step()
        return list(self.model.parameters())


def layers():
    from torch import nn

    return nn.Sequential(*(nn.Linear(160, 160) for _ in range(3)))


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
    import torch

    for habit in HABITS:
        expected = habit(Run(g, "by hand"))
        for mode in ("plain", "overlap"):
            label = f"{habit.__name__}, {mode}"
            torch.testing.assert_close(habit(Run(g, mode)), expected, rtol=0, atol=0, msg=label)
