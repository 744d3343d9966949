"""Times torch.distributed on shoal beside Gloo: all_reduce, training steps and bucket sizes."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from bench.common import (
    SHOAL,
    Row,
    Target,
    format_bytes,
    format_seconds,
    output_of,
    print_details,
    print_machine,
    print_table,
)

# Each way to sync: its label, and the target for how many times less it costs than DDP on Gloo.
SYNCS = {
    "gloo": ("DDP on Gloo", None),
    "shoal": ("DDP on shoal", 2),
    "DataParallel": ("`DataParallel`", 4),
    "overlap": ("With `overlap`", None),
}


def all_reduce_row(size: int, times: dict[str, float]) -> Row:
    target = 30 if size <= 64 << 10 else 15 if size <= 1 << 20 else 5
    label, ratio = format_bytes(size), times["gloo"] / times["shoal"]
    shown = (format_seconds(times[name]) for name in ("shoal", "gloo"))
    return [label, *shown, f"{ratio:.1f}x", Target(label, f"{target}x Gloo", ratio >= target)]


def training_row(model: str, times: dict[str, float]) -> Row:
    alone = times["no sync"]
    row: list[str | Target] = [model, format_seconds(alone)]
    for name, (label, target) in SYNCS.items():
        gloo, cost = times["gloo"] - alone, times[name] - alone
        cut = "" if name == "gloo" else f", {gloo / cost:.1f}x" if cost > 0 else ", no cost left"
        row.append(f"{format_seconds(times[name])} ({alone / times[name]:.0%}{cut})")
        if target:
            goal = f"the cost of sync is cut by {target}x"
            row.append(Target(f"{model}, {label}", goal, gloo >= target * cost))
    return row


def sweep_rows(times: dict[str, float], chosen: dict[str, Any]) -> Iterator[Row]:
    auto = times.pop("auto")
    best = min(times.values())
    for size, seconds in times.items():
        label = "a call per tensor" if size == "1" else format_bytes(int(size))
        yield [label, format_seconds(seconds), f"{seconds / best:.2f}x"]
    when = "in the background" if chosen["background"] else "after backward"
    label = f'"auto": {format_bytes(chosen["bucket_bytes"])}, {when}'
    target = Target('"auto"', "at most 1.05x the best fixed bucket", auto <= 1.05 * best)
    yield [label, format_seconds(auto), f"{auto / best:.2f}x", target]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench torch", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="one per core (default: 2)")
    parser.add_argument("--seconds", type=float, default=5, help="per contender (default: 5)")
    options = parser.parse_args()
    print_machine()
    command = [SHOAL, "run", "-n", options.ranks, "-m", "bench.torch.contest", options.seconds]
    all_reduce, training, sweep = json.loads(output_of(command, GLOO_SOCKET_IFNAME="lo"))
    print_table(
        ["`dist.all_reduce`", "shoal", "Gloo", "Ratio"],
        (all_reduce_row(int(size), times) for size, times in all_reduce.items()),
    )
    print_table(
        ["Step", "No sync", *(label for label, _ in SYNCS.values())],
        (training_row(*each) for each in training.items()),
    )
    print_details(
        ["Buckets of 400 small tensors", "Step", "Over the best fixed"], sweep_rows(*sweep)
    )


if __name__ == "__main__":
    main()
