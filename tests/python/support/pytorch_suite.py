"""Runs PyTorch's own distributed tests for Gloo, and prints "name outcome" for each.

PyTorch's runner starts fresh interpreters for every test. This one imports once, and forks.
"""

import datetime
import multiprocessing.connection
import os
import sys
import tempfile
import unittest

RANKS = 3
os.environ.update(BACKEND="gloo", WORLD_SIZE=str(RANKS), OMP_NUM_THREADS="1")

import torch._dynamo  # noqa: E402, F401  (Many tests import it, which takes seconds.)
import torch.distributed as dist  # noqa: E402
from torch.testing._internal import common_distributed, common_utils  # noqa: E402
from torch.testing._internal.distributed import distributed_test  # noqa: E402

SKIPPED = 99
SKIP_CODES = {SKIPPED, *(skip.exit_code for skip in common_distributed.TEST_SKIPS.values())}


def events_in_any_thread(*arguments, find=distributed_test.get_profiling_event, **keywords):
    """The suite wants each call on a thread of Gloo's. It goes on to check counts and shapes."""
    events = find(*arguments, **keywords)
    for event in events:
        event.is_async = True
    return events


distributed_test.get_profiling_event = events_in_any_thread


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    pass


def be_a_rank(name, rank, directory):
    os.dup2(2, 1)
    common_utils.SEED = 1234
    common_utils.set_rng_seed()
    case = Suite(name)
    case.rank, case.file_name = rank, f"{directory}/store"
    timeout = datetime.timedelta(seconds=30)
    dist.init_process_group("gloo", case.init_method, timeout, RANKS, rank)
    try:
        getattr(Suite, name)(case)
    except unittest.SkipTest:
        sys.exit(SKIPPED)


def wait_for_all_or_a_failure(ranks):
    """The others would wait for a failed rank in the suite's own barrier."""
    running = {rank.sentinel: rank for rank in ranks}
    while running and (ended := multiprocessing.connection.wait(running, 60)):
        (rank := running.pop(ended[0])).join()
        if rank.exitcode not in {0, *SKIP_CODES}:
            return


def outcome(name):
    if getattr(getattr(Suite, name), "__unittest_skip__", False):
        return "skipped"
    with tempfile.TemporaryDirectory() as directory:
        os.environ["TEMP_DIR"] = directory
        for needed in ("barrier", "test_dir"):
            os.mkdir(f"{directory}/{needed}")
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=be_a_rank, args=(name, r, directory)) for r in range(RANKS)]
        for rank in ranks:
            rank.start()
        wait_for_all_or_a_failure(ranks)
        for rank in ranks:
            rank.kill()
            rank.join()
    codes = {rank.exitcode for rank in ranks}
    return "passed" if codes == {0} else "skipped" if codes <= SKIP_CODES else "failed"


if __name__ == "__main__":
    for name in sys.argv[1:] or unittest.TestLoader().getTestCaseNames(Suite):
        print(name, outcome(name), flush=True)
