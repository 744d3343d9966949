"""Times torch.distributed on shoal beside Gloo: all_reduce, and the training steps of stock DDP."""

import argparse
import json
from pathlib import Path

from bench.common import (
    SHOAL,
    format_bytes,
    format_seconds,
    output_of,
    print_machine,
    print_table,
    verdict,
)


def all_reduce_row(size: int, times: dict[str, float]) -> list[str]:
    target = 30 if size <= 64 << 10 else 15 if size <= 1 << 20 else 5
    ratio = times["gloo"] / times["shoal"]
    shown = (format_seconds(times[name]) for name in ("shoal", "gloo"))
    return [format_bytes(size), *shown, f"{ratio:.1f}x", verdict(f"{target}x", ratio >= target)]


def training_row(model: str, times: dict[str, float]) -> list[str]:
    alone = times["no sync"]
    gloo, shoal = times["gloo"] - alone, times["shoal"] - alone
    shown = (
        f"{format_seconds(times[name])} ({alone / times[name]:.0%})" for name in ("gloo", "shoal")
    )
    ratio = f"{gloo / shoal:.1f}x" if shoal > 0 else "no cost left"
    return [model, format_seconds(alone), *shown, ratio, verdict("2x", gloo >= 2 * shoal)]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench torch", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="one per core (default: 2)")
    parser.add_argument("--seconds", type=float, default=5, help="per row (default: 5)")
    options = parser.parse_args()
    print_machine()
    command = [
        SHOAL,
        "run",
        "-n",
        options.ranks,
        Path(__file__).with_name("contest.py"),
        options.seconds,
    ]
    all_reduce, training = json.loads(output_of(command, GLOO_SOCKET_IFNAME="lo"))
    print_table(
        ["`dist.all_reduce`", "shoal", "Gloo", "Ratio", "Target"],
        (all_reduce_row(int(size), times) for size, times in all_reduce.items()),
    )
    print_table(
        ["Step", "No sync", "DDP on Gloo", "DDP on shoal", "Sync cost cut by", "Target"],
        (training_row(*each) for each in training.items()),
    )


if __name__ == "__main__":
    main()
