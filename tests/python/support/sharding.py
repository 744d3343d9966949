"""A small model to shard, and its training loop."""


def make(g, kind="AdamW", width=300, is_sharded=True, **options):
    import torch
    from torch import nn

    import shoal.torch

    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width, bias=False))
    model = shoal.torch.DataParallel(net, group=g)
    params = [each for each in net.parameters() if kind != "Muon" or each.dim() == 2]
    optimizer = getattr(torch.optim, kind)(params, lr=0.01, **options)
    return model, model.shard(optimizer) if is_sharded else optimizer


def backward(model, seed):
    import torch

    x = torch.randn(4, model.module[0].in_features, generator=torch.Generator().manual_seed(seed))
    model(x).square().mean().backward()


def train(model, optimizer, seed, steps=2):
    for step in range(steps):
        model.zero_grad()
        backward(model, seed + 100 * step)
        optimizer.step()
