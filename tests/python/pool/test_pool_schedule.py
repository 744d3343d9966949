"""What a pool says about its latest map."""

import functools
import time
from xml.etree import ElementTree

import pytest

import pools
import shoal
from jobs import wait_for

pytestmark = pytest.mark.usefixtures("leaves_nothing")


def nap_at(places, seconds, index):
    if index in places:
        time.sleep(seconds)


def test_fixed_chunks_and_their_idle_worker_are_reported():
    with shoal.Pool(2) as pool:
        start = time.monotonic()
        pool.map(time.sleep, [0.2, 0.3, 0, 0, 0], chunksize=2)
        elapsed = time.monotonic() - start
        pool.apply(abs, (1,))
    schedule = pool.schedule()
    assert type(schedule) is type(shoal.plan(2, 5))
    assert (schedule.is_measured, schedule.workers, schedule.items) == (True, 2, 5)
    assert (schedule.chunksize, schedule.chunk_count, schedule.last_chunk) == (2, 3, 1)
    (first, longest), (second, next_longest) = schedule.slowest(2)
    assert {first, second} == {0, 1}
    assert 0.5 <= longest + next_longest <= schedule.makespan <= elapsed
    assert max(schedule.busy) >= 0.5 / schedule.makespan
    assert sum(schedule.busy) / 2 == pytest.approx(schedule.pe)
    assert schedule.pe <= schedule.ade < 0.7
    assert schedule.ade < schedule.rde < 1
    assert schedule.compare()["adaptive"].makespan < longest + next_longest
    assert "fixed, measured" in str(schedule)


@pytest.mark.parametrize("chunksize", [None, 1000])
def test_slow_items_are_found_among_very_many_tiny_ones(chunksize):
    places = {77, 123_457, 199_999}
    with shoal.Pool(2) as pool:
        pool.map(functools.partial(nap_at, places, 0.25), range(200_000), chunksize)
        schedule = pool.schedule()
    assert (schedule.items, schedule.chunksize, schedule.spread) == (200_000, chunksize, "wide")
    found = dict(schedule.slowest(20))
    assert all(found[place] > 0.24 for place in places)
    assert 200 <= schedule.chunk_count < 100_000
    assert "nap_at: 200,000 items" in schedule._repr_svg_()


class SlowToSend:
    def __reduce__(self):
        time.sleep(0.2)
        return int, ()


def test_packing_a_result_is_overhead():
    with shoal.Pool(1) as pool:
        pool.map(lambda _: SlowToSend(), [0])
        schedule = pool.schedule()
    assert schedule.makespan - schedule.slowest(1)[0][1] >= 0.2
    assert schedule.ade == pytest.approx(1)
    assert "+++" in str(schedule.picture()).splitlines()[2]


def test_a_quick_function_s_slow_unpacking_is_overhead():
    with shoal.Pool(1) as pool:
        pool.map(len, [[{}] * 10_000] * 1000)
        schedule = pool.schedule()
    costs = [cost for _, cost in schedule.slowest(1000)]
    assert costs[250] < schedule.makespan / 1000 / 10


def test_a_map_shows_what_has_run_while_it_runs_and_after_it_was_left():
    with shoal.Pool(2) as pool:
        results = pool.imap(time.sleep, [600] + [0.002] * 5000)
        wait_for(lambda: pool.schedule().items > 50)
        running = pool.schedule()
        assert running.is_running
        assert running.slowest(1)[0][0] == 0
        assert min(running.busy) > 0.5
        del results
    left = pool.schedule()
    assert not left.is_running
    assert running.items <= left.items < 5000
    assert 1 <= left.last_chunk <= left.items - (left.chunk_count - 1)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_busy_is_told_from_blocked():
    with shoal.Pool(2) as pool:
        pool.map(time.sleep, [0.05] * 8)
        blocked = pool.schedule()
        pool.map(spin, [0.05] * 8)
        busy = pool.schedule()
    assert sum(blocked.cpu) < 0.05
    assert sum(busy.cpu) == pytest.approx(0.4, abs=0.05)
    assert blocked.advice.startswith("Waiting limits this map")
    assert busy.advice.startswith(("The function's own work", "A lack of CPUs"))
    assert str(blocked).endswith(blocked.advice)


def test_bytes_and_the_parents_pickling_are_counted():
    with shoal.Pool(2) as pool:
        pool.map(lambda data: data[:100_000], [bytes([x]) * 1_000_000 for x in range(20)])
        moved = pool.schedule()
        pool.map(abs, [SlowToSend() for _ in range(3)])
        slow = pool.schedule()
    assert moved.bytes_sent == pytest.approx(20e6, rel=0.01)
    assert moved.bytes_received == pytest.approx(2e6, rel=0.01)
    assert slow.pickling >= 0.6
    assert slow.advice.startswith("The parent limits this map")


def slowly(count):
    for _ in range(count):
        time.sleep(0.1)
        yield 0


@pytest.mark.parametrize(
    ("items", "chunksize", "limit"),
    [
        ([0.3], None, "The number of items"),
        ([0.001] * 8 + [0.4], None, "The longest items"),
        ([0.05] * 8, 8, "The chunks"),
        (slowly(4), None, "The input"),
    ],
)
def test_the_advice_names_why_workers_were_idle(items, chunksize, limit):
    with shoal.Pool(4) as pool:
        pool.map(time.sleep, [0.01] * 8)
        list(pool.imap(time.sleep, items, chunksize))
        assert pool.schedule().advice.startswith(limit)


def test_every_kind_of_map_has_one_however_it_ends():
    with shoal.Pool(2) as pool:
        with pytest.raises(shoal.Error, match="no map"):
            pool.schedule()
        pool.map(abs, [])
        assert (pool.schedule().items, pool.schedule().makespan) == (0, 0)
        list(pool.imap_unordered(abs, iter(range(7))))
        assert pool.schedule().items == 7
        pool.map(pools.invert, [1, 0, 2], 1, return_exceptions=True)
        assert (pool.schedule().chunk_count, pool.schedule().rde) == (3, 1)
        pool.map(lambda x: x or pools.die(), [1, 0, 2, 3], return_exceptions=True)
        assert pool.schedule().slowest(4)[-1] == (1, 0)
        pool.map_async(pools.stall, range(9))
    assert pool.schedule().items <= 2
    with shoal.ProcessPoolExecutor(2) as executor:
        list(executor.map(abs, range(10), chunksize=4))
    assert (executor.schedule().chunk_count, executor.schedule().last_chunk) == (3, 2)


@pytest.mark.parametrize("name", ["<script>&\"'</text>]]>", "größe", "a\x01\uffff"])
def test_a_function_s_name_stays_text(name):
    class Task:
        __name__ = name

        def __call__(self, _):
            pass

    with shoal.Pool(1) as pool:
        pool.map(Task(), [0])
    title = ElementTree.fromstring(pool.schedule()._repr_svg_()).find("{*}title").text
    assert title.startswith(name if name.isprintable() else ascii(name))
