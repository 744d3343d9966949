"""Times frameworks that SHOAL_REPLACE_GLOO alone moves to shoal.

The variable holds for a whole job, so each contender is a job of its own. All stay alive and take
short turns, so that a change in the machine's speed falls on all alike.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

from bench.common import SHOAL, Row, Target, format_seconds, print_table, take_turns

NEW_TOKENS = 8
WARM_TURNS = 2


class Contender(contextlib.AbstractContextManager["Contender"]):
    """A job of `framework_rank`."""

    def __init__(self, name: str, runs: Sequence[str], ranks: int) -> None:
        variables = dict(
            SHOAL_REPLACE_GLOO=str(int(name == "shoal")),
            GLOO_SOCKET_IFNAME="lo",
            CUDA_VISIBLE_DEVICES="",
            HF_HUB_OFFLINE="1",
        )
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [SHOAL, "run", "-n", str(ranks), "-m", "bench.torch.framework_rank", name, *runs],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
        )

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self._process.terminate()
        self._process.communicate()
        self._errors.close()

    def answer(self) -> Any:
        for line in self._process.stdout or ():
            if line.startswith("answer "):
                return json.loads(line.removeprefix("answer "))
        self._errors.seek(0)
        sys.exit(f"{self._process.args!r} failed:\n{self._errors.read()}")

    def ask(self, word: str) -> Any:
        print(word, file=self._process.stdin, flush=True)
        return self.answer()


def time_run(jobs: dict[str, Contender], seconds: float) -> dict[str, float]:
    """The median time of a step in the jobs' next run. All take the same number of steps."""
    for job in jobs.values():
        job.answer()

    def turn(name: str) -> float:
        return float(jobs[name].ask("go"))

    take_turns(jobs, turn, WARM_TURNS)
    times: dict[str, list[float]] = {name: [] for name in jobs}
    end = time.monotonic() + seconds * len(jobs)
    while len(times["shoal"]) < 3 or time.monotonic() < end:
        for name, found in take_turns(jobs, turn, len(jobs)).items():
            times[name] += found

    results = {name: job.ask("stop") for name, job in jobs.items()}
    for values in results["shoal"] + results["gloo"]:
        pairs = zip(values, results["gloo"][0], strict=True)
        if not all(math.isclose(*pair, rel_tol=1e-5) for pair in pairs):
            sys.exit(f"The ranks on shoal and on Gloo do not all agree: {results}")
    return {name: statistics.median(each) for name, each in times.items()}


def time_runs(
    names: Sequence[str], runs: Sequence[str], options: argparse.Namespace
) -> list[dict[str, float]]:
    with contextlib.ExitStack() as stack:
        jobs = {name: stack.enter_context(Contender(name, runs, options.ranks)) for name in names}
        return [time_run(jobs, options.seconds) for _ in runs]


def training_rows(options: argparse.Namespace) -> Iterator[Row]:
    found = time_runs(["no sync", "gloo", "shoal"], ["lightning", "trainer"], options)
    for label, times in zip(["Lightning, an MLP", "Trainer, a Llama"], found, strict=True):
        gloo, cost = (times[name] - times["no sync"] for name in ("gloo", "shoal"))
        cut = f"{gloo / cost:.1f}x" if cost > 0 else "no cost left"
        target = Target(label, "the cost of sync is cut by 2x", gloo >= 2 * cost)
        yield [label, *map(format_seconds, times.values()), cut, target]


def frameworks(options: argparse.Namespace) -> None:
    header = ["A framework's step", "No sync", "Gloo", "`SHOAL_REPLACE_GLOO=1`", "Sync is cut by"]
    print_table(header, training_rows(options))


def generation(options: argparse.Namespace) -> None:
    (times,) = time_runs(["gloo", "shoal"], ["generation"], options)
    ratio = times["gloo"] / times["shoal"]
    shown = (format_seconds(each / NEW_TOKENS) for each in times.values())
    target = Target("a token", "1.5x Gloo", ratio >= 1.5)
    print_table(
        ["Tensor-parallel generation", "Gloo", "`SHOAL_REPLACE_GLOO=1`", "Ratio"],
        [["A token of a Llama with 4 layers of 128", *shown, f"{ratio:.1f}x", target]],
    )
