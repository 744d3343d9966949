import sys

import mmengine.dist
import torch
from common import Net, backend, samples
from mmengine.model import BaseModel
from mmengine.runner import Runner


class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def forward(self, x, y, mode):
        return {"loss": self.net(x, y)}


env_cfg = dict(dist_cfg=dict(backend=backend("gloo"), timeout=100))
if "--no-setup" not in sys.argv:
    import shoal

    shoal.setup(env_cfg)
model = Model()
Runner(
    model,
    "out",
    launcher="pytorch",
    env_cfg=env_cfg,
    randomness=dict(seed=0),
    train_dataloader=dict(
        dataset=samples(),
        batch_size=4,
        sampler=dict(type="DefaultSampler"),
        collate_fn=dict(type="default_collate"),
    ),
    optim_wrapper=dict(optimizer=dict(type="AdamW", lr=0.01)),
    train_cfg=dict(by_epoch=True, max_epochs=2),
).train()

rank = mmengine.dist.get_rank()
values = {"mean_rank": torch.tensor([float(rank)])}
mmengine.dist.all_reduce_dict(values, op="mean")
model.net.report(
    mean_rank=values["mean_rank"].item(),
    ranks=mmengine.dist.all_gather_object(rank),
    collected=mmengine.dist.collect_results([rank, rank + 2], 4, tmpdir="collected"),
)
