"""A fault fails its own item, and the pool goes on."""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import multiprocessing.pool
import os
import pickle
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest

import pools
import shoal
from jobs import is_stopped, wait_for
from pools import die, invert, pid_of, square

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


class NeedsArgumentsError(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"code {code}: {reason}")
        self.code = code


class Calls:
    """Calls a function at one stage of its journey."""

    def __init__(self, function, when):
        self.function, self.when = function, when

    def __reduce__(self):
        if self.when == "pickled":
            self.function()
        return self.function, ()


def throw(error):
    raise error


CRASHES = {"SIGSEGV": segfault, "SIGKILL": die, "status 0": lambda: os._exit(0)}
# Each makes the item, which is called.
STAGES = {
    "argument": lambda crash: Calls(crash, "unpickled"),
    "call": lambda crash: crash,
    "result": lambda crash: lambda: Calls(crash, "pickled"),
}


@pytest.mark.parametrize("chunksize", [None, 40])
@pytest.mark.parametrize("method", pools.START_METHODS)
def test_a_crash_fails_only_its_own_item(method, chunksize):
    with shoal.Pool(2, context=multiprocessing.get_context(method)) as pool:
        items, expected = [int] * 200, {}
        for how, crash in CRASHES.items():
            for stage in STAGES.values():
                expected[index := 13 * len(expected)] = how
                items[index] = stage(crash)
        results = pool.map(lambda call: call(), items, chunksize, return_exceptions=True)
        for index, result in enumerate(results):
            if index in expected:
                assert (type(result), result.index) == (shoal.WorkerError, index)
                assert f"item {index} " in str(result)
                assert expected[index] in str(result)
            else:
                assert result == 0
        with pytest.raises(shoal.WorkerError) as caught:
            pool.map(lambda x: x == 3 and die(), range(5), chunksize)
        assert pickle.loads(pickle.dumps(caught.value)).index == 3


@pytest.mark.parametrize("retries", [0, 1])
def test_a_crash_among_tiny_items_fails_only_its_own(retries):
    count, crashing = 300_000, {100_001, 100_002, 200_000, 299_990}
    starts = pools.tally(count, "u1")

    def work(x, counts=[]):  # noqa: B006
        counts or counts.append(memoryview(starts))
        counts[0][x] += 1
        if x in crashing:
            time.sleep(0.03 if x > 200_000 else 0)  # Others take over its neighbours meanwhile.
            die()
        return x

    with shoal.Pool(2, retries=retries) as pool:
        results = pool.map(work, range(count), return_exceptions=True)
    assert {x for x, result in enumerate(results) if result != x} == crashing
    assert (starts == [1 + retries * (x in crashing) for x in range(count)]).all()


def test_awkward_errors_keep_their_message_and_traceback():
    def with_lock():
        error = KeyError("held")
        error.lock = threading.Lock()
        raise error

    class LocalError(Exception):
        def __init__(self, number):
            super().__init__(f"number {number}")

    with shoal.Pool(1) as pool:
        for kind, message, task in [
            (
                NeedsArgumentsError,
                "^code 4: why$",
                lambda: throw(NeedsArgumentsError(4, reason="why")),
            ),
            (LocalError, "^number 5$", lambda: throw(LocalError(5))),
            (KeyError, "held", with_lock),
            (shoal.WorkerError, "SystemExit: 3", lambda: sys.exit(3)),
            (shoal.WorkerError, "KeyboardInterrupt", lambda: throw(KeyboardInterrupt())),
        ]:
            with pytest.raises(kind, match=message) as caught:
                pool.apply(task)
            assert __file__ in str(caught.value.__cause__)
        broken = Calls(lambda: invert(0), "unpickled")
        for function, item in [
            (broken, 1),
            (square, broken),
            (lambda _: Calls(lambda: invert(0), ""), 1),
        ]:
            with pytest.raises(ZeroDivisionError):
                pool.map(function, [item])
        with pytest.raises(shoal.WorkerError, match="StopIteration"):
            list(pool.imap(next, [iter(())]))
        assert pool.apply(os.fork) > 0
        assert pool.map(square, range(3)) == [0, 1, 4]


def test_an_idle_worker_is_replaced_unnoticed():
    with shoal.Pool(1, pools.remember, (1,)) as pool:
        for _ in range(20):
            worker = pool.apply(pid_of)
            os.kill(worker, signal.SIGKILL)
            wait_for(lambda pid=worker: not os.path.exists(f"/proc/{pid}"))
            assert pool.apply(pools.recall) == (1,)


@pytest.mark.parametrize("method", pools.START_METHODS)
@pytest.mark.parametrize(
    ("initializer", "kind", "message"),
    [
        (lambda: invert(0), ZeroDivisionError, "division"),
        (segfault, shoal.Error, "SIGSEGV as it started"),
        (sys.exit, shoal.Error, "could not start: SystemExit"),
    ],
    ids=["error", "crash", "exit"],
)
def test_a_failed_initializer_reaches_the_caller(method, initializer, kind, message):
    with shoal.Pool(2, initializer, context=multiprocessing.get_context(method)) as pool:
        for _ in range(2):
            with pytest.raises(kind, match=message):
                pool.map(square, range(3))
            wait_for(lambda: "shoal-pool" not in [each.name for each in threading.enumerate()])


@pytest.mark.parametrize("chunksize", [None, 4])
def test_retries_count_for_each_item(chunksize):
    starts = pools.tally(5, int)

    def crash_so_often(times):
        starts[times] += 1
        return die() if starts[times] <= times else invert(times)

    with shoal.Pool(2, retries=2) as pool:
        results = pool.map(crash_so_often, range(5), chunksize, return_exceptions=True)
    assert list(map(type, results)) == [ZeroDivisionError, float, float, *[shoal.WorkerError] * 2]
    assert starts.tolist() == [1, 2, 3, 3, 3]


def test_a_timeout_stops_a_stuck_item_and_not_a_long_chunk():
    def work(x):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return die(signal.SIGSTOP) if x == 0 else time.sleep(3600 if x == 1 else 0.02)

    with shoal.Pool(2, task_timeout=1) as pool:
        results = pool.map(work, range(140), 70, return_exceptions=True)
    assert results[2:] == [None] * 138
    for index in (0, 1):
        assert isinstance(results[index], shoal.TimeoutError)
        assert results[index].index == index


def test_terminate_ends_a_worker_that_ignores_it_and_its_children(tmp_path):
    def resist():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.system(f"touch {tmp_path}/started; sleep 3600")

    before = pools.descendants()
    with shoal.Pool(1) as pool:
        pool.apply_async(resist)
        wait_for((tmp_path / "started").exists)
        started = pools.descendants() - before
    assert not [pid for pid in started if os.path.exists(f"/proc/{pid}")]


def test_a_killed_guardian_is_an_error():
    with shoal.Pool(2) as pool, pytest.raises(shoal.Error, match="starts the pool's workers"):
        pool.apply(lambda: os.kill(os.getppid(), signal.SIGKILL) or pools.stall())


@pytest.mark.parametrize(("count", "chunksize"), [(60_000, None), (60_000, 500), (300, None)])
def test_random_kills_lose_no_other_item(count, chunksize):
    starts, pids = pools.tally(count, "u1"), pools.tally(8, int)
    is_large = count < 1000

    def work(x):
        starts[x] += 1
        pids[x % 8] = os.getpid()
        return np.full(50_000, x) if is_large else x

    kills, stop = [], threading.Event()

    def kill_some():
        while not stop.wait(random.random() / 100):
            if (pid := int(random.choice(pids))) and pid not in kills:
                kills.append(pid)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    lost = 0
    killer = threading.Thread(target=kill_some)
    with shoal.Pool(4) as pool:
        killer.start()
        try:
            while lost < 40:
                starts[:] = 0
                for x, result in enumerate(
                    pool.map(work, range(count), chunksize, return_exceptions=True)
                ):
                    if isinstance(result, shoal.WorkerError):
                        lost += 1
                        assert (result.index, starts[x] <= 1) == (x, True)
                    else:
                        assert (result == x).all() if is_large else result == x
                        assert starts[x] == 1
        finally:
            stop.set()
            killer.join()
    assert lost <= len(kills)


def test_a_stopped_worker_holds_up_neither_a_call_with_a_timeout_nor_a_join():
    with shoal.Pool(1, task_timeout=2, retries=1) as pool:
        os.kill(stopped := pool.apply(pid_of), signal.SIGSTOP)
        assert pool.apply(pid_of) != stopped
    with shoal.Pool(1) as pool:
        os.kill(pool.apply(pid_of), signal.SIGSTOP)
        pool.close()
        pool.join()


def test_a_worker_that_is_stopped_as_it_looks_out_for_calls_does_not_leave_the_others_asleep():
    with shoal.Pool(160) as pool:  # So many wake by themselves only every ten seconds.
        stopped = []
        for _ in range(20):  # Some of the signals come in the moment that it looks out.
            os.kill(pid := pool.apply_async(pid_of).get(5), signal.SIGSTOP)
            wait_for(lambda pid=pid: is_stopped(pid))
            stopped.append(pid)
        time.sleep(1.5)  # Those that have just worked take a shorter nap first.
        assert pool.apply_async(pid_of).get(5) not in stopped
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
