"""Small models whose forward takes a generator, draws a batch and returns a loss."""

import torch
from torch import nn


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 48, 3, bias=False), nn.BatchNorm2d(48), nn.Tanh()),
            *(nn.Conv2d(48, 48, 3, bias=False), nn.BatchNorm2d(48), nn.Tanh()),
            *(nn.Flatten(), nn.Linear(48 * 4, 10)),
        ).to(memory_format=torch.channels_last)

    def forward(self, random):
        scores = self.layers(torch.randn(4, 3, 6, 6, generator=random))
        return nn.functional.cross_entropy(scores, torch.randint(10, (4,), generator=random))


class TiedTransformer(nn.Module):
    """Its head comes first among the modules, and is used last."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(64, 300, bias=False)
        layer = nn.TransformerEncoderLayer(64, 2, 256, 0, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2)
        self.embedding = nn.Embedding(300, 64)
        self.embedding.weight = self.head.weight

    def forward(self, random):
        tokens = torch.randint(300, (2, 6), generator=random)
        scores = self.head(self.encoder(self.embedding(tokens)))
        return nn.functional.cross_entropy(scores.flatten(0, 1), tokens.roll(1).flatten())


class Branches(nn.Module):
    """Takes one of two branches at random. One layer is frozen, and one never used."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(130, 130).requires_grad_(False)
        self.branches = nn.ModuleList(nn.Linear(130, 130) for _ in range(2))
        self.unused = nn.Linear(130, 130)
        self.last = nn.Linear(130, 1).double()

    def forward(self, random):
        x = self.frozen(torch.randn(4, 130, generator=random))
        x = self.branches[torch.randint(2, (), generator=random)](x)
        return self.last(x.double()).square().mean()


class Scripted(nn.Module):
    """Python never sees the use of its middle layer's parameters."""

    def __init__(self):
        super().__init__()
        middle = torch.jit.trace(nn.Linear(130, 130), torch.zeros(1, 130))
        self.layers = nn.Sequential(nn.Linear(130, 130), middle, nn.Linear(130, 130))

    def forward(self, random):
        return self.layers(torch.randn(4, 130, generator=random)).square().mean()
