"""shoal.ProcessPoolExecutor beside the standard one."""

import asyncio
import concurrent.futures as futures
import functools
import itertools
import multiprocessing
import sys
from concurrent.futures.process import BrokenProcessPool

import pytest

import pools
import shoal
from jobs import wait_for
from pools import invert, pid_of, square, subtract, wait_for_file

pytestmark = pytest.mark.usefixtures("leaves_nothing")


@pytest.fixture(
    params=[*itertools.product([futures, shoal], pools.START_METHODS)],
    ids=lambda each: f"{each[0].__name__}-{each[1]}",
)
def make(request):
    module, method = request.param
    return functools.partial(
        module.ProcessPoolExecutor, mp_context=multiprocessing.get_context(method)
    )


def test_futures_work_with_wait_as_completed_and_asyncio(make, tmp_path):
    async def gather(executor):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*(loop.run_in_executor(executor, square, x) for x in range(9)))

    gate = tmp_path / "gate"
    with make(2) as executor:
        slow, failed = executor.submit(wait_for_file, gate), executor.submit(invert, x=0)
        assert futures.wait([slow, failed], return_when=futures.FIRST_EXCEPTION).done == {failed}
        assert "return 1 / x" in str(failed.exception().__cause__)
        assert isinstance(executor.submit(sys.exit, 3).exception(), SystemExit)
        assert isinstance(executor.submit(pools.make_lock).exception(), TypeError)
        assert asyncio.run(gather(executor)) == [x * x for x in range(9)]
        assert list(executor.map(subtract, [5, 6, 7], [1, 3], chunksize=2)) == [4, 3]
        with pytest.raises(ZeroDivisionError):
            list(executor.map(invert, [1, 0]))
        with pytest.raises(futures.TimeoutError):
            list(executor.map(wait_for_file, [None, gate], timeout=0.05))
        gate.touch()
        assert set(futures.as_completed([slow, failed])) == {slow, failed}
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(square, 1)


def test_calls_that_have_not_started_can_be_cancelled(make, tmp_path):
    gate = tmp_path / "gate"
    executor = make(1)
    running = executor.submit(wait_for_file, gate)
    waiting = [executor.submit((tmp_path / f"ran {x}").touch) for x in range(10)]
    wait_for((tmp_path / "gate.waiting").exists)
    assert (running.running(), running.cancel()) == (True, False)
    assert (waiting[8].running(), waiting[8].cancel(), waiting[8].cancelled()) == (
        False,
        True,
        True,
    )
    executor.shutdown(wait=False, cancel_futures=True)
    wait_for(waiting[9].cancelled)
    gate.touch()
    assert running.result() == gate
    wait_for(lambda: all(each.done() for each in waiting))
    assert [(tmp_path / f"ran {x}").exists() for x in range(10)] == [
        not each.cancelled() for each in waiting
    ]


def test_a_crash_or_a_failed_initializer_is_a_broken_pool(make):
    with make(1) as executor, pytest.raises(BrokenProcessPool):
        executor.submit(pools.die).result()
    with make(1, initializer=invert, initargs=(0,)) as executor, pytest.raises(BrokenProcessPool):
        executor.submit(square, 1).result()


def test_after_a_crash_the_other_calls_go_on():
    with shoal.ProcessPoolExecutor(2) as executor:
        calls = [executor.submit(lambda x=x: pools.die() if x == 7 else x) for x in range(20_000)]
        assert isinstance(calls.pop(7).exception(), shoal.WorkerError)
        assert [each.result() for each in calls] == [x for x in range(20_000) if x != 7]


def test_terminate_workers_fails_the_running_call_and_cancels_the_rest():
    with shoal.ProcessPoolExecutor(1) as executor:
        running, waiting = executor.submit(wait_for, bool), executor.submit(square, 2)
        wait_for(running.running)
        executor.terminate_workers()
        with pytest.raises(shoal.Error, match="terminated"):
            running.result()
        assert waiting.cancelled()


def test_a_map_with_a_buffer_reads_that_far_ahead():
    read = itertools.count()
    with shoal.ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        pids = executor.map(pid_of, read, buffersize=2)
        assert len(set(itertools.islice(pids, 3))) == 3
        pids.close()
    assert next(read) <= 5


def test_workers_start_at_the_first_call():
    before = pools.descendants()
    with shoal.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        assert pools.descendants() == before
        pools.remember("later")
        assert executor.submit(pools.recall).result() == ("later",)
    with shoal.ProcessPoolExecutor(1) as unused, pytest.raises(ValueError, match="threads"):
        shoal.ProcessPoolExecutor(threads=0)
    with pytest.raises(RuntimeError, match="after shutdown"):
        unused.map(square, [1])


def test_calls_that_have_a_worker_to_themselves_survive_cancel_futures():
    executor = shoal.ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    calls = [executor.submit(square, x) for x in range(20)]
    executor.shutdown(cancel_futures=True)
    assert [each.result() for each in calls[:2]] == [0, 1]


@pytest.mark.own_node
def test_a_map_that_is_left_or_fails_starts_no_more_items():
    ran, gate = pools.tally((2, 100), bool), pools.tally(2, bool)

    def work(row, x):
        ran[row, x] = True
        return wait_for(lambda: gate[row]) if x else 1 / (1 - row)

    with shoal.ProcessPoolExecutor(1) as executor:
        assert next(executor.map(work, [0] * 100, range(100))) == 1
        gate[0] = True
        failing = executor.map(work, [1] * 100, range(100))
        with pytest.raises(ZeroDivisionError):
            next(failing)
        gate[1] = True
        assert list(failing) == []
    assert ran.sum() <= 4


@pytest.mark.own_node
def test_a_program_may_end_the_workers_through_their_processes(make):
    with make(1) as executor:
        worker = executor.submit(pid_of).result()
        stuck = executor.submit(pools.stall)
        wait_for(stuck.running)
        assert list(executor._processes) == [worker]
        executor._processes[worker].terminate()
        assert isinstance(stuck.exception(), BrokenProcessPool)
