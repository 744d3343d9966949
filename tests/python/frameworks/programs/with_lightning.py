import sys

import lightning
import torch
from common import Net, backend, samples
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch):
        return self.net(*batch)

    def validation_step(self, batch):
        self.log("loss", self.net(*batch), sync_dist=True)
        self.log("mean_rank", float(self.global_rank), sync_dist=True)
        self.log("top_rank", float(self.global_rank), sync_dist=True, reduce_fx="max")

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=0.01)

    def on_train_end(self):
        self.net.report(**{name: x.item() for name, x in self.trainer.callback_metrics.items()})


if __name__ == "__main__":
    strategy = "ddp_spawn" if "--spawn" in sys.argv else "ddp"
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=DDPStrategy(process_group_backend=backend()) if backend() else strategy,
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(Module(), DataLoader(samples(), 4), DataLoader(samples(), 4))
