"""Where shoal.Pool means to differ from multiprocessing.Pool, short of faults and arrays."""

import itertools
import multiprocessing
import random
import threading
import time

import numpy as np
import pytest

import pools
import shoal
from jobs import wait_for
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


def test_slow_items_after_thousands_of_instant_ones_are_spread():
    arrived = shoal.shared_array(4, bool)

    def meet(x):
        if x >= 5000:
            arrived[x - 5000] = True
            wait_for(arrived.all, "the slow items to run side by side")
        return x

    with shoal.Pool(4) as pool:
        assert pool.map(meet, range(5004)) == list(range(5004))


def test_a_function_is_loaded_once_per_worker_and_map():
    class Counted:
        def __reduce__(self):
            return (lambda: (lambda token: lambda _: token)(random.random())), ()

    with shoal.Pool(2) as pool:
        first, second = pool.imap(Counted(), range(5000), 3), pool.imap(Counted(), range(5000))
        tokens = list(zip(*zip(first, second, strict=True), strict=True))
    assert [len(set(each)) in (1, 2) for each in tokens] == [True, True]


@pytest.mark.parametrize(("size", "bound"), [(0, 1024), (8 << 20, 6)])
def test_imap_reads_a_bounded_amount_ahead(size, bound):
    read = itertools.count()
    with shoal.Pool(2) as pool:
        results = pool.imap(bytes, (size for _ in read))
        for _ in range(20):
            assert len(next(results)) == size
        time.sleep(0.3)  # For it to read more, if it would.
        assert 20 < next(read) <= 20 + bound


def test_imaps_do_not_wait_for_each_other():
    never = threading.Event()
    with shoal.Pool(2) as pool:
        stuck = pool.imap(square, iter(never.wait, True))
        chained = pool.imap(square, pool.imap(square, range(3000)))
        assert list(chained) == [x**4 for x in range(3000)]
        never.set()
        assert list(stuck) == []


def test_a_map_runs_every_item_and_raises_the_first_error():
    ran = shoal.shared_array(3000, bool)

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


def test_a_dropped_iterators_items_still_run():
    ran = shoal.shared_array((2, 5000), bool)
    pool = shoal.Pool(2)
    pool.imap(lambda x: ran[0].put(x, True), range(5000))
    wait_for(ran[0].all)
    pool.imap(lambda x: ran[1].put(x, True), iter(range(5000)))
    pool.close()
    pool.join()
    assert ran.all()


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


def draw(_):
    return random.random(), np.random.rand()  # noqa: NPY002


def test_each_worker_has_its_own_random_streams():
    draw(0)
    with shoal.Pool(2, maxtasksperchild=1) as pool:
        numbers = [*itertools.chain(*pool.map(draw, range(6), 1)), *draw(0)]
    assert len(set(numbers)) == len(numbers)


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
