"""What Python's Group adds to the core: arguments, objects, results and background work."""

import gc
import os
import pickle
import threading
import weakref
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shoal
from jobs import SHOAL, cannot_run, on_ranks, output_of, require, run, wait_for


def test_a_process_without_a_launcher_is_a_group_of_one():
    g = shoal.world()
    assert (g.rank, g.size) == (0, 1)
    assert g.all_gather(np.array(2.5)).tolist() == [2.5]
    assert repr(g) == "<shoal.Group 'world': rank 0 of 1>"


@on_ranks(2)
def test_bad_arguments_are_explained_and_leave_the_group_usable(g):
    x = np.ones(4, np.float32)
    frozen = np.ones(4)
    frozen.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(x, (4,), (0,))
    for error, message, call in [
        (ValueError, "read-only", lambda: g.all_reduce(frozen)),
        (ValueError, "read-only", lambda: g.recv(frozen)),
        (ValueError, "share memory", lambda: g.all_reduce(repeated)),
        (TypeError, "dtype object", lambda: g.all_gather(np.array([None]))),
        (TypeError, "dtype <U1", lambda: g.all_reduce(np.array(["a"]))),
        (TypeError, "dtype float128", lambda: g.all_reduce(x.astype(np.longdouble))),
        (ValueError, "byte order", lambda: g.all_reduce(x.astype(x.dtype.newbyteorder()))),
        (TypeError, "not list", lambda: g.all_reduce([1.0])),
        (TypeError, "not NoneType", lambda: g.all_gather(None)),
        (TypeError, "not int", lambda: g.broadcast([x, 3])),
        (ValueError, "root 2 is out of range.*0 to 1", lambda: g.broadcast(x, 2)),
        (ValueError, "root -1", lambda: g.broadcast_object(1, -1)),
        (ValueError, "out of range", lambda: g.gather(x, 2**70)),
        (TypeError, "root must be an integer, not float", lambda: g.reduce(x, 0.0)),
        (ValueError, "src -1", lambda: g.recv(x, -1)),
        (ValueError, "dst 2", lambda: g.send(x, 2)),
        (ValueError, r"shape \(3, 2\) does not divide", lambda: g.reduce_scatter(np.ones((3, 2)))),
        (ValueError, "does not divide", lambda: g.all_to_all(x[:3])),
        (ValueError, "does not divide", lambda: g.scatter(x[:3], g.rank)),
        (ValueError, "no axis 0", lambda: g.reduce_scatter(np.array(1.0))),
        (ValueError, r"shape \(8,\), but has \(4,\)", lambda: g.all_gather(x, out=x)),
        (ValueError, r"must be float32\[8\]", lambda: g.all_gather(x, out=np.ones(8))),
        (ValueError, "one of .*sum.*not 'mean'", lambda: g.all_reduce(x, "mean")),
        (TypeError, "op must be", lambda: g.all_reduce(x, 3)),
        (ValueError, 'float32 has no reduction "bxor"', lambda: g.all_reduce(x, "bxor")),
        (ValueError, 'int64 has no reduction "avg"', lambda: g.all_reduce(np.arange(2), "avg")),
        (ValueError, "complex128 has no", lambda: g.all_reduce(np.ones(1, complex), "max")),
        (ValueError, "impossible", lambda: g.empty((2, -1), "float32")),
        (TypeError, "shape must be integers", lambda: g.empty(2.5, "float32")),
        (TypeError, "dtype object", lambda: g.empty(2, object)),
        (ValueError, "byte order", lambda: g.empty(2, x.dtype.newbyteorder())),
        (TypeError, "color must be an integer", lambda: g.split("red")),
        (TypeError, "pickle", lambda: g.all_gather_object(threading.Lock())),
        (TypeError, "cannot be pickled", lambda: pickle.dumps(g)),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert g.all_reduce(x).tolist() == [2] * 4


@on_ranks(3)
def test_inputs_may_be_read_only_repeated_or_unaligned(g):
    repeated = np.broadcast_to(np.float32(g.rank), (3, 2000))
    assert_array_equal(g.reduce_scatter(repeated), np.full((1, 2000), 3))
    assert_array_equal(g.broadcast(repeated if g.rank == 1 else repeated.copy(), 1), 1)
    unaligned = np.zeros(80001, np.uint8)[1:].view(np.float64)
    unaligned[:] = g.rank
    assert_array_equal(g.all_reduce(unaligned), 3)


@on_ranks(3)
def test_nan_propagates_through_min_and_max(g):
    for dtype in (np.float16, np.float32, np.float64):
        for op in ("min", "max"):
            x = np.ones((3, 9000), dtype)
            x[g.rank] = np.nan
            assert np.isnan(g.all_reduce(x, op)).all()


@on_ranks(3)
def test_a_list_of_arrays_is_one_message(g):
    def make(rank):
        wide = (np.arange(300000.0) + rank).reshape(500, 600)
        return (np.full(3, rank, np.int8), wide.T[::-2], np.empty(0), np.array(rank * 1j))

    arrays = make(g.rank)
    assert g.broadcast(arrays, root=2) is arrays
    for got, expected in zip(arrays, make(2), strict=True):
        assert_array_equal(got, expected)
    assert g.broadcast([]) == []
    with pytest.raises(shoal.MismatchError, match=r"call 3 .*\[int8\[1\], int8\[3\]\]"):
        g.broadcast([np.ones(n, np.int8) for n in ((1, 3) if g.rank == 1 else (2, 2))])


@on_ranks(2)
def test_shapes_must_match_where_they_shape_the_result(g):
    with pytest.raises(shoal.MismatchError, match=r"rank 1.*float64\[3, 1, 2\].*float64\[3, 2\]"):
        g.all_gather(np.ones((3, 1, 2) if g.rank else (3, 2)))


def exchange(g, x):
    sent = g.send(x, (g.rank + 1) % g.size, async_op=True)
    try:
        g.recv(np.empty_like(x), (g.rank - 1) % g.size)
    finally:
        sent.wait()


@on_ranks(3)
def test_a_flat_array_matches_any_shape_but_two_shapes_must_be_the_same(world):
    for call in [
        lambda g, x: g.all_reduce(x),
        lambda g, x: g.all_reduce(x, async_op=True).wait(),
        lambda g, x: g.reduce(x, 1),
        lambda g, x: g.broadcast(x),
        lambda g, x: g.broadcast([np.ones((2, 2) if g.rank == 0 else 4), x]),
        exchange,
    ]:
        g = world.split(0)
        call(g, np.ones([6, (2, 3), (2, 3)][g.rank]))
        world.barrier()
        x = np.ones([6, (2, 3), (3, 2)][g.rank])
        with pytest.raises(shoal.MismatchError, match=r"float64\[3, 2\]") as raised:
            call(g, x), g.barrier()
        assert "float64[2, 3]" in str(raised.value)


@on_ranks(2)
def test_arrays_that_are_more_than_their_memory_are_refused(g):
    class Length(np.ndarray):
        def __array_ufunc__(self, *_, **__):
            return NotImplemented

    class Tagged(np.ndarray):
        pass

    plain = np.ones(2)
    for x in (np.ma.masked_equal([1.0, 2.0], 2), np.ma.array(plain), plain.view(Length)):
        for call in [
            g.all_reduce,
            g.all_gather,
            g.all_to_all,
            g.recv,
            shoal.ops.AllReduce(),
            lambda x: g.share(x, g.rank),
            lambda x: g.broadcast([plain, x]),
            lambda x: g.all_gather(plain[:1], out=x),
        ]:
            with pytest.raises(TypeError, match=f"a {type(x).__name__} is more than"):
                call(x)
    assert g.all_reduce(plain.view(Tagged)).tolist() == [2, 2]


@on_ranks(2)
def test_threads_may_take_turns_or_have_a_group_each(g):
    def sums(group, value):
        return {group.all_reduce(np.full(4, value))[0] for _ in range(500)}

    with ThreadPoolExecutor(2) as threads:
        groups = g.split(0), g.split(0)
        assert list(threads.map(sums, groups, (1, 100))) == [{2}, {200}]
        assert threads.submit(sums, g, 1).result() == sums(g, 1) == {2}


@on_ranks(2)
def test_two_threads_in_collectives_on_one_group_both_raise(world):
    g = world.split(0)
    world.barrier()
    if g.rank == 0:
        with ThreadPoolExecutor(2) as threads:
            for call in [threads.submit(g.barrier), threads.submit(g.barrier)]:
                with pytest.raises(shoal.MismatchError, match="two threads of rank 0"):
                    call.result()
    world.barrier()


@on_ranks(3)
def test_objects_travel(g):
    big = {"blob": bytes(3_000_000), "from": 1}
    assert g.broadcast_object(big if g.rank == 1 else None, root=1) == big
    assert g.all_gather_object([g.rank] * g.rank) == [[], [1], [2, 2]]
    rank = g.rank
    assert [each() for each in g.all_gather_object(lambda: rank)] == [0, 1, 2]


@on_ranks(4)
def test_split_makes_a_group_per_colour(g):
    part = g.split(None if g.rank == 0 else g.rank % 2, key=-g.rank)
    members = None if part is None else part.all_gather_object(g.rank)
    assert members == [None, [3, 1], [2], [3, 1]][g.rank]


def shared_mappings():
    return Path("/proc/self/maps").read_text().count("memfd:shoal")


@on_ranks(3)
def test_shared_arrays_are_reduced_in_place_and_freed(g):
    gc.collect()
    before = shared_mappings(), len(os.listdir("/proc/self/fd"))
    x = g.empty((300, 1000), np.float32)
    assert (x.shape, x.dtype, x.flags.writeable) == ((300, 1000), np.float32, True)
    x[...] = g.rank
    g.all_reduce(x[100:])
    assert_array_equal(x[:100], g.rank)
    assert_array_equal(x[100:], 3)

    common = g.share(np.arange(5) if g.rank == 2 else None, root=2)
    assert common.tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="read-only"):
        common[0] = 1
    assert shared_mappings() == before[0] + 2
    del x, common
    g.split(0).barrier(async_op=True).wait()
    gc.collect()
    assert (shared_mappings(), len(os.listdir("/proc/self/fd"))) == before


@on_ranks(3)
def test_a_shared_array_is_stored_once(g):
    common = g.share(np.ones(2**23) if g.rank == 0 else None)
    assert common.sum() == 2**23
    g.barrier()
    fields = Path("/proc/self/smaps_rollup").read_text().split()
    assert int(fields[fields.index("Pss_Shmem:") + 1]) < 1.4 * 65536 / shoal.setup().local_size
    g.barrier()


def test_a_small_dev_shm_does_not_matter_and_stays_empty(script):
    if run(require("unshare"), "-Urm", "true").returncode != 0:
        cannot_run("user namespaces are not allowed")
    program = script("""
        import shoal
        x = shoal.world().empty(100 << 20, "int8")
        x[:] = 1
        say(shoal.world().all_reduce(x).min(), os.listdir("/dev/shm"))
    """)
    inside = f"mount -t tmpfs -o size=64m none /dev/shm && {SHOAL} run -n 2 {program}"
    assert output_of("unshare", "-Urm", "sh", "-c", inside) == "2 []\n" * 2


@on_ranks(2)
def test_too_much_memory_is_refused_on_all_ranks(g):
    with pytest.raises(MemoryError, match="is available"):
        g.empty((2**40, 2**40), np.float64)
    with pytest.raises(MemoryError, match="is available"):
        g.share(np.broadcast_to(0.0, (2**44,)) if g.rank == 0 else None)
    assert g.empty(3, np.int8).shape == (3,)


@on_ranks(2)
def test_work_goes_on_when_dropped_and_then_lets_go_of_its_array(g):
    x = np.ones(100000)
    kept, watch = np.ones(1), weakref.ref(x)
    if g.rank == 0:
        g.all_reduce(x, async_op=True)
        work = g.all_reduce(kept, async_op=True)
        del x
        assert watch() is not None
        assert not work.done()
        g.send(np.ones(1), 1)
        wait_for(work.done)
        assert work.wait() is work.wait() is kept
        g.barrier(async_op=True).wait()
        assert watch() is None
    else:
        g.recv(np.ones(1))
        assert_array_equal(g.all_reduce(x), 2)
        assert g.all_reduce(kept) == 2
        g.barrier()


def test_exit_finishes_background_calls_but_not_receives(script):
    program = script("""
        import numpy as np, shoal, threading
        g = shoal.world()
        x = np.ones(100000)
        if g.rank == 0:
            g.all_reduce(x, async_op=True)
            g.recv(np.ones(1), async_op=True)
            threading.Thread(target=g.recv, args=(np.ones(1),), daemon=True).start()
        else:
            time.sleep(0.5)
            say(g.all_reduce(x).sum())
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "200000.0\n"


@on_ranks(2)
def test_a_wait_lets_other_threads_run(g):
    # Rank 1 makes the sum only after a message that rank 0 sends while its thread waits in it.
    total, message = np.full(3, g.rank + 1), np.full(2000, 7 * (1 - g.rank))
    if g.rank == 0:
        with ThreadPoolExecutor(1) as threads:
            waiting = threads.submit(g.all_reduce, total)
            with pytest.raises(futures.TimeoutError):
                waiting.result(0.2)
            g.send(message, 1)
            assert waiting.result() is total
    else:
        g.recv(message)
        g.all_reduce(total)
    assert_array_equal(total, 3)
    assert_array_equal(message, 7)


def test_a_second_wait_returns_the_same_new_array():
    work = shoal.world().scatter(np.ones(2), async_op=True)
    assert work.wait() is work.wait()


def test_async_op_counts_by_its_truth():
    world, x = shoal.world(), np.ones(1)
    assert world.all_reduce(x, async_op=0) is world.broadcast(x, async_op=None) is x
    assert world.all_reduce(x, async_op=1).wait() is x
