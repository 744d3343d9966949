"""Compares operations on arbitrary views with NumPy. All ranks draw the same examples.

Each shape of job draws its own. SHOAL_TEST_EXAMPLES gives their number.
"""

import functools
import os

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import shoal
from jobs import on_ranks

EXACT = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATING = ["float16", bfloat16, "float32", "float64"]
REDUCTIONS = [
    *(
        (dtype, op)
        for dtype in EXACT
        for op in ["sum", "prod", "min", "max", "band", "bor", "bxor"]
    ),
    *((dtype, op) for dtype in FLOATING for op in ["sum", "prod", "min", "max", "avg"]),
    *((dtype, op) for dtype in ["complex64", "complex128"] for op in ["sum", "prod", "avg"]),
]
UFUNCS = dict(
    sum=np.add,
    avg=np.add,
    prod=np.multiply,
    min=np.minimum,
    max=np.maximum,
    band=np.bitwise_and,
    bor=np.bitwise_or,
    bxor=np.bitwise_xor,
)


def serial(inputs, op):
    dtype = inputs[0].dtype
    wide = np.float32 if dtype in (np.float16, bfloat16) else dtype
    total = functools.reduce(UFUNCS[op], [each.astype(wide) for each in inputs])
    if op == "avg":
        total = (total.view(total.real.dtype) / len(inputs)).view(total.dtype)
    return total.astype(dtype)


def random_values(random, shape, dtype):
    """Small whole numbers, whose complex products are exact however NumPy forms them."""
    values = random.integers(-3, 4, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * random.integers(-3, 4, shape)
    return values.astype(dtype)


def scattered(random, values):
    """`values` in a view with random steps and order of axes, and the zeroed array around it."""
    order = random.permutation(values.ndim)
    steps = random.choice([1, 1, 1, -1, 2], values.ndim)
    base = np.zeros(np.take(values.shape, order) * np.abs(steps), values.dtype)
    view = base[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = values
    return view, base


@on_ranks(1, 2, 3, 5, 8)
def test_operations_on_any_view_equal_the_serial_result(g):
    @seed(f"{g.size} ranks on {shoal.setup().node_count} nodes")
    @settings(
        max_examples=int(os.environ.get("SHOAL_TEST_EXAMPLES", 40)),
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        reduction=st.sampled_from(REDUCTIONS),
        rows=st.sampled_from([0, 1, 2, 3, 17, 260]),
        rest=st.lists(st.sampled_from([0, 1, 2, 5, 5, 16]), max_size=2),
        root=st.integers(0, g.size - 1),
        seed=st.integers(0, 2**32),
        background=st.booleans(),
    )
    def check(reduction, rows, rest, root, seed, background):
        dtype, op = reduction
        shape = (rows * g.size, *rest)
        common, own = np.random.default_rng(seed), np.random.default_rng([seed, g.rank])
        inputs = [random_values(common, shape, dtype) for _ in range(g.size)]
        mine, total, is_root = inputs[g.rank], serial(inputs, op), g.rank == root
        part = slice(rows * g.rank, rows * (g.rank + 1))

        def expect(expected, call, *arguments, in_place=False, **options):
            x, base = scattered(own, mine)
            result = call(x, *arguments, **options, async_op=background)
            result = result.wait() if background else result
            assert (result is x) == in_place
            assert_array_equal(result, expected, strict=True)
            assert np.count_nonzero(base) == np.count_nonzero(x), "wrote outside the view"
            assert in_place or np.array_equal(x, mine)

        expect(total, g.all_reduce, op, in_place=True)
        expect(total if is_root else mine, g.reduce, root, op, in_place=True)
        expect(inputs[root], g.broadcast, root, in_place=True)
        joined = np.concatenate(inputs)
        expect(joined, g.all_gather)
        expect(joined, g.all_gather, out=scattered(own, np.zeros_like(joined))[0])
        expect(joined if is_root else None, g.gather, root)
        expect(total[part], g.reduce_scatter, op)
        expect(total[part], g.reduce_scatter, op, out=scattered(own, np.zeros_like(mine[part]))[0])
        expect(np.concatenate([each[part] for each in inputs]), g.all_to_all)
        expect(inputs[root][part], lambda x, **o: g.scatter(x if is_root else None, root, **o))
        expect(inputs[root], lambda x, **o: g.share(x if is_root else None, root, **o))

        sent = g.send(scattered(own, mine)[0], (g.rank + 1) % g.size, async_op=True)
        received, _ = scattered(own, mine)
        assert g.recv(received, (g.rank - 1) % g.size) == (g.rank - 1) % g.size
        assert_array_equal(received, inputs[g.rank - 1])
        assert sent.wait() is None

    check()
