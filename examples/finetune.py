"""Fine-tunes a Hugging Face language model, with one copy of its weights on each machine.

    shoal run -n 2 examples/finetune.py
    shoal run -n 2 examples/finetune.py --ddp    # the same losses, with PyTorch's DDP on Gloo

It needs `pip install torch transformers`. Without --text, it learns the help texts of Python.
"""

import argparse
import statistics
import time
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
import transformers

import shoal.torch


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Fine-tunes a Hugging Face language model.")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name, or a folder")
    parser.add_argument("--text", type=Path, help="a file in UTF-8")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rows", type=int, default=1, help="in each rank's batch")
    parser.add_argument("--tokens", type=int, default=64, help="in each row")
    parser.add_argument("--save", type=Path, help="a folder for the result")
    parser.add_argument("--ddp", action="store_true", help="train without shoal, to compare")
    options = parser.parse_args()
    if options.steps < 1 or options.rows < 1 or options.tokens < 2:
        parser.error("it takes at least 1 step and 1 row, of 2 tokens")
    return options


def mebibytes_of_all_ranks() -> float:
    """By PSS, in which a page that several ranks share counts once."""
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    own = torch.tensor(next(int(line.split()[1]) for line in lines if line.startswith("Pss:")))
    dist.all_reduce(own)
    return own.item() / 1024


def main() -> None:
    options = parse_options()
    dist.init_process_group("gloo" if options.ddp else "shoal")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    text = (
        options.text.read_text("utf-8-sig")
        if options.text
        else "\n".join(topics.values())[:200_000]
    )
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids)
    if len(tokens) < options.tokens:
        raise SystemExit(f"The text has {len(tokens)} tokens, but a row takes {options.tokens}.")
    rows = tokens.unfold(0, options.tokens, options.tokens)

    network = transformers.AutoModelForCausalLM.from_pretrained(options.model).train()
    optimizer = torch.optim.AdamW(network.parameters(), lr=5e-5)
    if options.ddp:
        model = torch.nn.parallel.DistributedDataParallel(network, gradient_as_bucket_view=True)
    else:
        model = shoal.torch.DataParallel(network)
        optimizer = model.shard(optimizer)
    scheduler = transformers.get_linear_schedule_with_warmup(optimizer, 2, options.steps)

    seconds = []
    for step in range(options.steps):
        start = time.perf_counter()
        batch = rows[torch.randint(len(rows), (options.rows,))]
        optimizer.zero_grad()
        loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        seconds.append(time.perf_counter() - start)
        dist.all_reduce(total := loss.detach())
        if rank == 0:
            print(f"step {step + 1}: loss {total / ranks:.4f}")

    memory = mebibytes_of_all_ranks()
    if rank == 0:
        print(f"{statistics.median(seconds):.2f} s a step, {memory:.0f} MiB on {ranks} ranks")
        if options.save:
            network.save_pretrained(options.save)
            tokenizer.save_pretrained(options.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
