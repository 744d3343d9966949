"""Imports PyTorch once, and forks the ranks of one job after another for `on_ranks`.

Importing it takes several seconds in each rank, which is more than most tests do. Each line of
input describes a job, and is answered with the exit statuses of its ranks.
"""

import gc
import json
import os
import signal
import sys
import time

import numpy as np
import pytest  # noqa: F401
import torch
import torch._dynamo  # Every optimizer imports it.

from jobs import be_a_rank

GRACE = 5  # Seconds in which the other ranks may report a failure.


def become(environment, folder, log):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    with open(os.devnull) as nothing, open(log, "a") as output:
        os.dup2(nothing.fileno(), 0)
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    # Ranks that drew the same weights would agree without shoal's help.
    torch.seed()
    np.random.seed()  # noqa: NPY002


def statuses_of(pids):
    statuses, deadline = {}, float("inf")
    while len(statuses) < len(pids):
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid:
            statuses[pid] = os.waitstatus_to_exitcode(status)
            if status:
                deadline = min(deadline, time.monotonic() + GRACE)
            continue
        if time.monotonic() > deadline:
            for each in set(pids) - statuses.keys():
                os.kill(each, signal.SIGKILL)
        time.sleep(0.01)
    return [statuses[pid] for pid in pids]


def serve():
    gc.freeze()  # Collections in a rank would otherwise copy the whole heap.
    for line in sys.stdin:
        job, pids = json.loads(line), []
        for environment in job["environments"]:
            if (pid := os.fork()) == 0:
                become(environment, job["folder"], job["log"])
                be_a_rank([job["target"]])
                return  # The rank ends as any program does, with its exit handlers.
            pids.append(pid)
        print(json.dumps(statuses_of(pids)), flush=True)


if __name__ == "__main__":
    serve()
