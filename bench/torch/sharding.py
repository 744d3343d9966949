"""`shard` and `share` beside DDP, ZeroRedundancyOptimizer and FSDP2: time and memory."""

import argparse
import json
from typing import Any

from bench.common import SHOAL, Row, Target, format_seconds, output_of, print_table

PEERS = ["DDP", "ZeRO", "FSDP2", "DataParallel"]
HEADS = ["DDP on Gloo", "With ZeRO", "FSDP2", "`DataParallel`", "With `shard`"]
MEMORY_RANKS = 4


def ranks_say(ranks: int, options: argparse.Namespace, *words: str) -> Any:
    command = [
        SHOAL,
        "run",
        "-n",
        ranks,
        "-m",
        "bench.torch.sharding_rank",
        options.seconds,
        *words,
    ]
    return json.loads(output_of(command, GLOO_SOCKET_IFNAME="lo", SHOAL_REPLACE_GLOO="0"))


def time_row(label: str, times: dict[str, float]) -> Row:
    alone, share = times["no sync"], times["optimizer"] / times["no sync"]
    row: list[str | Target] = [label, f"{format_seconds(alone)} ({share:.0%})"]
    row += [f"{times[name] / alone:.2f}" for name in (*PEERS, "shard")]
    if "fused" in label or share >= 1 / 3:
        goal = 1.0 if "fused" in label else 0.9
        row.append(Target(label, f"{goal} of a step alone", times["shard"] <= goal * alone))
    return row


def sharding(options: argparse.Namespace) -> None:
    found = ranks_say(options.ranks, options, "time")
    print_table(
        ["AdamW step", "Alone (optimizer)", *HEADS], (time_row(*each) for each in found.items())
    )


def memory_row(model: str, options: argparse.Namespace) -> Row:
    copies = {name: ranks_say(MEMORY_RANKS, options, model, name) for name in (*PEERS, "shard")}
    target = Target(model, "half of DDP's memory", copies["shard"] <= copies["DDP"] / 2)
    return [f"{model}, training", *(f"{each:.1f}" for each in copies.values()), target]


def memory(options: argparse.Namespace) -> None:
    head = f"Copies of the weights, {MEMORY_RANKS} ranks"
    print_table([head, *HEADS], (memory_row(model, options) for model in ("MLP", "Transformer")))
    own, shared = (ranks_say(MEMORY_RANKS, options, "MLP", name) for name in ("own", "share"))
    target = Target("`share`", "1.05 copies", shared <= 1.05)
    print_table(
        [head, "Each builds its own", "`share`"],
        [["MLP, inference", f"{own:.2f}", f"{shared:.2f}", target]],
    )
