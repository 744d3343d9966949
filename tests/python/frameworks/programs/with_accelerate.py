import sys

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from common import Net, backend, samples
from torch.utils.data import DataLoader

handlers = [InitProcessGroupKwargs(backend=backend())] if backend() else []
accelerator = Accelerator(cpu="--any-device" not in sys.argv, kwargs_handlers=handlers)
net = Net()
model, optimizer, loader = accelerator.prepare(
    net, torch.optim.AdamW(net.parameters(), lr=0.01), DataLoader(samples(), 4)
)
for batch in loader:
    optimizer.zero_grad()
    accelerator.backward(loss := model(*batch))
    optimizer.step()
net.report(losses=accelerator.gather(loss.detach()).tolist())
accelerator.end_training()
