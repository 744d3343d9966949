import torch
from common import Net, backend, samples
from lightning.fabric import Fabric
from lightning.fabric.strategies import DDPStrategy
from torch.utils.data import DataLoader

strategy = DDPStrategy(process_group_backend=backend()) if backend() else "ddp"
fabric = Fabric(accelerator="cpu", devices=2, strategy=strategy)
fabric.launch()
with fabric.rank_zero_first():
    net = Net()
model, optimizer = fabric.setup(net, torch.optim.AdamW(net.parameters(), lr=0.01))
for batch in fabric.setup_dataloaders(DataLoader(samples(), 4)):
    optimizer.zero_grad()
    fabric.backward(loss := model(*batch))
    optimizer.step()
net.report(
    loss=fabric.all_reduce(loss.detach()).item(),
    mean_of_integers=fabric.all_reduce(torch.tensor(3 * fabric.global_rank)).item(),
    ranks=fabric.all_gather(fabric.global_rank).tolist(),
)
