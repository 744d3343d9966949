"""shoal.ops, and groups with names."""

import os

import numpy as np
import pytest

import shoal
from jobs import on_ranks


@on_ranks(1, 3)
def test_operators_return_new_arrays_of_the_inferred_shape(g):
    ops = shoal.ops
    every = np.random.default_rng(0).integers(1, 9, (g.size, 6, 2)).astype(np.float32)
    x = every[g.rank].copy()
    for operator, expected in [
        (ops.AllReduce(), every.sum(0)),
        (ops.AllReduce(ops.ReduceOp.MAX, "world"), every.max(0)),
        (ops.AllGather(), every.reshape(-1, 2)),
        (ops.ReduceScatter("prod"), np.split(every.prod(0), g.size)[g.rank]),
    ]:
        result = operator(x)
        np.testing.assert_array_equal(result, expected, strict=True)
        assert operator.infer_shape(x.shape) == result.shape
        assert operator.infer_dtype(x.dtype) == result.dtype
        assert not np.shares_memory(result, x)
    first, second = ops.Broadcast(g.size - 1)((x, np.array([g.rank])))
    assert (first == every[-1]).all()
    assert second == [g.size - 1]
    assert (x == every[g.rank]).all()


@on_ranks(1)
def test_bad_arguments_are_refused(g):
    ops, x = shoal.ops, np.ones(2)
    for error, message, call in [
        (TypeError, "tuple of arrays, not ndarray", lambda: ops.Broadcast(0)(x)),
        (TypeError, "tuple of arrays, not list", lambda: ops.Broadcast(0)([x])),
        (TypeError, "not float", lambda: ops.Broadcast(0)((1.0,))),
        (TypeError, "root_rank must be an integer", lambda: ops.Broadcast(0.0)),
        (TypeError, "root_rank must be an integer", lambda: ops.Broadcast(True)),
        (ValueError, "root 1 is out of range", lambda: ops.Broadcast(1)),
        (TypeError, "group must be a name", lambda: ops.AllGather(g)),
        (ValueError, "no group named 'row'", lambda: ops.AllReduce(group="row")),
        (ValueError, "not 'mean'", lambda: ops.ReduceScatter("mean")),
        (ValueError, "no axis 0", lambda: ops.ReduceScatter().infer_shape(())),
    ]:
        with pytest.raises(error, match=message):
            call()


@on_ranks(4)
def test_only_members_make_a_named_group(g):
    assert shoal.get_group() is shoal.get_group("world") is shoal.world()
    row = shoal.create_group("row", [[0, 1], [3, 2]][g.rank // 2])
    assert row is shoal.get_group("row")
    assert row.rank == [0, 1, 1, 0][g.rank]
    assert shoal.ops.Broadcast(0, "row")((np.array(g.rank),))[0] == [0, 0, 3, 3][g.rank]
    if g.rank != 2:
        shoal.create_group("most", (0, 1, 3))
        assert shoal.ops.AllGather("most")(np.array([g.rank])).tolist() == [0, 1, 3]
    for error, message, arguments in [
        (ValueError, "'row' already", ["row", [g.rank]]),
        (ValueError, "Only a group's members", ["x", [(g.rank + 1) % 4]]),
        (ValueError, "listed twice", ["x", [g.rank, g.rank]]),
        (ValueError, "rank 4 is out of range", ["x", [g.rank, 4]]),
        (TypeError, "list of integers", ["x", 2]),
        (TypeError, "is a string", [1, [g.rank]]),
    ]:
        with pytest.raises(error, match=message):
            shoal.create_group(*arguments)
    if g.rank < 2 and shoal.setup().node_count == 1:  # Across nodes, they wait for the deadline.
        with pytest.raises(shoal.MismatchError, match=r"listed the ranks \[0, 1\]|\[0, 2\]"):
            shoal.create_group("odd", [[0, 2], [0, 1]][g.rank])
    g.barrier()


@on_ranks(2, ends_the_job=True)
def test_a_member_that_has_ended_is_named(g):
    if g.rank == 0:
        os.write(1, b"passed\n")
        os._exit(0)
    with pytest.raises(shoal.PeerError, match="rank 0"):
        shoal.create_group("pair", [0, 1])


@on_ranks(3)
def test_gradients_are_those_of_the_same_computation_in_one_process(g):
    import torch

    ops = shoal.ops
    torch.manual_seed(0)
    # Small integers give ties and zeros.
    every = torch.randint(-1, 3, (3, 6, 4)).double().requires_grad_()
    reductions = {
        "sum": torch.sum,
        "avg": torch.mean,
        "prod": torch.prod,
        "min": torch.amin,
        "max": torch.amax,
    }
    cases = [
        (lambda x: ops.Broadcast(1)((x, torch.arange(2)))[0], [every[1]] * 3),
        (ops.AllGather(), [every.flatten(0, 1)] * 3),
        (lambda x: ops.AllGather()(x[0, 0]), [every[:, 0, 0]] * 3),
    ]
    for op, reduce in reductions.items():
        cases.append((ops.AllReduce(op), [reduce(every, 0)] * 3))
        cases.append((ops.ReduceScatter(op), reduce(every, 0).chunk(3)))

    def two_derivatives(loss, x):
        (first,) = torch.autograd.grad(loss, x, create_graph=True)
        return first, torch.autograd.grad(first.square().sum(), x, retain_graph=True)[0]

    for operator, results in cases:
        weights = [torch.randn_like(each) for each in results]
        loss = sum((y * w).sin().sum() for y, w in zip(results, weights, strict=True))
        x = every[g.rank].detach().requires_grad_()
        y = operator(x)
        torch.testing.assert_close(y, results[g.rank])
        ours = two_derivatives((y * weights[g.rank]).sin().sum(), x)
        theirs = [each[g.rank] for each in two_derivatives(loss, every)]
        torch.testing.assert_close(ours, theirs, msg=repr(operator))


@on_ranks(2)
def test_the_gradient_of_a_complex_product_is_that_of_one_process(g):
    import torch

    every = torch.tensor([1 + 2j, 3 - 1j], requires_grad=True)
    (g.size * every.prod().real).backward()
    x = every[g.rank].detach().requires_grad_()
    shoal.ops.AllReduce("prod")(x).real.backward()
    torch.testing.assert_close(x.grad, every.grad[g.rank])
