"""Trains with DataParallel, and with means that are taken by hand to compare it with."""


class Run:
    """One way to train: "by hand", "plain" or "overlap"."""

    def __init__(self, g, mode):
        import torch

        self.g, self.mode, self.dtype = g, mode, None
        self.random = torch.Generator().manual_seed(g.rank)
        torch.manual_seed(0)

    def wrap(self, net):
        import shoal.torch

        is_wrapped = self.mode != "by hand"
        self.model = shoal.torch.DataParallel(net, 1, group=self.g) if is_wrapped else net
        self.optimize()
        return net

    def optimize(self, prepare=lambda optimizer: None):
        import torch

        self.optimizer = torch.optim.Adam(self.model.parameters(), 0.01)
        prepare(self.optimizer)
        if self.mode == "overlap":
            self.model.overlap(self.optimizer)

    def loss(self, shape=(4, 160), before_backward=lambda x: None, model=None):
        import torch

        x = torch.randn(shape, generator=self.random, dtype=self.dtype, requires_grad=True)
        loss = (self.model if model is None else model)(x).square().mean()
        before_backward(x)
        return loss

    def backward(self, loss, **options):
        import torch

        loss.backward(**options)
        for param in self.model.parameters() if self.mode == "by hand" else ():
            if param.grad is None:
                param.grad = torch.zeros_like(param)
            self.g.all_reduce(param.grad.data, "avg")

    def train(self, *args, **options):
        for _ in range(3):
            self.optimizer.zero_grad()
            self.backward(self.loss(*args, **options))
            self.optimizer.step()
        return list(self.model.parameters())


def layers():
    from torch import nn

    return nn.Sequential(*(nn.Linear(160, 160) for _ in range(3)))


def expect_as_by_hand(g, habits):
    """Each takes a Run, and returns tensors."""
    import torch

    for habit in habits:
        expected = habit(Run(g, "by hand"))
        for mode in ("plain", "overlap"):
            label = f"{habit.__name__}, {mode}"
            torch.testing.assert_close(habit(Run(g, mode)), expected, rtol=0, atol=0, msg=label)
