"""Times torch.distributed on shoal beside Gloo: all_reduce, training steps and bucket sizes."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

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


def training_rows(model: str, times: dict[str, float]) -> Iterator[list[str]]:
    alone = times["no sync"]
    yield [model, "no sync", format_seconds(alone), "", "", ""]
    for name, label, target in [
        ("gloo", "DDP on Gloo", None),
        ("shoal", "DDP on shoal", 2),
        ("DataParallel", "`DataParallel`", 4),
        ("overlap", "with `overlap`", None),
    ]:
        gloo, cost = times["gloo"] - alone, times[name] - alone
        cut = "" if name == "gloo" else f"{gloo / cost:.1f}x" if cost > 0 else "no cost left"
        met = verdict(f"{target}x", gloo >= target * cost) if target else ""
        yield ["", label, format_seconds(times[name]), f"{alone / times[name]:.0%}", cut, met]


def sweep_rows(times: dict[str, float], chosen: dict[str, Any]) -> Iterator[list[str]]:
    auto = times.pop("auto")
    best = min(times.values())
    for size, seconds in times.items():
        label = "a call per tensor" if size == "1" else format_bytes(int(size))
        yield [label, format_seconds(seconds), f"{seconds / best:.2f}x", ""]
    when = "in the background" if chosen["background"] else "after backward"
    label = f'"auto": {format_bytes(chosen["bucket_bytes"])}, {when}'
    yield [
        label,
        format_seconds(auto),
        f"{auto / best:.2f}x",
        verdict("1.05x", auto <= 1.05 * best),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bench torch", description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="one per core (default: 2)")
    parser.add_argument("--seconds", type=float, default=5, help="per contender (default: 5)")
    options = parser.parse_args()
    print_machine()
    command = [SHOAL, "run", "-n", options.ranks, "-m", "bench.torch.contest", options.seconds]
    all_reduce, training, sweep = json.loads(output_of(command, GLOO_SOCKET_IFNAME="lo"))
    print_table(
        ["`dist.all_reduce`", "shoal", "Gloo", "Ratio", "Target"],
        (all_reduce_row(int(size), times) for size, times in all_reduce.items()),
    )
    print_table(
        ["Model", "Sync", "Step", "Scaling efficiency", "Sync cost cut by", "Target"],
        (row for each in training.items() for row in training_rows(*each)),
    )
    print_table(
        ["Buckets of 400 small tensors", "Step", "Over the best fixed", "Target"],
        sweep_rows(*sweep),
    )


if __name__ == "__main__":
    main()
