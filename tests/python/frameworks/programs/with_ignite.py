import sys
from pathlib import Path

import ignite.distributed as idist
import torch
from common import Net, backend, samples
from ignite.engine import Engine
from ignite.metrics import Average


def train(_local_rank):
    net = Net()
    model = idist.auto_model(net)
    optimizer = idist.auto_optim(torch.optim.AdamW(model.parameters(), lr=0.01))

    def step(_engine, batch):
        optimizer.zero_grad()
        (loss := model(*batch)).backward()
        optimizer.step()
        return loss.item()

    engine = Engine(step)
    Average().attach(engine, "loss")
    state = engine.run(idist.auto_dataloader(samples(), batch_size=8), max_epochs=2)
    net.report(loss=state.metrics["loss"], ranks=idist.all_gather(idist.get_rank()))


if __name__ == "__main__":
    if torch.distributed.is_initialized():
        train(idist.get_local_rank())
    else:
        store = f"file://{Path.cwd()}/store"
        spawn = dict(nproc_per_node=2, init_method=store) if "--spawn" in sys.argv else {}
        with idist.Parallel(backend("gloo"), **spawn) as parallel:
            parallel.run(train)
