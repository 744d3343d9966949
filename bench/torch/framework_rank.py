"""One rank of a framework's run, which pauses between turns so that other jobs can take theirs.

The arguments are the contender and its runs. No run names a backend: the environment decides.
"""

import json
import os
import sys
import tempfile
import time
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

import shoal
from bench.torch.frameworks import NEW_TOKENS

STEPS_PER_TURN = 4
world = shoal.world()


def answer(value: object) -> None:
    if world.rank == 0:
        print(f"\nanswer {json.dumps(value)}", flush=True)


class Turns:
    """A turn starts with a line of input, and with one step that only warms the caches."""

    def __init__(self) -> None:
        self._steps, self._start = 0, 0.0
        answer("ready")
        self.are_over = self._wait()

    def _wait(self) -> bool:
        return bool(world.broadcast_object(world.rank == 0 and input() == "stop"))

    def end_step(self) -> None:
        self._steps += 1
        if self._steps == 1:
            world.barrier()
            self._start = time.perf_counter()
        elif self._steps > STEPS_PER_TURN:
            seconds = max(world.all_gather_object(time.perf_counter() - self._start))
            answer(seconds / STEPS_PER_TURN)
            self._steps = 0
            self.are_over = self._wait()


def llama(width: int, words: int) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    heads = 4 if 4 % world.size == 0 else world.size
    width -= width % (2 * heads)
    sizes = dict(vocab_size=words - words % heads, hidden_size=width, intermediate_size=4 * width)
    return LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=4, num_attention_heads=heads))


def sums_of(model: nn.Module) -> list[float]:
    return [each.detach().double().abs().sum().item() for each in model.parameters()]


def run_lightning(syncs: bool) -> list[float]:
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            pairs = [(nn.Linear(512, 512), nn.Tanh()) for _ in range(8)]
            self.layers = nn.Sequential(*(each for pair in pairs for each in pair))

        def training_step(self, x: torch.Tensor) -> torch.Tensor:
            return nn.functional.mse_loss(self.layers(x), x)

        def on_train_batch_end(self, *_: object) -> None:
            turns.end_step()
            self.trainer.should_stop = turns.are_over

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), lr=1e-4, fused=True)

    torch.manual_seed(0)
    module, data = Module(), DataLoader(torch.randn(1 << 14, 512), batch_size=32)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=world.size if syncs else 1,
        strategy=DDPStrategy(gradient_as_bucket_view=True) if syncs else "auto",
        max_epochs=-1,
        barebones=True,
    )
    turns = Turns()
    trainer.fit(module, data)
    return sums_of(module)


def run_trainer(_syncs: bool) -> list[float]:
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Pause(TrainerCallback):
        def on_step_end(self, _arguments: Any, _state: Any, control: Any, **_: object) -> None:
            turns.end_step()
            control.should_training_stop = turns.are_over

    model = llama(width=256, words=1024)
    texts = torch.randint(model.config.vocab_size, (1 << 12, 32))
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            use_cpu=True,
            per_device_train_batch_size=2,
            max_steps=10**6,
            ddp_find_unused_parameters=False,
            ddp_broadcast_buffers=False,
            average_tokens_across_devices=False,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = [{"input_ids": each, "labels": each} for each in texts]
        trainer = Trainer(model, arguments, train_dataset=data, callbacks=[Pause()])
        turns = Turns()
        trainer.train()
    return sums_of(model)


def run_generation(_syncs: bool) -> list[float]:
    from transformers.distributed import DistributedConfig

    whole = llama(width=128, words=512)
    with tempfile.TemporaryDirectory() as folder:
        whole.save_pretrained(folder)
        parallel = DistributedConfig(tp_size=world.size)
        model = type(whole).from_pretrained(folder, distributed_config=parallel)
    lengths = dict(min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS)
    turns, tokens = Turns(), []
    while not turns.are_over:
        tokens = model.generate(torch.tensor([[1]]), do_sample=False, **lengths)[0].tolist()
        turns.end_step()
    return tokens


def main(contender: str, *runs: str) -> None:
    syncs = contender != "no sync"
    if not syncs:  # Each rank then looks like a program of its own.
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"):
            os.environ.pop(name, None)
    for name in runs:
        results = world.all_gather_object(globals()[f"run_{name}"](syncs))
        backend = dist.group.WORLD.name() if dist.is_initialized() else "no sync"
        if backend != contender:
            sys.exit(f"{name} ran on {backend} in place of {contender}.")
        answer(results)
    if syncs:
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
