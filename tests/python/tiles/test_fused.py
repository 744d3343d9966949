"""What is fused, and what that takes in memory and threads."""

import functools
import logging
import math
import multiprocessing
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from fusing import MIB, SHAPE, assert_same, logged, noise, passes_of, peak_of

import shoal
from jobs import SHOAL, output_of

BOUND = noise(seed=2)


def chain(a, b):
    return (a * b + 3 * a - b) * (a - 0.5)


def named_steps(a, b):
    t = np.exp(-a)
    u = t * t
    u += b
    u **= 2
    np.maximum(u, t, out=u)
    return u


def into_a_new_array(a, b):
    result = np.zeros_like(a)
    change = a[2:] + a[:-2] - 2 * a[1:-1]
    result[1:-1] = b[1:-1] + 0.1 * change
    return result


def unpacking(a, b):
    x, y = a.reshape(2, -1)
    return np.sqrt(x * x + y * y)


@functools.lru_cache
def gain_of(name):
    return len(name)


@functools.singledispatch
def talkative(a, b):
    logging.getLogger(__name__).debug("the shape is %s", a.shape)
    if a.ndim > 2:
        warnings.warn("too many axes", stacklevel=1)
    return a * gain_of("two") + b


class Model:
    def __init__(self):
        self.gain, self.unrelated = 3, sys

    def __call__(self, a, b):
        return self.scaled(a) + b if isinstance(a, np.ndarray) else None

    def scaled(self, a):
        return a * self.gain + math.pi


CHAINS = {
    "arithmetic": chain,
    "functions": lambda a, b: np.exp(-a * a) * np.cos(b) + a**0.5,
    "where and clip": lambda a, b: np.clip(np.where(a > b, a * 2, 0) - b, 0.1, 0.9),
    "casts": lambda a, b: (a * 100).astype(np.int16) // 7 + (b > 0.5) * 1j,
    "a stencil": lambda a, b: a[2:, 1:-1] + a[:-2, 1:-1] - 2 * a[1:-1, 2:] * b[1:-1, :-2],
    "several results": lambda a, b: (a * b + 1, *np.modf(a * 10 - b), a > b),
    "a row and a column": lambda a, b: (a - b[0]) * b[:, :1] + 1,
    "a bound array": lambda a, b: (a * BOUND + b) * 2 - 1,
    "named steps": named_steps,
    "an assignment": into_a_new_array,
    "unpacking": unpacking,
    "decorators and logging": talkative,
    "an object": Model(),
    "a partial": functools.partial(lambda a, b, k: a * k + b, k=2),
}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_takes_one_pass_and_only_its_results_memory(name, order):
    f, (a, b) = CHAINS[name], (np.asarray(noise(seed=seed), order=order) for seed in range(2))
    found, passes = passes_of(f, a, b)
    assert_same(found, f(a, b))
    assert len(passes) == 1
    needed = sum(each.nbytes for each in (found if isinstance(found, tuple) else [found]))
    copied = a.nbytes if (name, order) == ("unpacking", "F") else 0
    assert peak_of(lambda: shoal.tiled(f, a, b)) < needed + copied + MIB


def test_slices_of_a_cheap_value_need_no_temporary_and_its_edges_still_warn():
    def f(a):
        inverse = 1 / a
        return inverse[2:-1] - inverse[1:-2]

    a = noise()
    assert peak_of(lambda: shoal.tiled(f, a)) < a.nbytes + MIB
    a[0, 5] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero") as caught:
        found = shoal.tiled(f, a)
    assert [(x.filename, x.lineno) for x in caught] == [(__file__, f.__code__.co_firstlineno + 1)]
    with np.errstate(divide="ignore"):
        assert_same(found, f(a))


def test_changes_in_place_take_one_pass_and_no_memory():
    def f(a, b):
        a *= 2
        a += b * b
        np.sqrt(a, out=a)
        return a

    a, b = noise(), noise(seed=1)
    expected = f(a.copy(), b)
    found, passes = passes_of(f, a, b)
    assert found is a
    assert_same(a, expected)
    assert len(passes) == 1
    assert peak_of(lambda: shoal.tiled(f, a, b)) < MIB


def test_a_stencil_in_place_takes_one_temporary():
    def f(u):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        u[1:-1] += 0.1 * (u[2:] - u[:-2])

    a, expected = noise(), noise()
    f(expected)
    assert peak_of(lambda: shoal.tiled(f, a)) < a.nbytes + MIB
    assert_same(a, expected)


def test_out_needs_no_temporary_and_may_overlap_anything():
    a, b, out = noise(), noise(seed=1), np.empty(SHAPE, "f4")
    assert peak_of(lambda: shoal.tiled(chain, a, b, out=out)) < MIB
    assert_same(out, chain(a, b).astype("f4"))
    expected, dark = a - a[0], a[0]
    assert shoal.tiled(lambda x: (x - dark) * 1, a, out=a) is a
    assert_same(a, expected)
    expected = chain(b, b)
    shoal.tiled(chain, b, b, out=b[::-1])
    assert_same(b[::-1].copy(), expected)


@pytest.mark.parametrize("axis", [None, 0, 1, -1, (0, 2), (1, 2)])
@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "any", "all"])
@pytest.mark.parametrize("shape", [(200, 100, 100), (3, 200_000, 4)])
def test_a_reduction_needs_no_temporary(shape, name, axis):
    def f(a):
        values = (a * 8).astype(int) * a.dtype.type(0.5)  # No sum of these is rounded.
        return reduce(values > 0.9 if name in ("any", "all") else values, axis=axis)

    reduce, a = getattr(np, name), noise(shape[::-1]).T if axis == 1 else noise(shape)
    expected = f(a)
    assert_same(shoal.tiled(f, a), expected)
    assert peak_of(lambda: shoal.tiled(f, a)) < expected.nbytes + MIB


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sums_are_rounded_once_whatever_the_threads(dtype, axis):
    a = ((noise((700, 90)) - 0.6) * 10 ** (6 * noise((700, 90), 1))).astype(dtype)
    a = a + 1j * a[::-1] if a.dtype.kind == "c" else a
    found = [
        shoal.tiled(lambda x: (x * 2).sum(axis), a, tile_bytes=2000, threads=count)
        for count in (1, 2, 7)
    ]
    assert found[0].tobytes() == found[1].tobytes() == found[2].tobytes()
    lines = (2 * a).reshape(1, -1) if axis is None else np.moveaxis(2 * a, axis, -1)
    for part in (np.real, np.imag):
        exact = [float(sum(map(Fraction, line))) for line in part(lines[:20]).tolist()]
        assert part(np.ravel(found[0])[:20]).tolist() == np.array(exact, part(a).dtype).tolist()


@pytest.mark.parametrize("values", [[np.inf], [np.inf, -np.inf], [np.nan], [1e308, 1e308]])
def test_sums_that_are_not_finite_are_numpys(values):
    def outcome(call):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return repr(call(lambda x: (x * 1).sum(), a)), [str(each.message) for each in caught]

    a = noise()
    a[7, : len(values)] = values
    assert outcome(shoal.tiled) == outcome(lambda f, x: f(x))


def accumulate(a):
    total = a * 1
    for shift in range(6):
        total = total + np.roll(a, shift)
    return total


def softmax(a):
    t = np.exp(a)
    return t / t.max()


@pytest.mark.parametrize(
    "f",
    [
        accumulate,
        softmax,
        lambda a: -np.cumsum(a, 0),
        lambda a: np.sqrt(np.cumsum(a, 0) * np.sort(a)) > 3,
        lambda a: np.roll(a, 1) + np.roll(a, -1) - 2 * a,
        lambda a: np.ones(a.shape) * a + 1,
        lambda a: (a - a.mean(0)) / a.std(0),
        lambda a: np.asarray(a * 2) + 1,
        lambda a: np.where(np.sort(a) > 0.5, np.ones(a.shape), 0),
    ],
)
def test_other_functions_take_no_more_memory_than_the_direct_call(f):
    a = noise()
    assert_same(shoal.tiled(f, a, tile_bytes=8192), f(a))
    assert peak_of(lambda: shoal.tiled(f, a, tile_bytes=8192)) < peak_of(lambda: f(a)) + MIB // 2


def test_a_costly_value_that_is_used_again_is_computed_once():
    assert " ".join(passes_of(softmax, noise())[1]).count("exp") == 1


def test_a_long_loop_keeps_the_record_short():
    def f(a, count):
        for _ in range(count):
            a = a * 0.5 + row
        return a

    a, row = noise((40, 50)), noise(50)
    assert_same(shoal.tiled(f, a, 500, tile_bytes=4000), f(a, 500))
    short, long = (
        peak_of(functools.partial(shoal.tiled, f, a, n, tile_bytes=4000)) for n in (200, 2000)
    )
    assert long < 1.5 * short


def test_a_loop_over_elements_soon_gets_the_true_array():
    def f(a):
        for i in range(1, 3000):
            a[i] = a[i - 1] * 0.5 + 1
        return a * 2

    a = noise(2_000_000)
    with logged() as lines:
        assert_same(shoal.tiled(f, a.copy()), f(a))
    assert 0 < len(lines) < 50


def test_a_loop_of_steps_that_do_not_pay_is_soon_left_to_numpy():
    def f(a):
        weights = np.exp(a).max(0)
        for _ in range(2000):
            weights = weights * 0.5 + 1
        return weights

    a = noise((8, 40_000))
    with logged() as lines:
        assert_same(shoal.tiled(f, a), f(a))
    assert 0 < len(lines) < 50


def threads_of(**options):
    (line,) = passes_of(chain, *noise((2, *SHAPE)), **options)[1]
    return int(line.split("threads: ")[1].split(":")[0])


def test_threads_follow_the_argument_the_pool_and_the_size():
    assert [threads_of(threads=count) for count in (1, 3)] == [1, 3]
    assert threads_of() == min(shoal.cpu_count(), 26)
    with shoal.Pool(3) as pool:
        assert threads_of(pool=pool) == 3
    with shoal.Pool(shoal.cpu_count()) as pool:
        assert pool.apply(threads_of) == 1
    assert "threads: 1" in passes_of(chain, *noise((2, 5000)), tile_bytes=800)[1][0]


def test_ranks_keep_to_their_share(script):
    program = script("""
        import logging, numpy as np, shoal
        logging.basicConfig(level=logging.DEBUG, stream=sys.stdout, format="%(message)s")
        shoal.tiled(lambda a: a * a + 1, np.ones(2_000_000))
    """)
    lines = output_of(SHOAL, "run", "-n", shoal.cpu_count(), program).splitlines()
    assert set(lines) == {"fused on (2000000,), threads: 1: multiply, add"}


def check_chain(seed):
    a, b = noise(seed=seed), noise(seed=seed + 1)
    assert_same(shoal.tiled(chain, a, b, threads=3), chain(a, b))


def test_it_works_in_many_threads_and_in_children_that_are_forked_meanwhile():
    with ThreadPoolExecutor(3) as threads, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        check_chain(0)
        calls = [threads.submit(check_chain, seed) for seed in range(9)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map_async(check_chain, range(2)).get(100)
        assert [each.result() for each in calls] == [None] * 9


@pytest.mark.parametrize("handler", ["signal.default_int_handler", "fork_and_stop"])
def test_ctrl_c_ends_an_endless_call_and_leaves_kept_values_whole(script, handler):
    program = script(f"""
        import numpy as np, shoal
        def fork_and_stop(*_):
            if child := os.fork():
                os.waitpid(child, 0)
                raise KeyboardInterrupt
        kept = []
        def f(a, small):
            kept.append(small * 2)
            return np.sin(a).sum()
        signal.signal(signal.SIGALRM, {handler})
        tiled = shoal.tiled
        signal.setitimer(signal.ITIMER_REAL, 1)
        try:
            tiled(f, np.broadcast_to(np.ones(1), 1 << 50), np.ones(1 << 20), threads=4)
        except shoal.Error:
            os._exit(0)
        except KeyboardInterrupt:
            say(type(kept[0]).__name__, kept[0].sum())
    """)
    assert output_of(sys.executable, program) == "ndarray 2097152.0\n"


@pytest.mark.parametrize(
    ("f", "options", "error", "part"),
    [
        (3, {}, TypeError, "callable"),
        (abs, dict(threads=0), ValueError, "threads must be"),
        (abs, dict(threads=1.5), TypeError, "threads must be"),
        (abs, dict(pool=2), TypeError, r"shoal\.Pool"),
        (
            lambda a: a[1:] * 2,
            dict(out=np.zeros(SHAPE)),
            ValueError,
            r"shape \(999, 2000\), but out",
        ),
        (lambda a: a * 2 + 1, dict(out=np.zeros(SHAPE, int)), TypeError, "cannot hold"),
        (lambda a: (a * 2, a), dict(out=np.zeros(SHAPE)), ValueError, "2 arrays, but out holds 1"),
        (np.ma.log, dict(out=np.zeros(SHAPE)), TypeError, "not a MaskedArray"),
        (
            lambda a: a + 1 / (a - a),
            dict(out=np.zeros(SHAPE)),
            FloatingPointError,
            "divide by zero",
        ),
    ],
)
def test_mistakes_are_errors_and_leave_out_as_it_was(f, options, error, part):
    with np.errstate(all="raise"), pytest.raises(error, match=part):
        shoal.tiled(f, noise(), **options)
    assert not np.any(options.get("out"))
