"""What multiprocessing.Pool and shoal.Pool both do, under each start method."""

import functools
import itertools
import multiprocessing
import multiprocessing.pool
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pools
import shoal
from jobs import wait_for
from pools import echo, invert, pid_of, square, subtract, wait_for_file


@pytest.fixture(scope="module", params=pools.START_METHODS)
def context(request):
    return multiprocessing.get_context(request.param)


@pytest.fixture(scope="module", params=["standard", "shoal"])
def make(request, context):
    kind = shoal.Pool if request.param == "shoal" else multiprocessing.pool.Pool
    with pools.leaving_nothing():
        yield functools.partial(kind, context=context)


@pytest.fixture(scope="module")
def pool(make):
    with make(2) as pool:
        yield pool


@pytest.mark.parametrize("chunksize", [(), (1,), (7,), (1000,)])
def test_every_map_gives_the_serial_result(pool, chunksize):
    squares = [x * x for x in range(100)]
    assert pool.map(square, range(100), *chunksize) == squares
    assert pool.map(square, (x for x in range(100)), *chunksize) == squares
    assert pool.map_async(square, range(100), *chunksize).get() == squares
    assert list(pool.imap(square, iter(range(100)), *chunksize)) == squares
    assert sorted(pool.imap_unordered(square, range(100), *chunksize)) == squares
    assert pool.starmap(subtract, [(5, 1), [3], iter([2, 2])], *chunksize) == [4, 3, 0]
    assert pool.starmap_async(subtract, [(5, 1)], *chunksize).get() == [4]
    assert pool.map(square, [], *chunksize) == list(pool.imap(square, [], *chunksize)) == []


def test_a_chunk_runs_in_one_worker(pool):
    pids = pool.map(pid_of, range(4000), 1000)
    assert all(len(set(pids[start : start + 1000])) == 1 for start in range(0, 4000, 1000))


def test_apply_passes_arguments(pool):
    assert pool.apply(subtract, (5,), {"b": 2}) == 3
    assert pool.apply(func=subtract, args=[5]) == 5
    assert pool.apply(max, range(1_500_000)) == 1_499_999
    assert pool.apply_async(dict, kwds={"func": 1}).get() == {"func": 1}


def test_values_keep_their_types_and_their_sharing(pool):
    values = [None, True, 0, -(2**63), 2**63, -0.0, float("nan"), 1j, "", "é\0\ud800", b"\xff"]
    values += [(), [1, (2.0, {"a": [None]})], {(1, 2): b""}, {1}, bytearray(3), range(3), ...]
    values += ["x" * 100_000, b"y" * 300_000, list(range(5000)), np.float32(1), np.arange(3)]
    assert list(map(repr, pool.map(echo, values, 1))) == list(map(repr, values))
    inner = []
    loop = [inner, (inner,)]
    loop.append(loop)
    back = pool.apply(echo, (loop,))
    assert back[0] is back[1][0]
    assert back[2] is back
    pair = ([],)
    (back,) = pool.map(echo, [(pair, pair)])
    assert back[0][0] is back[1][0]
    table = {}
    (back,) = pool.map(echo, [[table, table]])
    assert back[0] is back[1]


def test_an_error_keeps_its_type_and_shows_the_workers_traceback(pool):
    with pytest.raises(ZeroDivisionError) as caught:
        pool.map(invert, [1, 0, 2])
    assert "return 1 / x" in str(caught.value.__cause__)
    with pytest.raises(FileNotFoundError, match="/nowhere") as caught:
        pool.apply(open, ("/nowhere",))
    assert (caught.value.errno, caught.value.filename) == (2, "/nowhere")


def test_what_cannot_be_pickled_fails_its_own_call(pool):
    for result in (
        pool.map_async(echo, [1, threading.Lock()]),
        pool.apply_async(echo, (threading.Lock(),)),
        pool.map_async(functools.partial(subtract, threading.Lock()), [1]),
    ):
        with pytest.raises(TypeError, match="pickle"):
            result.get()
    with pytest.raises(multiprocessing.pool.MaybeEncodingError, match="lock"):
        pool.apply(pools.make_lock)


def test_imap_goes_on_after_an_error_and_ends_with_its_generator(pool):
    def items():
        yield from (1, 0, 2)
        raise KeyError("no more")

    results = pool.imap(invert, items())
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert next(results) == 0.5
    with pytest.raises(KeyError, match="no more"):
        next(results)
    assert list(results) == []


def test_imap_holds_nothing_back_for_a_slow_generator_or_a_slow_item(pool, tmp_path):
    asked = threading.Semaphore(1)

    def items():
        for x in range(50):
            asked.acquire()
            yield x

    for _ in pool.imap(square, items()):
        asked.release()
    gate = tmp_path / "gate"
    results = pool.imap_unordered(wait_for_file, [gate, None, None])
    assert [results.next(20), results.next(20)] == [None, None]
    with pytest.raises(multiprocessing.TimeoutError):
        results.next(0.01)
    gate.touch()
    assert list(results) == [gate]


def test_a_result_object_tells_its_state(pool, tmp_path):
    result = pool.apply_async(wait_for_file, (tmp_path / "gate",))
    result.wait(0.01)
    assert not result.ready()
    with pytest.raises(ValueError, match="not ready"):
        result.successful()
    with pytest.raises(multiprocessing.TimeoutError):
        result.get(0.01)
    (tmp_path / "gate").touch()
    result.wait()
    assert result.ready()
    assert result.successful()
    assert result.get() is result.get()


def test_callbacks_have_run_when_a_result_is_ready(pool):
    seen = []
    both = dict(callback=seen.append, error_callback=lambda error: seen.append(type(error)))
    pool.apply_async(square, (3,), **both).wait()
    pool.apply_async(invert, (0,), **both).wait()
    pool.map_async(square, [1, 2], **both).wait()
    pool.map_async(square, [], **both).wait()
    failed = pool.starmap_async(invert, [(0,), (0,)], **both)
    failed.wait()
    assert not failed.successful()
    assert seen == [9, ZeroDivisionError, [1, 4], ZeroDivisionError]


def test_no_result_overtakes_an_earlier_callback(make):
    seen = []
    with make(1) as pool:
        for x in range(200):
            pool.apply_async(echo, (x,), callback=seen.append)
            assert pool.apply(echo, (x,)) == seen[-1]


def test_threads_share_a_pool(pool):
    def use(k):
        items = range(k, k + 300)
        squares = [x * x for x in items]
        assert pool.map(square, items) == list(pool.imap(square, items)) == squares
        return pool.apply(square, (k,))

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(use, range(18))) == [k * k for k in range(18)]


@pytest.mark.own_node
def test_a_connection_reaches_the_workers(pool, context):
    ours, theirs = context.Pipe()
    pool.map(functools.partial(pools.send_on, theirs), range(20))
    assert sorted(ours.recv() for _ in range(20)) == list(range(20))


def test_an_initializer_gets_locks_values_and_queues(make, context):
    lock, counter, queue = context.Lock(), context.Value("i"), context.Queue()
    with make(2, pools.remember, (lock, counter, queue)) as pool:
        pool.starmap(pools.count_and_report, [()] * 10)
        assert {queue.get() for _ in range(10)} == {pid_of()}
        assert counter.value == 10


def test_maxtasksperchild_counts_chunks(make):
    with make(1, maxtasksperchild=2) as pool:
        runs = [len(list(run)) for _, run in itertools.groupby(pool.map(pid_of, range(40)))]
        assert runs == [20, 20]


def test_close_lets_calls_finish_and_refuses_new_ones(make):
    pool = make(2)
    with pytest.raises(ValueError, match="still running"):
        pool.join()
    with pytest.raises(NotImplementedError):
        pickle.dumps(pool)
    seen = []
    pool.map_async(square, range(50_000), callback=seen.extend)
    partly_read = pool.imap(square, range(5000), 10)
    assert next(partly_read) == 0
    pool.close()
    for call in (pool.map, pool.imap, pool.apply, pool.starmap_async, lambda *_: pool.__enter__()):
        with pytest.raises(ValueError, match="not running"):
            call(square, [1])
    pool.join()
    assert len(seen) == 50_000
    assert len(list(partly_read)) == 4999


def test_leaving_the_block_ends_busy_workers(make):
    with make(1) as pool:
        worker = pool.apply(pid_of)
        pool.map_async(pools.stall, range(3))
    pool.join()
    assert worker not in pools.descendants()


@pytest.mark.own_node
def test_workers_are_among_the_active_children_until_they_end(make):
    before = set(multiprocessing.active_children())

    def children():
        return set(multiprocessing.active_children()) - before

    with make(1, maxtasksperchild=1) as pool:
        for _ in range(2):
            wait_for(children)
            (worker,) = children()
            assert (pool._pool, worker.is_alive(), worker.exitcode) == ([worker], True, None)
            assert worker.pid == pool.apply(pid_of)
            wait_for(lambda ended=worker: not ended.is_alive() and children() - {ended})
    assert not children()


def test_bad_arguments_are_refused(make, pool):
    for kind, message, arguments in [
        (ValueError, "at least 1", (0,)),
        (TypeError, "callable", (1, "init")),
        (ValueError, "maxtasksperchild", (1, None, (), 0)),
    ]:
        with pytest.raises(kind, match=message):
            make(*arguments)
    with pytest.raises(ValueError, match="Chunksize"):
        pool.imap(square, [1], 0)
    with pytest.raises(TypeError, match="not iterable"):
        pool.map(square, 5)
