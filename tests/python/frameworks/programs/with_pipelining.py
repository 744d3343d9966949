import torch
import torch.distributed as dist
from common import Net, backend, report, samples, weights_of
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

dist.init_process_group(backend("gloo"))
rank = dist.get_rank()
x, y = (torch.stack(each) for each in zip(*samples(), strict=True))


def part_of(net):
    return net.layers[2:] if rank else net.layers[:2]


def train(model, find_gradients):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        find_gradients()
        optimizer.step()


part = part_of(Net())
stage = PipelineStage(part, rank, 2, torch.device("cpu"))
schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=torch.nn.functional.mse_loss)
train(part, lambda: schedule.step(target=y) if rank else schedule.step(x))

whole = Net()
train(whole, lambda: whole(x, y).backward())
report(weights=weights_of(part), weights_alone=weights_of(part_of(whole)))
dist.destroy_process_group()
