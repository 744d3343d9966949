"""How far imap reads ahead, and who reads."""

import contextlib
import decimal
import itertools
import sqlite3
import threading
import time

import numpy as np
import pytest

import pools
import shoal
from jobs import wait_for
from pools import square

pytestmark = pytest.mark.usefixtures("leaves_nothing")
MIB = 1 << 20


@pytest.mark.parametrize(("size", "bound"), [(0, 512), (8 << 20, 3)])
def test_imap_reads_a_bounded_amount_ahead(size, bound):
    read = itertools.count()
    with shoal.Pool(2) as pool:
        results = pool.imap(bytes, (size for _ in read))
        for _ in range(20):
            assert len(next(results)) == size
        deadline = time.monotonic() + 0.3  # For it to read more, if it would.
        for used in itertools.count(21):
            next(results)
            time.sleep(0.02)
            if time.monotonic() > deadline:
                assert used < next(read) <= used + bound * pool.schedule().workers
                break


@pytest.mark.parametrize("method", ["imap", "imap_unordered"])
@pytest.mark.parametrize("small", [50, 100_000])
def test_results_that_turn_large_hold_back_the_items_that_are_queued(method, small):
    def make(x):
        return np.full(MIB // 8, x) if small <= x < small + 350 else x

    seen, most = [], 0
    with shoal.Pool(2) as pool:
        for result in getattr(pool, method)(make, range(small + 3000)):
            if len(seen) == small - 20:
                time.sleep(0.7)  # For them to run, if they would.
                assert pool.apply(square, (3,)) == 9
            if isinstance(result, np.ndarray):
                result, most = result[0], max(most, pools.shared_bytes())
            seen.append(result)
    assert (seen if method == "imap" else sorted(seen)) == list(range(small + 3000))
    assert most < 64 * MIB


@pytest.mark.parametrize("end", ["close", "drop", "terminate"])
def test_items_that_were_held_back_run_or_end_with_their_stream(end):
    ran = pools.tally(600, bool)

    def make(x):
        ran[x] = True
        time.sleep(0.001 if 50 <= x < 100 else 0)
        return np.ones(MIB if 50 <= x < 150 else 0, "u1")

    with shoal.Pool(2) as pool:
        results = pool.imap(make, range(600))
        assert len(list(itertools.islice(results, 40))) == 40
        wait_for(lambda: ran[55])
        if end == "terminate":
            pool.terminate()
            with pytest.raises(shoal.Error, match="terminated"):
                list(results)
        else:
            results = pool.close() if end == "close" else None
            wait_for(ran.all)


@pytest.mark.parametrize("used", [0, 1])
def test_an_imap_that_nobody_reads_still_runs(used):
    ran = pools.tally((2, 5000), bool)
    with shoal.Pool(2) as pool:
        kept = pool.imap(lambda x: ran[0].put(x, True), iter(range(5000)))
        assert list(itertools.islice(kept, used)) == [None] * used
        pool.imap_unordered(lambda x: ran[1].put(x, True), iter(range(5000)))
        wait_for(ran.all)
        assert len(list(kept)) == 5000 - used


def test_a_slow_item_does_not_stop_those_far_behind_it():
    ran = pools.tally(20_000, bool)

    def work(x):
        ran[x] = True
        return wait_for(ran.all, "all other items") if x == 100 else None

    with shoal.Pool(2) as pool:
        assert len(list(pool.imap(work, range(20_000)))) == 20_000


def test_loops_that_are_left_early_neither_pile_up_threads_nor_hold_up_other_calls():
    with shoal.Pool(2) as pool:
        before = threading.active_count()
        for x in range(100):
            assert next(pool.imap(square, itertools.count(x))) == x * x
        assert threading.active_count() < before + 10
        assert pool.map(square, range(3)) == [0, 1, 4]


def test_imaps_do_not_wait_for_each_other():
    never = threading.Event()
    with shoal.Pool(2) as pool:
        before = threading.active_count()
        stuck = [pool.imap(square, iter(never.wait, True)) for _ in range(10)]
        chained = pool.imap(square, pool.imap(square, iter(range(30_000))))
        assert list(chained) == [x**4 for x in range(30_000)]
        never.set()
        assert list(map(list, stuck)) == [[]] * 10
        wait_for(lambda: threading.active_count() <= before, "their threads to end")


def test_a_generator_keeps_its_thread_and_its_context():
    def thirds(digits):
        with contextlib.closing(sqlite3.connect(":memory:")) as database, decimal.localcontext():
            decimal.getcontext().prec = digits
            for _ in range(3000):
                yield decimal.Decimal(database.execute("select 1").fetchone()[0]) / 3

    with shoal.Pool(2) as pool:
        streams = [pool.imap(str, thirds(digits)) for digits in range(1, 13)]
        assert set(zip(*streams, strict=True)) == {tuple(f"0.{'3' * x}" for x in range(1, 13))}


def test_items_of_a_quick_generator_are_not_held_back_when_it_blocks():
    asked = threading.Semaphore(0)

    def bursts():
        for _ in range(20):
            yield from range(777)
            asked.acquire()

    with shoal.Pool(2) as pool:
        results = pool.imap(square, bursts())
        for _ in range(20):
            assert [results.next(20) for _ in range(777)] == [x * x for x in range(777)]
            asked.release()


def test_threads_may_share_an_iterator():
    with shoal.Pool(2) as pool:
        results, parts = pool.imap(pools.echo, map(complex, range(50_000))), [[], [], []]
        threads = [threading.Thread(target=each.extend, args=(results,)) for each in parts]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
    assert sorted(each.real for each in itertools.chain(*parts)) == list(range(50_000))
