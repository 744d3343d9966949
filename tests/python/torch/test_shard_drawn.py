"""Drawn models, optimizers and loop habits train under `shard` as under DDP on Gloo.

SHOAL_TEST_FAULTS and SHOAL_TEST_SEED give the number of trials in a job and the first one's seed.
"""

import contextlib
import copy
import io
import os
import random
import sys

import pytest

from jobs import SHOAL, TEST_FOLDERS, output_of
from nodes import across, torchrun

STEPS = 5
OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", dict(momentum=0.9, weight_decay=0.01)),
    ("SGD", dict(momentum=0.9, nesterov=True, foreach=True)),
    ("Adam", dict(eps=1e-4, amsgrad=True)),
    ("Adam", dict(eps=1e-4, foreach=True, maximize=True)),
    ("AdamW", dict(eps=1e-4)),
    ("AdamW", dict(eps=1e-4, fused=True)),
    ("Adamax", dict(eps=1e-4)),
    ("Adagrad", dict(eps=1e-4, initial_accumulator_value=0.1)),
    ("Adadelta", {}),
    ("ASGD", dict(t0=1)),
    ("NAdam", dict(eps=1e-4)),
    ("RAdam", dict(eps=1e-4)),
    ("RMSprop", dict(eps=1e-4, momentum=0.5, centered=True)),
    ("Rprop", {}),
    ("Adafactor", {}),
    ("Global", {}),
]
HABITS = [
    "accumulate",
    "accumulate with sync",
    "autocast",
    "channels last",
    "checkpoint",
    "clamp",
    "clip norm",
    "clip value",
    "freeze",
    "groups",
    "keep gradient",
    "keep zeros",
    "new data",
    "scale by hand",
    "scale data",
    "schedule",
    "thaw",
    "tie",
    "two optimizers",
    "unused",
]


def make_model(choose, habits, dtype):
    import torch
    from torch import nn

    width, words = choose.choice([8, 72, 200]), choose.choice([30, 700])

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding = nn.Embedding(words, width)
            self.convolution = nn.Conv2d(width, width, (3, 1), padding="same")
            self.norm = choose.choice([nn.BatchNorm1d, nn.LayerNorm])(width)
            self.branches = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
            self.gain = nn.Parameter(torch.tensor(0.5))
            self.head = nn.Linear(width, words)

        def forward(self, tokens, branches):
            x = self.convolution(self.embedding(tokens % words).permute(0, 3, 1, 2))
            x = self.norm(x.tanh().mean((2, 3)))
            for branch in branches:
                x = x + self.branches[branch](x).tanh()
            return nn.functional.cross_entropy(self.head(x * self.gain), tokens[:, 0, 0] % words)

    model = Model().to(dtype)
    if "tie" in habits:
        model.head.weight = model.embedding.weight
    if "channels last" in habits:
        model.to(memory_format=torch.channels_last)
    if "freeze" in habits:
        model.embedding.requires_grad_(False)
    return model


def global_optimizer():
    """It looks at all gradients at once, counts in three places, and replaces its state."""
    import torch

    class Global(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, dict(lr=lr, count=0))
            self.calls = 0

        def step(self):
            self.calls += 1
            params = [p for group in self.param_groups for p in group["params"]]
            norm = sum(p.grad.square().sum() for p in params if p.grad is not None) ** 0.5
            for group in self.param_groups:
                group["count"] += 1
                for p in (p for p in group["params"] if p.grad is not None):
                    state = self.state[p]
                    state["step"] = state.get("step", 0) + 1
                    state["mean"] = 0.5 * state.get("mean", 0) + p.grad.data / norm
                    rate = group["lr"] * group["count"] / (state["step"] + self.calls)
                    p.data = p.data - rate * state["mean"]

    return Global


class Trial:
    def __init__(self, seed, is_sharded):
        import torch
        import torch.distributed as dist

        import shoal.torch

        choose = random.Random(seed)
        self.habits = {each for each in HABITS if choose.random() < 0.25}
        name, options = OPTIMIZERS[seed % len(OPTIMIZERS)]
        # Sums in another order can change a sign, or a rounding to bfloat16. Two ranks have one.
        self.is_exact = dist.get_world_size() == 2 and choose.random() < 0.7
        if not self.is_exact:
            self.habits.discard("autocast")
        torch.manual_seed(seed + dist.get_rank())
        self.net = make_model(
            choose, self.habits, torch.float32 if self.is_exact else torch.float64
        )
        wrap = shoal.torch.DataParallel if is_sharded else torch.nn.parallel.DistributedDataParallel
        self.model = wrap(self.net, find_unused_parameters=True)

        params = list(self.net.parameters())
        parts = [params[:3], params[3:]] if "two optimizers" in self.habits else [params]
        kind = global_optimizer() if name == "Global" else getattr(torch.optim, name)
        self.optimizers = [kind(self.groups_of(each), lr=0.01, **options) for each in parts]
        self.schedulers = [
            torch.optim.lr_scheduler.StepLR(each, 2, 0.5 if "schedule" in self.habits else 1)
            for each in self.optimizers
        ]
        if is_sharded:
            self.optimizers = list(map(self.model.shard, self.optimizers))
        self.own = random.Random(f"{seed} {dist.get_rank()}")
        self.seen = []
        self.label = f"seed {seed}: {name} {options} {sorted(self.habits)}"

    def groups_of(self, params):
        if "groups" not in self.habits:
            return params
        return [dict(params=params[::2], lr=0.003), dict(params=params[1::2])]

    def backward(self):
        import torch

        branches = (
            self.own.sample([0, 1], self.own.randrange(3)) if "unused" in self.habits else [0, 1, 2]
        )
        with torch.autocast("cpu", torch.bfloat16, enabled="autocast" in self.habits):
            loss = self.model(torch.randint(1000, (6, 3, 2)), branches)
        loss.backward()
        self.seen.append(loss.detach())

    def treat_gradients(self):
        import torch

        params = [each for each in self.net.parameters() if each.grad is not None]
        if "scale by hand" in self.habits:
            for param in params:
                param.grad /= 3
        if "clip norm" in self.habits:
            self.seen.append(torch.nn.utils.clip_grad_norm_(params, 0.1))
        if "clip value" in self.habits:
            torch.nn.utils.clip_grad_value_(params, 0.01)
        if "scale data" in self.habits:
            params[0].grad.data.mul_(2)
            params[1].grad = params[1].grad * 2
            params[2].grad.data = params[2].grad.data * 2
        if "keep gradient" in self.habits:
            self.seen.append(self.own.choice(params).grad)

    def change_weights(self, step):
        if "clamp" in self.habits:
            for param in self.net.parameters():
                param.data.mul_(0.99).clamp_(-0.5, 0.5)
        if "new data" in self.habits:
            self.net.head.bias.data = self.net.head.bias.data + 0.1
        if "thaw" in self.habits:
            self.net.norm.weight.requires_grad_(step % 2 == 1)
        if "checkpoint" in self.habits and step % 2 == 0:
            import torch

            parts = [self.model, *self.optimizers]
            torch.save([each.state_dict() for each in parts], file := io.BytesIO())
            for each, saved in zip(parts, torch.load(io.BytesIO(file.getvalue())), strict=True):
                each.load_state_dict(saved)

    def train(self):
        for step in range(STEPS):
            if {"accumulate", "accumulate with sync"} & self.habits:
                with (
                    self.model.no_sync()
                    if "accumulate" in self.habits
                    else contextlib.nullcontext()
                ):
                    self.backward()
            self.backward()
            self.treat_gradients()
            for optimizer, scheduler in zip(self.optimizers, self.schedulers, strict=True):
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad(set_to_none="keep zeros" not in self.habits)
            self.change_weights(step)
        states = [each.state_dict() for each in self.optimizers]
        rates = [
            [group["lr"], group.get("count", 0)]
            for each in states
            for group in each["param_groups"]
        ]
        return copy.deepcopy(
            [self.model.state_dict(), [each["state"] for each in states], rates, self.seen]
        )


def run_trials(seeds):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    for seed in seeds:
        expected = Trial(seed, is_sharded=False).train()
        trial = Trial(seed, is_sharded=True)
        try:
            torch.testing.assert_close(trial.train(), expected)
        except BaseException:
            print(f"The trial failed. {trial.label}", file=sys.stderr)
            raise
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.parametrize(("ranks", "nodes"), [(2, 1), (3, 1), (3, 2)])
def test_it_trains_as_ddp_does(ranks, nodes):
    count = int(os.environ.get("SHOAL_TEST_FAULTS", len(OPTIMIZERS)))
    first = int(os.environ.get("SHOAL_TEST_SEED", 0)) + count * (ranks + nodes - 3)
    for start in range(first, first + count, 100):
        words = [sys.executable, __file__, start, min(start + 100, first + count)]
        command = (
            [SHOAL, "run", "-n", ranks, *words]
            if nodes == 1
            else across(torchrun, ranks, nodes, *words)
        )
        output_of(*command, env=dict(PYTHONPATH=":".join(TEST_FOLDERS)))


if __name__ == "__main__":
    run_trials(range(int(sys.argv[1]), int(sys.argv[2])))
