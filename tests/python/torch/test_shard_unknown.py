"""`shard` with optimizers that it does not know."""

from jobs import on_ranks
from sharding import backward, make, train


@on_ranks(2)
def test_an_unknown_optimizer_may_keep_and_clear_tensors(g):
    import torch

    class Odd(torch.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {})

        def step(self):
            for at, p in enumerate(self.param_groups[0]["params"]):
                state, gradient = self.state[p], p.grad
                state["previous"] = state.get("current", torch.zeros_like(p))
                state["current"] = gradient + state.get("gradient", 0) + 0.1 * state.get("old", 0)
                state["old"], p.data = (
                    p.data,
                    p.data - 0.1 * (state["current"] - 0.5 * state["previous"]),
                )
                if at == 0:
                    gradient.zero_()
                else:
                    state["gradient"], p.grad = gradient, None

    def trained(is_sharded):
        model, _ = make(g, is_sharded=False)
        optimizer = Odd(model.parameters())
        if is_sharded:
            model.shard(optimizer)
        for step in range(4):
            backward(model, step + 10 * g.rank)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
        return model.state_dict(), optimizer.state_dict()["state"]

    torch.testing.assert_close(trained(True), trained(False))


@on_ranks(2)
def test_an_unknown_optimizer_leaves_all_ranks_the_same_attributes(g):
    import warnings

    import torch

    class Counts(torch.optim.SGD):
        def __init__(self, params):
            super().__init__(params, 0.5)
            self.kept, self.rank = [], g.rank

        def step(self):
            super().step()
            self.kept.append(len(self.kept))

    class Collects(Counts):
        def step(self):
            super().step()
            self.kept[-1] = self.param_groups[0]["params"][0].detach().clone()

    class Averages(Counts):
        def __init__(self, params):
            super().__init__(params)
            self.kept = [torch.zeros(300)]

        def step(self):
            torch.optim.SGD.step(self)
            self.kept[0].data.lerp_(self.param_groups[0]["params"][1].data, 0.5)

    class Talks(Counts):
        def step(self):
            super().step()
            self.kept[-1] = g.all_reduce(self.rank)

    def trained(kind, is_sharded):
        model, _ = make(g, is_sharded=False)
        optimizer = kind(model.parameters())
        train(model, model.shard(optimizer) if is_sharded else optimizer, g.rank, steps=3)
        return model.state_dict(), optimizer.kept, optimizer.rank

    for kind in Counts, Collects, Averages, Talks:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.testing.assert_close(trained(kind, True), trained(kind, False))
        assert any("every rank takes" in str(x.message) for x in caught) == (kind is not Counts)
