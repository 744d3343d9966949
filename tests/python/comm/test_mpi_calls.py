"""The calls that programs written for MPI need: numbers, uneven parts, objects and records."""

import functools
import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shoal
from jobs import on_ranks

OPERATORS = dict(sum=operator.add, prod=operator.mul, min=min, max=max, bxor=operator.xor)


@on_ranks(1, 3)
def test_numbers_reduce_as_python_would(g):
    for values in (
        [0.1, 0.2, 1e-17],
        [3, -4, 5],
        [2**70, 1, -(2**53) - 1],
        [0, 2.5, 1],
        [True, True, False],
        [1j, 2.0, 3],
        [math.inf, 1, -0.0],
    ):
        values = values[: g.size]
        for op, combine in OPERATORS.items():
            if op == "bxor" and not all(isinstance(each, int) for each in values):
                continue
            if op in ("min", "max") and isinstance(values[0], complex):
                continue
            expected = functools.reduce(combine, values)
            total = g.all_reduce(values[g.rank], op)
            assert total == expected or (total != total and expected != expected), (values, op)
            if len(set(map(type, values))) == 1 and g.size > 1:
                assert type(total) is type(expected), (values, op)
    assert g.all_reduce(g.rank, "avg") == (g.size - 1) / 2
    assert math.isnan(g.all_reduce(math.nan if g.rank == 0 else 1, "max"))
    assert g.all_reduce(1.5, async_op=True).wait() == 1.5 * g.size
    assert g.reduce(g.rank + 1, g.size - 1) == (
        sum(range(g.size + 1)) if g.rank == g.size - 1 else g.rank + 1
    )


@on_ranks(2)
def test_numpys_numbers_keep_their_type(g):
    for kind in (np.float64, np.float32, np.int64, np.uint8, np.complex64):
        total = g.all_reduce(kind(g.rank + 1))
        assert (total, type(total)) == (3, kind)
    for value in (7, -0.0, 2**80, True, 1j, np.float32(0.1)):
        copy = g.broadcast(value if g.rank == 1 else 0, 1)
        assert (repr(copy), type(copy)) == (repr(value), type(value))
    with pytest.raises(TypeError, match="no `out`"):
        g.all_reduce(1.0, out=np.zeros(1))
    with pytest.raises(ValueError, match='float has no reduction "bor"'):
        g.all_reduce(1.0, "bor")
    with pytest.raises(shoal.MismatchError):
        g.all_reduce(1.0 if g.rank else np.ones(2))


@on_ranks(1, 3)
def test_out_gets_the_result_and_the_input_is_left_alone(g):
    for length in (3, 300_000):
        x = np.arange(length * 2.0).reshape(length, 2) + g.rank
        x.flags.writeable = False
        total = sum(x - g.rank + rank for rank in range(g.size))
        out = np.zeros((length, 4))[:, ::2]
        assert g.all_reduce(x, out=out) is out
        assert_array_equal(out, total)
        out = np.zeros_like(x)
        g.reduce(x, 0, out=out, async_op=True).wait()
        assert_array_equal(out, total if g.rank == 0 else 0)
        stacked = np.zeros((g.size, length, 2))
        assert g.gather(x, out=stacked) is (stacked if g.rank == 0 else None)
        if g.rank == 0:
            assert_array_equal(stacked.sum(axis=0), total)
        assert g.scatter(stacked.reshape(-1, 2), out=out) is out
        assert_array_equal(out, x)
    with pytest.raises(ValueError, match="all_reduce"):
        g.all_reduce(x, out=np.zeros(5))


@on_ranks(1, 3)
def test_ranks_may_have_different_numbers_of_rows(g):
    for scale in (1, 20_000):
        counts = [each * scale for each in (2, 0, 3)[: g.size]]
        whole = np.arange(sum(counts) * 3).reshape(-1, 3)
        mine = np.split(whole, np.cumsum(counts))[g.rank]
        assert_array_equal(g.all_gather(mine, uneven=True), whole)
        gathered = g.gather(mine, g.size - 1, uneven=True, async_op=True).wait()
        assert_array_equal(gathered, whole if g.rank == g.size - 1 else None)
        is_root = g.rank == 0
        assert_array_equal(g.scatter(whole if is_root else None, counts=counts), mine)
        assert_array_equal(g.scatter(whole, counts=counts if is_root else None), mine)
        assert_array_equal(g.reduce_scatter(whole, counts=np.array(counts)), mine * g.size)
        received = g.all_to_all(whole + g.rank, counts=counts)
        assert_array_equal(received, np.concatenate([mine + rank for rank in range(g.size)]))


@on_ranks(2)
def test_tensors_may_too(g):
    import torch

    gathered = g.all_gather(torch.full((g.rank + 1, 2), g.rank, dtype=torch.bfloat16), uneven=True)
    assert gathered.dtype == torch.bfloat16
    assert gathered.tolist() == [[0, 0], [1, 1], [1, 1]]
    assert g.all_to_all(torch.arange(3), counts=torch.tensor([1, 2])).tolist() == (
        [1, 2, 1, 2] if g.rank else [0, 0]
    )


@on_ranks(2)
def test_bad_counts_are_refused_and_rows_must_look_alike(g):
    x = np.ones((3, 2))
    for counts in ([3], [1, 1], [4, -1], [1.5, 1.5]):
        with pytest.raises((TypeError, ValueError), match="counts"):
            g.all_to_all(x, counts=counts)
    with pytest.raises(shoal.MismatchError):
        g.split(0).all_gather(np.ones((2, 3)) if g.rank else x, uneven=True)
    with pytest.raises(shoal.MismatchError):
        g.split(0).reduce_scatter(x, counts=[1, 2] if g.rank else [2, 1])


@on_ranks(1, 3)
def test_a_halo_exchange_needs_no_case_for_the_edges(g):
    up = g.rank - 1 if g.rank > 0 else shoal.NO_RANK
    down = g.rank + 1 if g.rank < g.size - 1 else shoal.NO_RANK
    for width in (2, 50_000):
        grid = np.full((width, 3), float(g.rank))
        assert g.sendrecv(grid[:, 1], down, grid[:, 0], up) == up
        works = [g.recv(grid[:, 2], down, async_op=True), g.send(grid[:, 1], up, async_op=True)]
        assert shoal.wait_all(works) == [down, None]
        assert (grid == [max(g.rank - 1, 0), g.rank, min(g.rank + 1, g.size - 1)]).all()
    assert g.send_object(1, shoal.NO_RANK) is g.recv_object(shoal.NO_RANK) is None


@on_ranks(2)
def test_wait_all_ends_every_call_before_it_raises(g):
    other, x = g.split(0), np.ones(100_000)
    works = [other.all_reduce(np.ones(g.rank + 1), async_op=True), g.all_reduce(x, async_op=True)]
    with pytest.raises(shoal.MismatchError):
        shoal.wait_all(works)
    assert (x == 2).all()


@on_ranks(3)
def test_objects_travel_as_messages_and_gather(g):
    if g.rank > 0:
        for each in (None, {"rank": g.rank}, b"x" * 500_000):
            g.send_object(each, 0, tag=4)
    else:
        for rank in (2, 1):
            received = [g.recv_object(rank, 4) for _ in range(3)]
            assert received == [None, {"rank": rank}, b"x" * 500_000]
    assert g.gather_object("x" * g.rank, 1) == (["", "x", "xx"] if g.rank == 1 else None)

    def receive_an_object_as_an_array():
        if g.rank == 1:
            g.send_object(1, 0)
        if g.rank == 0:
            g.recv(np.zeros(5, np.uint8), 1)
        g.barrier()

    with pytest.raises(shoal.MismatchError, match="sent an object"):
        receive_an_object_as_an_array()


@on_ranks(2)
def test_calls_that_only_move_data_take_any_dtype_without_objects(g):
    particle = np.dtype([("position", "f8", 3), ("id", "i4"), ("name", "U3")])
    records = np.zeros(4, particle)
    records["id"], records["name"] = range(4), list("abcd")
    for whole in (records, np.arange(4).astype("M8[s]"), np.array(list("abcd"))):
        half = whole[2 * g.rank :][:2]
        copy = whole.copy() if g.rank == 0 else np.zeros(8, whole.dtype)[::2]
        for result, expected in (
            (g.broadcast(copy), whole),
            (g.all_gather(half), whole),
            (g.all_gather(whole[:1] if g.rank == 0 else whole[1:], uneven=True), whole),
            (g.scatter(whole if g.rank == 0 else None), half),
            (g.all_to_all(whole), np.concatenate([half, half])),
            (g.share(whole if g.rank == 0 else None), whole),
        ):
            assert result.dtype == whole.dtype
            assert_array_equal(result, expected)
        g.sendrecv(whole[::-1], 1 - g.rank, copy, 1 - g.rank)
        assert_array_equal(copy, whole[::-1])
    with pytest.raises(TypeError, match=r"all_reduce.*dtype"):
        g.all_reduce(records)
    with pytest.raises(TypeError, match="Python objects"):
        g.broadcast(np.zeros(2, "f8,O"))
    with pytest.raises(ValueError, match="only some fields"):
        g.recv(records[["position", "name"]])
    with pytest.raises(shoal.MismatchError):
        g.all_gather(np.zeros(2, "f4,i4" if g.rank else "i4,f4"))
