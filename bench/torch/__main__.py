"""Times torch.distributed on shoal beside Gloo: all_reduce, training steps and frameworks."""

import argparse
import importlib.metadata
import json
import statistics
import sys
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
    print_table,
    run_parts,
)
from bench.torch.frameworks import frameworks, generation
from bench.torch.sharding import memory, sharding

# Each way to sync: its label, and the target for how many times less it costs than DDP on Gloo.
SYNCS = {
    "gloo": ("DDP on Gloo", None),
    "shoal": ("DDP on shoal", 2.5),
    "DataParallel": ("`DataParallel`", 4),
    "overlap": ("With `overlap`", None),
}
# What `import torch` does for shoal, timed by itself: the whole import varies by far more.
REGISTRATION = """
import importlib.metadata, sys, time, torch
(entry,) = importlib.metadata.entry_points(group="torch.backends", name="shoal")
start = time.perf_counter()
entry.load()()
print(time.perf_counter() - start)
assert "shoal" in torch.distributed.Backend.backend_list and "shoal" not in sys.modules
"""


def all_reduce_row(size: int, times: dict[str, float]) -> Row:
    target = 20 if size <= 64 << 10 else 15 if size <= 1 << 20 else 6 if size <= 16 << 20 else 5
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


def contest(part: str, options: argparse.Namespace) -> Any:
    command = [SHOAL, "run", "-n", options.ranks, "-m", "bench.torch.contest", options.seconds]
    return json.loads(output_of([*command, part], GLOO_SOCKET_IFNAME="lo", SHOAL_REPLACE_GLOO="0"))


def all_reduce(options: argparse.Namespace) -> None:
    found = contest("all_reduce", options)
    print_table(
        ["`dist.all_reduce`", "shoal", "Gloo", "Ratio"],
        (all_reduce_row(int(size), times) for size, times in found.items()),
    )


def training(options: argparse.Namespace) -> None:
    print_table(
        ["Step", "No sync", *(label for label, _ in SYNCS.values())],
        (training_row(*each) for each in contest("training", options).items()),
    )


def buckets(options: argparse.Namespace) -> None:
    rows = sweep_rows(*contest("buckets", options))
    print_details(["Buckets of 400 small tensors", "Step", "Over the best fixed"], rows)


def import_time(_options: argparse.Namespace) -> None:
    command = [sys.executable, "-c", REGISTRATION]
    variables = dict(TORCH_DEVICE_BACKEND_AUTOLOAD="0", SHOAL_REPLACE_GLOO="0")
    seconds = statistics.median(float(output_of(command, **variables)) for _ in range(5))
    target = Target("`import torch`", "under 10 ms more", seconds < 0.01)
    row: Row = ["shoal is installed, but unused", format_seconds(seconds), target]
    print_details(["`import torch`", "Extra time"], [row])


def main() -> None:
    parts = (all_reduce, training, sharding, memory, buckets, frameworks, generation, import_time)
    by_name = {part.__name__: part for part in parts}
    epilog = "With --torch VERSION, as in --torch 2.14.1, it runs on that release of PyTorch."
    parser = argparse.ArgumentParser("scripts/bench torch", description=__doc__, epilog=epilog)
    parser.add_argument("--only", choices=by_name, action="append")
    parser.add_argument("--ranks", type=int, default=2, help="one per core (default: 2)")
    parser.add_argument("--seconds", type=float, default=5, help="per contender (default: 5)")
    parser.set_defaults(parts=by_name)
    options = parser.parse_args()
    print(f"PyTorch {importlib.metadata.version('torch')}")
    run_parts(options)


if __name__ == "__main__":
    main()
