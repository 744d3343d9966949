"""Where shoal.Pool means to differ from multiprocessing.Pool, short of faults and arrays."""

import io
import itertools
import multiprocessing
import random
import re
import sys
import threading

import numpy as np
import pytest

import pools
import shoal
from jobs import output_of, wait_for
from pools import echo, invert, pid_of, square

pytestmark = pytest.mark.usefixtures("leaves_nothing")


@pytest.mark.parametrize("method", pools.START_METHODS)
def test_lambdas_closures_and_local_classes_work(method):
    class Point:
        def __init__(self, x):
            self.x = x

    offset = 10
    with shoal.Pool(2, pools.remember, (5,), context=multiprocessing.get_context(method)) as pool:
        assert pool.map(lambda x: x + offset + pools.state[0], range(2)) == [15, 16]
        (moved,) = pool.map(lambda point: Point(point.x + 1), [Point(1)])
        assert (type(moved), moved.x) == (Point, 2)
        assert pool.apply(lambda: lambda: offset)() == 10


@pytest.mark.parametrize("instant", [5000, 200_003])
@pytest.mark.parametrize("method", ["map", "imap"])
def test_slow_items_after_thousands_of_instant_ones_are_spread(instant, method):
    arrived = pools.tally(4, int)

    def meet(x):
        if instant <= x < instant + 4:
            arrived[x - instant] += 1
            wait_for(arrived.all, "the slow items to run side by side")
        return x

    with shoal.Pool(4) as pool:
        assert list(getattr(pool, method)(meet, range(instant + 99))) == list(range(instant + 99))
    assert arrived.tolist() == [1] * 4


def test_a_function_is_loaded_once_per_worker_and_map():
    class Counted:
        def __reduce__(self):
            return (lambda: (lambda token: lambda _: token)(random.random())), ()

    with shoal.Pool(2) as pool:
        first, second = pool.imap(Counted(), range(5000), 3), pool.imap(Counted(), range(5000))
        tokens = list(zip(*zip(first, second, strict=True), strict=True))
    assert [len(set(each)) in (1, 2) for each in tokens] == [True, True]


def test_a_map_runs_every_item_and_raises_the_first_error():
    ran = pools.tally(3000, bool)

    def fail(x):
        ran[x] = True
        if x >= 1000:
            raise ValueError(f"item {x}")

    with shoal.Pool(3) as pool:
        with pytest.raises(ValueError, match="item 1000"):
            pool.map(fail, range(3000), 700)
        assert ran.all()
        for method in (pool.map, pool.imap):
            results = method(invert, [1, 0, threading.Lock(), 2], return_exceptions=True)
            assert list(map(type, results)) == [float, ZeroDivisionError, TypeError, float]
        with pytest.raises(ValueError, match="Chunksize"):
            pool.map(square, [1], 0)


def test_terminate_fails_the_calls_that_are_not_done():
    errors = []
    with shoal.Pool(1) as pool:
        done = pool.map_async(square, [3])
        done.wait()
        pending = pool.apply_async(pools.stall, error_callback=errors.append)
        stream = pool.imap(square, itertools.count())
    assert done.get() == [9]
    assert len(errors) == 1
    for call in (pending.get, stream.next):
        with pytest.raises(shoal.Error, match="terminated"):
            call()


def test_a_callback_may_raise_wait_or_terminate(capfd):
    with shoal.Pool(1) as pool:
        assert pool.apply_async(echo, (0,), callback=invert).get() == 0
        seen = []

        def ask_again(x):
            seen.append(pool.apply_async(square, (x,), callback=echo).get())
            pool.terminate()

        pool.apply_async(square, (2,), callback=ask_again).wait()
        assert seen == [16]
    assert "ZeroDivisionError" in capfd.readouterr().err


def test_every_error_of_a_map_names_its_item():
    class StubbornError(Exception):
        def __setattr__(self, name, value):
            if not name.startswith("__"):
                raise AttributeError(name)
            super().__setattr__(name, value)

    def work(x):
        if x == 3:
            raise StubbornError
        return {1: pools.die, 2: pools.make_lock}.get(x, int)()

    items = [0, 1, 2, 3, threading.Lock()]
    with shoal.Pool(2) as pool, shoal.ProcessPoolExecutor(1) as executor:
        errors = pool.map(work, items, return_exceptions=True)[1:]
        assert [each.shoal_index for each in errors] == [1, 2, 3, 4]
        assert all(f"item {each.shoal_index} " in each.__notes__[-1] for each in errors)
        for method in pool.map, pool.imap, pool.imap_unordered, executor.map:
            with pytest.raises(ZeroDivisionError) as caught:
                list(method(invert, [1, 2, 0]))
            assert caught.value.shoal_index == 2


@pytest.mark.parametrize("chunksize", [None, 50])
@pytest.mark.parametrize("fault", [lambda: 1 / 0, pools.die], ids=["error", "crash"])
def test_fail_fast_ends_a_map_at_its_first_error(chunksize, fault):
    ran, gate = pools.tally(1000, bool), pools.tally(1, bool)

    def work(x):
        ran[x] = True
        return fault() if x == 0 else wait_for(gate.any)

    with shoal.Pool(2) as pool:
        with pytest.raises((ZeroDivisionError, shoal.WorkerError)) as caught:
            pool.map(work, range(1000), chunksize, fail_fast=True)
        gate[0] = True
        assert pool.starmap_async(square, [(2,)], fail_fast=True).get() == [4]
        with pytest.raises(ValueError, match="return_exceptions"):
            pool.map(square, [1], fail_fast=True, return_exceptions=True)
        pool.close()
        pool.join()
    assert (caught.value.shoal_index, ran.sum() <= 2) == (0, True)


def test_progress_takes_the_options_of_tqdm(monkeypatch):
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # That thread would stay.
    shown = io.StringIO()
    with shoal.Pool(1, progress={"desc": "files", "file": shown}) as pool:
        pool.map_async(square, range(7), callback=len).wait()
    assert re.search("files: 100%.* 7/7", shown.getvalue())


def test_an_interruption_while_results_are_read_loses_none():
    faults = [KeyboardInterrupt, SystemExit]
    pools.remember(faults)

    def arrive(x):
        if pools.state[0]:
            raise pools.state[0].pop()
        return x

    class Interrupts(int):
        def __reduce__(self):
            return arrive, (int(self),)

    with shoal.Pool(1) as pool:
        results = pool.imap(Interrupts, itertools.count())
        for kind in faults[::-1]:
            with pytest.raises(kind):
                next(results)
        assert list(itertools.islice(results, 2000)) == list(range(2000))


def test_a_dropped_pool_finishes_its_calls_and_ends():
    seen = []
    assert next(shoal.Pool(1).imap(square, itertools.count(3))) == 9
    shoal.Pool(1).apply_async(square, (2,), callback=seen.append)
    wait_for(lambda: seen == [4])


@pytest.mark.own_node
def test_a_task_may_have_a_pool_of_its_own_but_not_its_parents():
    def nested(count):
        with shoal.Pool() as inner, multiprocessing.Pool(1) as standard:
            return len(set(inner.map(pid_of, range(count)))), standard.map(square, [count])

    with shoal.Pool(shoal.cpu_count()) as pool:
        assert pool.apply(nested, (50_000,)) == (1, [50_000**2])
        with (
            shoal.Pool(
                1, pools.remember, (pool,), context=multiprocessing.get_context("fork")
            ) as other,
            pytest.raises(shoal.Error, match="forked child"),
        ):
            other.apply(lambda: pools.state[0].apply(pid_of))


def test_a_forked_child_cannot_wait_for_a_callback_or_a_future():
    fork = multiprocessing.get_context("fork")
    with shoal.Pool(1) as pool, shoal.ProcessPoolExecutor(1) as executor:
        result, future = pool.apply_async(pools.stall, callback=len), executor.submit(pools.stall)
        with shoal.Pool(1, pools.remember, (result.get, future.result), context=fork) as child:
            errors = child.map(lambda at: pools.state[at](10), range(2), return_exceptions=True)
        executor.terminate_workers()
    assert ["forked child" in str(each) for each in errors] == [True, True]


def draw(_):
    return random.random(), np.random.rand()  # noqa: NPY002


def test_each_worker_has_its_own_random_streams():
    draw(0)
    with shoal.Pool(2, maxtasksperchild=1) as pool:
        numbers = [*itertools.chain(*pool.map(draw, range(6), 1)), *draw(0)]
    assert len(set(numbers)) == len(numbers)


def test_a_lambda_draws_from_them_through_imported_names_too(script):
    program = script("""
        import shoal
        from random import gauss, random
        from numpy.random import normal
        def columns(workers, seed):
            with shoal.Pool(workers, maxtasksperchild=1, seed=seed) as pool:
                rows = pool.map(lambda _: (random(), gauss(0, 1), normal()), range(6), 1)
            return list(zip(*rows))
        assert [len(set(each)) for each in columns(2, None)] == [6, 6, 6]
        assert columns(2, 1) == columns(1, 1) != columns(1, 2)
    """)
    output_of(sys.executable, program)


def test_seeded_numbers_depend_on_the_seed_and_the_index_alone():
    with (
        shoal.Pool(1, seed=7) as one,
        shoal.Pool(3, seed=7) as three,
        shoal.Pool(1, seed=8) as other,
    ):
        numbers = one.map(draw, range(200))
        assert three.map(draw, range(200), 9) == list(three.imap(draw, range(200))) == numbers
        assert [three.apply(draw, (0,)) for _ in range(3)] == numbers[:3]
        assert len({*itertools.chain(*numbers, *other.map(draw, range(200)))}) == 800


def test_bad_options_are_explained():
    for kind, options in [
        (ValueError, dict(threads=0)),
        (ValueError, dict(retries=-1)),
        (ValueError, dict(task_timeout=0)),
        (ValueError, dict(processes=10**6)),
        (TypeError, dict(task_timeout="1")),
        (TypeError, dict(processes=1.5)),
        (TypeError, dict(seed="x")),
    ]:
        with pytest.raises(kind, match=next(iter(options))):
            shoal.Pool(**options)
