"""With `by_rows`, shoal.tiled gives what the direct call does, alone and on a pool."""

import collections
import functools
import multiprocessing
import os
import random
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy._core.multiarray import get_handler_name
from numpy.lib.stride_tricks import sliding_window_view

import pools
import shoal
from jobs import output_of, wait_for

by_rows = functools.partial(shoal.tiled, by_rows=True)
Pair = collections.namedtuple("Pair", "low high")
DTYPES = ["?", "i1", "u2", ">i4", "i8", "f2", "f4", "f8", "c8", "c16"]
FUNCTIONS = [
    lambda a, b: a,
    lambda a, b: (a.conj() * a + 2 * b + 1) * 0.5,
    lambda a, b: a != b,
    lambda a, b: np.stack([a, b], axis=-1),
    lambda a, b: a.sum(axis=tuple(range(1, a.ndim))),
    lambda a, b: (b, np.zeros(a.shape, "f4") + abs(a), a.astype("U9")),
    lambda a, b: np.sort(a, axis=-1) if a.ndim > 1 else a.astype(object),
]


@pytest.fixture(scope="module")
def workers():
    with shoal.Pool(3) as pool:
        yield pool


@pytest.fixture(params=["alone", "pool"])
def pool(request):
    return request.getfixturevalue("workers") if request.param == "pool" else None


def shared(array):
    copy = shoal.shared_array(array.shape, array.dtype)
    copy[...] = array
    return copy


@st.composite
def arrays(draw, shape):
    """Of small integers, so that no order of rounding matters."""
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    order = draw(st.permutations(range(len(shape))))
    whole = np.random.default_rng(draw(st.integers(0, 99))).integers(
        0, 9, [shape[axis] * abs(steps[axis]) for axis in order]
    )
    whole = whole.astype(draw(st.sampled_from(DTYPES)))
    whole = shared(whole) if draw(st.booleans()) else whole
    return whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]


def assert_same(found, expected):
    assert type(found) is type(expected)
    pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
    for each, wanted in pairs:
        np.testing.assert_array_equal(each, wanted, strict=True)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(data=st.data())
def test_it_equals_the_direct_call(workers, data):
    rows = data.draw(st.integers(0, 40) | st.just(1500))
    shape = (rows, *data.draw(st.lists(st.integers(0, 5), max_size=2)))
    a, b, f = (
        data.draw(arrays(shape)),
        data.draw(arrays(shape)),
        data.draw(st.sampled_from(FUNCTIONS)),
    )
    options = dict(
        tile_bytes=data.draw(st.integers(1, 3000) | st.just("auto")),
        pool=data.draw(st.sampled_from([None, workers])),
    )
    expected = f(a, b)
    assert_same(by_rows(f, a, b, **options), expected)
    if not isinstance(expected, tuple):
        out = np.zeros_like(expected)
        out = shared(out) if out.dtype != object and data.draw(st.booleans()) else out
        assert by_rows(f, a, b, out=out, **options) is out
        assert_same(out, expected)


def longer(a):
    return (a.conj() * a + 2 * a - 1) * 0.5


@pytest.mark.parametrize("place", [np.array, shared])
def test_arrays_beyond_the_caches_are_exact_also_in_place(pool, place):
    a = place(np.random.default_rng(0).random((2501, 32, 64)).view(complex))
    expected = longer(a)
    assert np.array_equal(by_rows(longer, a, pool=pool), expected)
    by_rows(longer, a, out=a, pool=pool)
    assert np.array_equal(a, expected)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("rows", [33_000, 66_000, 132_000, 1_050_001])
def test_complex_products_round_as_in_the_whole_array(pool, dtype, rows):
    a, b = np.random.default_rng(0).random((2, 2 * rows)).view(complex).astype(dtype)
    for size in ("auto", 1 << 20):
        found = by_rows(lambda x, y: x * y.conj(), a, b, pool=pool, tile_bytes=size)
        expected = a * b.conj()
        assert np.array_equal(found, expected)


@pytest.mark.parametrize("place", [np.array, shared])
@pytest.mark.parametrize(
    ("read", "written"),
    [
        (lambda x: x[:-1], lambda x: x[1:]),
        (lambda x: x[1:], lambda x: x[:-1]),
        (lambda x: x, lambda x: x[::-1]),
        (lambda x: x, lambda x: x.T),
        (lambda x: x.T, lambda x: x.T),
        (lambda x: sliding_window_view(x.ravel(), 3, writeable=True),) * 2,
        (lambda x: x[:, :-1], lambda x: x[:, 1:]),
        (lambda x: x.ravel()[:-30].reshape(-1, 30), lambda x: x.ravel()[1:-29].reshape(-1, 30)),
        (lambda x: np.broadcast_to(x[0], x.shape), lambda x: x),
    ],
)
def test_out_may_overlap_an_input_in_any_way(pool, place, read, written):
    expected = np.arange(900.0).reshape(30, 30)
    x = place(expected)
    written(expected)[...] = read(expected) + 0.5  # Adding 1 would undo a shift by one element.
    by_rows(lambda a: a + 0.5, read(x), out=written(x), pool=pool, tile_bytes=500)
    assert_same(x, expected)


def test_outputs_may_swap_inputs_be_named_or_be_cast(pool):
    a, b = shared(np.arange(50.0)), -np.arange(50.0)
    options = dict(pool=pool, tile_bytes=64)
    by_rows(lambda x, y: (y, x), a, b, out=(a, b), **options)
    assert_same((a, b), (-np.arange(50.0), np.arange(50.0)))
    assert_same(by_rows(Pair, a, b, **options), Pair(a, b))
    assert_same(by_rows(abs, list(a), out=np.empty(50, "f4"), **options), b.astype("f4"))
    assert by_rows(lambda x: x.fill(7), a, **options) is None
    assert (a == 7).all()


def test_memory_mapped_files_go_in_and_out(pool, tmp_path):
    values = np.arange(300_000.0).reshape(-1, 3)
    np.save(tmp_path / "in.npy", values)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", "f8", (len(values),))
    source = np.load(tmp_path / "in.npy", mmap_mode="r")
    assert by_rows(lambda a: a.sum(axis=1), source, out=out, pool=pool) is out
    assert_same(np.load(tmp_path / "out.npy"), values.sum(axis=1))


SQUARE = np.ones((64, 8))


@pytest.mark.parametrize(
    ("f", "inputs", "options", "error", "part"),
    [
        (np.add, [SQUARE, SQUARE[1:]], {}, ValueError, "array 1 has length 63, but array 0 has 64"),
        (np.add, [SQUARE, 2], {}, TypeError, "array 1 is a int"),
        (abs, [np.array(1)], {}, ValueError, "no axis"),
        (abs, [], {}, TypeError, "at least one array"),
        (abs, [SQUARE], dict(tile_bytes=0), ValueError, "tile_bytes"),
        (lambda a: a[1:], [SQUARE], {}, ValueError, "one row for each row"),
        (lambda a: a.sum(), [SQUARE], {}, ValueError, "one row for each row"),
        (lambda a: a.sum(axis=0), [SQUARE], {}, ValueError, "one row for each row"),
        (lambda a: a.sum(axis=0), [SQUARE], dict(out=np.ones(64)), ValueError, "one row for each"),
        (lambda a: a @ a.T, [SQUARE], {}, ValueError, "for the first tile"),
        (np.emath.sqrt, [np.arange(200.0, -9, -1)], {}, ValueError, "complex128 rows"),
        (np.ma.log, [SQUARE], {}, TypeError, "not a MaskedArray"),
        (abs, [SQUARE], dict(out=np.ones((63, 8))), ValueError, "needs 64 rows"),
        (lambda a: a[:, :1], [SQUARE], dict(out=np.ones((64, 8))), ValueError, "but out has"),
        (abs, [SQUARE], dict(out=np.ones((64, 8), int)), TypeError, "cannot hold"),
        (np.modf, [SQUARE], dict(out=np.ones((64, 8))), ValueError, "2 arrays, but out holds 1"),
        (abs, [SQUARE], dict(out=np.broadcast_to(1.0, (64, 8))), ValueError, "read-only"),
        (lambda a: 1 // int(a[-1] < 150) * a, [np.arange(200)], {}, ZeroDivisionError, "zero"),
    ],
)
def test_mistakes_are_errors(pool, f, inputs, options, error, part):
    with pytest.raises(error, match=part):
        by_rows(f, *inputs, **(dict(pool=pool, tile_bytes=512) | options))
    assert get_handler_name() == "default_allocator"


def test_the_allocator_is_only_for_this_call_and_outlasts_it():
    kept, elsewhere = [], []

    def f(a):
        kept.append(a + 1)
        thread = threading.Thread(target=lambda: elsewhere.append(get_handler_name()))
        thread.start()
        thread.join()
        return by_rows(np.negative, a, tile_bytes=20_000)

    result = by_rows(f, np.arange(50_000.0), tile_bytes=80_000)
    assert_same(result, -np.arange(50_000.0))
    assert {get_handler_name(result), get_handler_name(), *elsewhere} == {"default_allocator"}
    assert get_handler_name(kept[-1]) == "shoal_tiles"
    assert_same(np.concatenate(kept), np.arange(50_000.0) + 1)
    kept[-1].resize(90_000, refcheck=False)
    assert kept[-1][9_999] == 50_000


def test_temporaries_are_reused_and_each_row_runs_once(script):
    program = script("""
        import functools, resource, numpy as np, shoal
        by_rows = functools.partial(shoal.tiled, by_rows=True)
        a, out = np.ones((2, 4096, 1024), complex)
        rows, faults = [], []
        def f(x):
            rows.append(len(x))
            faults.append(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)
            return (x.conj() * x + 2 * x - 1) * 0.5
        by_rows(f, a, out=out, tile_bytes=3 << 17)
        assert faults[-1] - faults[5] < 100, faults
        rows.clear()
        by_rows(f, a, out=out)
        assert sum(rows) == 4096 and len(set(rows[:-1])) > 1, rows
    """)
    output_of(sys.executable, program)


def where(a):
    time.sleep(0.01)
    return np.full(len(a), os.getpid())


def test_workers_take_the_tiles_and_a_standard_pool_is_refused(workers):
    pids = by_rows(where, np.zeros(200), pool=workers, tile_bytes=16)
    assert len(set(pids) - {os.getpid()}) == len(set(pids)) > 1
    with multiprocessing.Pool(1) as standard, pytest.raises(TypeError, match=r"shoal\.Pool"):
        by_rows(abs, SQUARE, pool=standard)


def test_an_error_stops_the_workers_and_keeps_nothing_alive(workers):
    def f(a, seen):
        seen[...] = True
        time.sleep(0.01)
        return 1 / (a - 1)

    a, seen, out = shared(np.arange(3000.0)), shared(np.zeros(3000, bool)), shared(np.zeros(3000))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        by_rows(f, a, seen, out=out, pool=workers, tile_bytes=1)
    assert seen.sum() < 1000
    reference = weakref.ref(out)
    del out
    wait_for(lambda: reference() is None)


def test_nothing_is_stored_after_ctrl_c(script):
    program = script("""
        import functools, numpy as np, shoal
        by_rows = functools.partial(shoal.tiled, by_rows=True)
        def f(a, parent=os.getpid()):
            if a[0] == 0:
                os.kill(parent, signal.SIGINT)
            while not gate[0]:
                time.sleep(0.01)
            return a + 1
        a, out, gate = (shoal.shared_array(size) for size in (200, 200, 1))
        a[:] = range(200)
        pool = shoal.Pool(2)
        try:
            by_rows(f, a, out=out, pool=pool, tile_bytes=80)
        except KeyboardInterrupt:
            gate[0] = 1
        pool.close()
        pool.join()
        say(out.sum())
    """)
    assert output_of(sys.executable, program) == "0.0\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_crash_is_an_error_and_a_retry_applies_nothing_twice(method, tmp_path):
    def double(a):
        if 17 in a and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            pools.die()
        return 2 * a

    context = multiprocessing.get_context(method)
    a = shared(np.arange(1, 400, 2))
    with shoal.Pool(2, context=context, retries=1) as pool:
        by_rows(double, a, out=a, pool=pool, tile_bytes=16)
        with pytest.raises(ValueError, match="read-only"):
            by_rows(lambda x: x.fill(0), a, pool=pool)
    assert_same(a, np.arange(2, 800, 4))
    (tmp_path / "died").unlink()
    with shoal.Pool(2, context=context) as pool, pytest.raises(shoal.WorkerError, match="SIGKILL"):
        by_rows(double, np.arange(200), pool=pool, tile_bytes=16)


@pytest.mark.parametrize("place", [np.array, shared])
def test_out_may_overlap_an_array_that_is_bound_to_f(pool, place):
    frames = place(np.arange(600.0).reshape(100, 6))
    expected, dark = frames - frames[0], frames[0]
    by_rows(lambda rows: rows - dark, frames, out=frames, pool=pool, tile_bytes=100)
    assert_same(frames, expected)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("result", [lambda x: None, lambda x: x.sum(axis=1)])
def test_changes_to_a_tile_reach_its_array(pool, order, result):
    def clean(rows, _):
        rows[missing := np.isnan(rows)] = 0
        return result(missing)

    a = np.ones((200, 8), order=order)
    a[::10, 3] = np.nan
    expected = np.nan_to_num(a)
    by_rows(clean, a, np.broadcast_to(1, 200), pool=pool, tile_bytes=500)
    assert_same(a, expected)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_gives_each_of_its_numbers_once(pool, make):
    def noise(generator):
        return lambda rows: np.array([generator.random() for _ in rows])

    f, reference, a = noise(make(1)), noise(make(1)), np.zeros(300)
    for _ in range(2):
        assert_same(by_rows(f, a, pool=pool, tile_bytes=80), reference(a))


def test_a_change_to_a_bound_array_is_never_lost(workers):
    def counting(counts):
        return lambda rows: np.add.at(counts, rows, 1)

    a, counts = np.arange(300) % 3, np.zeros(3)
    with pytest.raises(ValueError, match="changes an array that is bound"):
        by_rows(counting(counts), a, pool=workers, tile_bytes=80)
    by_rows(counting(counts), a, tile_bytes=80)
    assert counts.tolist() == [100] * 3
    large = np.zeros(200_000)
    with pytest.raises(ValueError, match="read-only"):
        by_rows(
            lambda x: large.fill(1) if 299 in x else None,
            np.arange(300),
            pool=workers,
            tile_bytes=8,
        )


def test_other_state_that_keeps_changing_on_a_pool_is_an_error_but_a_cache_is_not(workers):
    import scipy.stats
    import torch

    def counting(rows):
        counts["rows"] += len(rows)

    def caching(rows):
        return rows * cache.setdefault("gain", 2) + normal.cdf(0)

    counts, cache, generator = collections.Counter(), {}, torch.Generator()
    a, normal, options = np.ones(300), scipy.stats.norm(), dict(pool=workers, tile_bytes=80)
    lazily = functools.cache(lambda: np.random.default_rng(0))
    normal.random_state = np.random.default_rng(0)
    for f, part in [
        (lambda rows: lazily().random(len(rows)), "new generator"),
        (counting, "keeps changing an object"),
        (lambda rows: normal.rvs(len(rows)), "random numbers"),
    ]:
        with pytest.raises(ValueError, match=part):
            by_rows(f, a, **options)
    assert_same(by_rows(caching, a, **options), a * 2.5)
    drawn = by_rows(lambda x: torch.rand(len(x), generator=generator).numpy(), a, **options)
    assert len(set(drawn)) == len(a)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_see_the_callers_variables_and_keep_their_initializers(script, tmp_path, method):
    (tmp_path / "settings.py").write_text("offset = 0\ndef shifted(x): return x + offset\n")
    program = script("""
        import multiprocessing, threading, numpy as np, settings, shoal
        gain, table, own, lock = 1, np.zeros(1), None, threading.Lock()
        loaded, MISSING = None, object()
        class Config:
            power = 1
        def start():
            global own
            own = 1000
        def scaled(rows, factor=MISSING):
            global loaded
            if loaded is None:
                loaded = os.open(f"{__file__}.{os.getpid()}", os.O_CREAT | os.O_EXCL)
            with lock:
                return rows * (gain if factor is MISSING else factor) ** getattr(Config, "power")
        def f(rows):
            return settings.shifted(scaled(rows)) + table[0] + own
        def read_gain():
            return gain
        if __name__ == "__main__":
            with shoal.Pool(2, start, context=multiprocessing.get_context(sys.argv[1])) as pool:
                for gain in (2, 3):
                    Config.power, settings.offset, table[0] = 2, 10 * gain, 100 * gain
                    found = shoal.tiled(f, np.ones(99), pool=pool, tile_bytes=80, by_rows=True)
                    say(*np.unique(found))
                say(pool.apply(read_gain))
    """)
    assert output_of(sys.executable, program, method).split() == ["1224.0", "1339.0", "1"]
