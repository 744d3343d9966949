"""Arrays on their way to and from a pool's workers."""

import multiprocessing
import os
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import pools
import shoal
from jobs import output_of, wait_for
from pools import echo

pytestmark = pytest.mark.usefixtures("leaves_nothing")
MIB = 1 << 20


def is_mapped(array):
    address = array.__array_interface__["data"][0]
    with open("/proc/self/maps") as maps:
        spans = [line.split()[0].split("-") for line in maps if "shoal-pool-data" in line]
    return any(int(start, 16) <= address < int(end, 16) for start, end in spans)


@pytest.mark.parametrize("rows", [0, 4, 400, 4000])
def test_arrays_of_every_kind_arrive_equal_and_writable(rows):
    base = np.arange(rows * 24.0).reshape(rows, 4, 6)
    frozen = base.copy()
    frozen.flags.writeable = False
    arrays = [base, base.T, base.transpose(1, 0, 2), base[::-2, :, 1], frozen, base.astype(">i4")]
    arrays += [np.broadcast_to(base, (2, *base.shape)), base.astype("M8[s]"), base.astype("U5")]
    arrays += [
        base.astype(object),
        base.astype("i2,f8").view(np.recarray),
        np.ma.masked_less(base, 5),
    ]

    def scribble(held):
        copy = held["x"][0].copy()
        held["x"][0][...] = held["x"][0][::-1]
        return {"y": (copy,)}

    with shoal.Pool(2) as pool:
        for sent, result in zip(
            arrays, pool.map(scribble, [{"x": [x]} for x in arrays]), strict=True
        ):
            (back,) = result["y"]
            assert (type(back), back.dtype, back.flags.writeable) == (type(sent), sent.dtype, True)
            np.testing.assert_array_equal(back, sent, strict=True)
    assert (base.ravel() == np.arange(base.size)).all()


def test_large_arrays_are_mapped_private_and_outlive_the_pool():
    def change_then_crash_once(x):
        x += 1
        attempts[0] += 1
        return pools.die() if attempts[0] == 1 else (x, is_mapped(x))

    attempts = shoal.shared_array(1, int)
    with shoal.Pool(1, retries=1) as pool:
        result, was_mapped = pool.apply(change_then_crash_once, (np.zeros(MIB),))
        dropped = pool.map(np.ones, [MIB] * 4)
    assert was_mapped
    assert is_mapped(result)
    assert (result == 1).all()
    result += 1
    del dropped
    assert pools.shared_bytes() < 9 * MIB
    assert (result == 2).all()


def test_memory_is_reused_and_given_back_when_idle():
    with shoal.Pool(1) as pool:
        for x in range(30):
            assert (pool.apply(np.negative, (np.full(MIB, x),)) == -x).all()
        assert 16 * MIB <= pools.shared_bytes() < 17 * MIB
        wait_for(lambda: pools.shared_bytes() < MIB, "idle memory to be freed")


def test_memory_is_not_reused_while_any_process_sees_it():
    with shoal.Pool(1) as pool:
        pool.apply(pools.remember, (np.full(MIB, 1),))
        held = [pool.apply(np.full, (MIB, 2))]
        with shoal.Pool(
            1, pools.remember, (held,), context=multiprocessing.get_context("fork")
        ) as heir:
            held.clear()
            for _ in range(3):
                pool.apply(echo, (np.full(MIB, 3),))
            assert pool.apply(lambda: set(np.unique(pools.state[0]))) == {1}
            assert heir.apply(lambda: set(np.unique(pools.state[0][0]))) == {2}


def test_one_item_may_hold_thousands_of_large_arrays():
    arrays = [np.full(8192, x) for x in range(3500)]
    with shoal.Pool(1) as pool:
        assert [each[-1] for each in pool.apply(echo, (arrays,))] == list(range(3500))


def test_a_result_may_be_over_2_gib():
    def make(size):
        array = np.zeros(size, "u1")
        array[:: 64 * MIB] = 1
        array[-1] = 2
        return array

    with shoal.Pool(1) as pool:
        result = pool.apply(make, (2**31 + 2,))
    assert (len(result), result[:: 64 * MIB].sum(), result[-1]) == (2**31 + 2, 33, 2)


def test_kept_results_do_not_use_up_descriptors(script):
    program = script("""
        import resource, numpy as np, shoal
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        def fill(x):
            return np.full(1 << 15, x)
        with shoal.Pool(2) as pool:
            kept = pool.map(fill, range(10_000))
        for x in range(10_000, 10_070):
            with shoal.Pool(1) as pool:
                kept.append(pool.apply(fill, (x,)))
        assert [each[-1] for each in kept] == list(range(10_070))
    """)
    output_of(sys.executable, program)


def test_data_that_finds_no_room_fails_its_own_item():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, 4 * MIB))

    with shoal.Pool(1, limit_files) as pool:
        large, small = pool.map(np.ones, [MIB, 1], return_exceptions=True)
    assert (large.index, "ulimit -f" in str(large), small) == (0, True, 1)


@pytest.mark.parametrize("method", pools.START_METHODS)
def test_a_shared_array_and_its_views_go_by_reference(method):
    early = shoal.shared_array(3, "i1")
    with shoal.Pool(
        2, pools.remember, (early,), context=multiprocessing.get_context(method)
    ) as pool:
        pool.apply(lambda: pools.state[0].fill(7))
        table = shoal.shared_array((4, 6), "f4")
        pool.starmap(lambda row, x: row.fill(x), zip(table[::-1, ::2], range(4), strict=True))
        pool.map(lambda x: table.T[1].__setitem__(x, 9), range(4))
        assert early.tolist() == [7] * 3
        assert table.tolist() == [[x, 9, x, 0, x, 0] for x in (3, 2, 1, 0)]
        assert not np.shares_memory(pool.apply(echo, (table,)), table)
        with pytest.raises(ValueError, match="read-only"):
            pool.apply(lambda view: view.fill(1), (np.broadcast_to(table, (2, 4, 6)),))
        # Nothing but the pool holds these.
        fresh = (np.add(x, 0, out=shoal.shared_array(2, int)) for x in range(300))
        assert list(pool.imap(sum, fresh)) == list(range(0, 600, 2))
        assert len(os.listdir("/proc/self/fd")) < 100


def test_a_worker_keeps_a_shared_array_mapped_only_while_the_parent_has_it():
    with shoal.Pool(1) as pool:
        worker = Path(f"/proc/{pool.apply(pools.pid_of)}/maps")
        kept, dropped = shoal.shared_array(9), shoal.shared_array(9)
        pool.map(len, [kept, dropped])
        pool.apply(abs, (1,))
        mapped = worker.read_text().count("shoal-shared-array")
        del dropped
        wait_for(lambda: worker.read_text().count("shoal-shared-array") == mapped - 1)


def test_impossible_shared_arrays_are_refused():
    assert shoal.shared_array((0, 3), int).shape == (0, 3)
    for kind, arguments in [
        (TypeError, (3, object)),
        (ValueError, (-1,)),
        (ValueError, (10**30,)),
        (MemoryError, ((10**15, 10**15),)),
    ]:
        with pytest.raises(kind):
            shoal.shared_array(*arguments)


def test_a_pool_does_not_wear_out_under_a_limit_on_file_sizes(script):
    program = script("""
        import resource, numpy as np, shoal
        resource.setrlimit(resource.RLIMIT_FSIZE, (32 << 20, 32 << 20))
        with shoal.Pool(1) as pool:
            for size, count in [(70_000, 100), (300_000, 40), (9 << 20, 1), (1 << 20, 20)] * 3:
                arrays = pool.map(np.negative, [np.full(size, x, "i1") for x in range(count)])
                assert all((each == -x).all() for x, each in enumerate(arrays))
                del arrays
    """)
    output_of(sys.executable, program)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_shared_arrays_work_in_a_process_that_has_dropped_root(script):
    program = script("""
        import multiprocessing, numpy as np, shoal
        def use_a_pool():
            with shoal.Pool(2, context=multiprocessing.get_context("fork")) as pool:
                for _ in range(20):
                    table = shoal.shared_array((4, 2))
                    pool.map(lambda row: row.fill(1), table)
                    assert table.sum() == 8
        use_a_pool()  # Another user may be unable to import.
        os.setgid(65534), os.setuid(65534)
        use_a_pool()
    """)
    output_of(sys.executable, program)


def test_a_shared_array_that_a_module_makes_is_shared_or_refused(script, tmp_path):
    for name in "early", "late":
        source = "import shoal\ntable = shoal.shared_array(2)\ndef fill(): table[1] = 5\n"
        (tmp_path / f"{name}.py").write_text(source)
    program = script("""
        import multiprocessing, shoal
        tables = [shoal.shared_array((2, 2), int) for _ in range(2)]
        tables[1][:] = 1
        def add(x, row=tables[1][1]):
            row[x] += 1
        def error_of(call):
            try:
                call()
            except shoal.Error as error:
                return str(error)

        if __name__ == "__main__":
            import early
            for method in "fork", "spawn", "forkserver":
                context = multiprocessing.get_context(method)
                tables[1][:], early.table[:] = 7, 0
                with shoal.Pool(1, maxtasksperchild=2, context=context) as pool:
                    pool.map(add, range(2), 1)
                    pool.apply(early.fill)
                    assert "module late" in error_of(lambda: pool.apply(exec, ["import late"]))
                    assert pool.apply(lambda: len(shoal.shared_array(3))) == 3
                assert [each.tolist() for each in tables] == [[[0, 0]] * 2, [[7, 7], [8, 8]]]
                assert early.table.tolist() == [0, 5]
            tables[0] = shoal.shared_array((2, 2), int)
            with shoal.Pool(1, context=context) as pool:
                assert "module __main__" in error_of(lambda: pool.apply(add, [0]))
    """)
    output_of(sys.executable, program)


def test_pytorchs_tensors():
    output_of(sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("tensor_suite.py"))
