"""The calls of torch.distributed on the backend "shoal"."""

import datetime
import re
import sys

import pytest

import shoal
from jobs import ROOT, SHOAL, on_ranks, output_of, run


def start(**options):
    import torch
    import torch.distributed as dist

    dist.init_process_group("shoal", **options)
    return torch, dist


def test_importing_torch_registers_the_backend_without_loading_shoal():
    source = "import sys, torch; print(torch.distributed.Backend.SHOAL, 'shoal' in sys.modules)"
    assert output_of(sys.executable, "-c", source) == "shoal False\n"


EXPECT_GLOOS_OWN_WORDS = {
    "test_barrier_timeout_full_group",
    "test_ddp_logging_data_cpu",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
}


def test_pytorchs_own_suite_passes():
    # None is excluded. The suite itself skips those for GPUs and those that name other backends.
    suite = ROOT / "tests/python/support/pytorch_suite.py"
    result = run(sys.executable, suite, env={"SHOAL_REPLACE_GLOO": "1"})
    outcomes = dict(line.split() for line in result.stdout.splitlines())
    failed = {name for name in outcomes if outcomes[name] == "failed"}
    assert failed == EXPECT_GLOOS_OWN_WORDS, result.stderr
    assert list(outcomes.values()).count("passed") >= 85, result.stderr


@on_ranks(1, 3)
def test_every_collective_equals_the_serial_result(g):
    torch, dist = start()
    me, n, root = g.rank, g.size, g.size - 1

    def of(rank, rows=2 * n):
        return (torch.arange(rows * 700.0).reshape(700, rows) % 5 + rank).T

    every = [of(rank) for rank in range(n)]
    total, part = sum(every), slice(2 * me, 2 * me + 2)

    def blank(tensors):
        return [torch.zeros_like(each) for each in tensors]

    for background in (False, True):

        def check(call, output, expected, *arguments, background=background, **options):
            work = call(*arguments, **options, async_op=background)
            assert not background or (work.wait() and work.is_completed() and work.is_success())
            torch.testing.assert_close(output, expected, rtol=0, atol=0)

        for op, expected in [
            (dist.ReduceOp.SUM, total),
            (dist.ReduceOp.AVG, total / n),
            (dist.ReduceOp.MAX, every[-1]),
            (dist.ReduceOp.PRODUCT, torch.stack(every).prod(0)),
            (dist.ReduceOp.PREMUL_SUM(0.5), total / 2),
        ]:
            check(dist.all_reduce, x := of(me), expected, x, op)
            check(dist.reduce, x := of(me), expected if me == root else of(me), x, root, op)
            check(dist.reduce_scatter_single, y := of(0, 2), expected[part], y, x := of(me), op)
            assert torch.equal(x, of(me))
        check(dist.broadcast, x := of(me), of(root), x, root)
        check(dist.all_gather_single, y := of(0, 2 * n * n), torch.cat(every), y, of(me))
        ys = blank(every) if me == root else None
        check(dist.gather, ys, ys and every, of(me), ys, root)
        check(dist.scatter, y := of(9), of(me), y, every if me == root else None, root)

        uneven = [of(rank, rank) for rank in range(n)]
        check(dist.all_gather, ys := blank(uneven), uneven, ys, uneven[me])
        check(dist.reduce_scatter, y := of(0, me), n * uneven[me], y, uneven)
        sent, received = [of(me, rank) for rank in range(n)], [of(rank, me) for rank in range(n)]
        check(dist.all_to_all, ys := blank(received), received, ys, sent)
        y, expected = of(0, n * me), torch.cat(received)
        check(dist.all_to_all_single, y, expected, y, torch.cat(sent), [me] * n, list(range(n)))
        check(
            dist.all_to_all_single, y := of(0), torch.cat([each[part] for each in every]), y, of(me)
        )
        check(dist.barrier, None, None)

    xs = [torch.ones(3), torch.ones(2, dtype=torch.int64), torch.ones(4000)]
    with dist._coalescing_manager():
        for x in xs:
            dist.all_reduce(x)
    assert all((x == n).all() for x in xs)
    for name, expected in dict(MIN=5, BAND=4, BOR=7, BXOR=4).items():
        dist.all_reduce(x := torch.tensor(5 + me), getattr(dist.ReduceOp, name))
        assert x == (expected if n == 3 else 5), name
    objects = [None] * n
    dist.all_gather_object(objects, "x" * me)
    assert objects == ["x" * rank for rank in range(n)]
    sparse = torch.eye(n + 1)[:me].sum(0).to_sparse()
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [*range(n - 1, -1, -1), 0]
    sparse = torch.tensor([0.0, 2 * me]).to_sparse()
    dist.all_reduce(sparse, dist.ReduceOp.AVG)
    assert sparse.to_dense().tolist() == [0, n - 1]


@on_ranks(3)
def test_messages_futures_sub_groups_and_a_second_init(g):
    for _ in range(2):
        torch, dist = start()
        left, right = (g.rank - 1) % 3, (g.rank + 1) % 3
        out, into = torch.full((50000,), g.rank), torch.zeros(50000, dtype=torch.int64)
        batch = [dist.P2POp(dist.isend, out, right), dist.P2POp(dist.irecv, into, left)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert (into == left).all()

        received = dist.irecv(into, tag=5)
        future = received.get_future()
        first = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        second = first.then(
            lambda f, dist=dist: dist.all_reduce(f.value()[0], async_op=True).get_future().wait()
        )
        assert second.wait()[0].item() == 9
        dist.send(out, left, tag=5)
        assert (future.wait()[0] == right).all()
        assert received._source_rank() == right

        pair = dist.new_group([0, 2])
        if g.rank != 1:
            dist.broadcast(out, src=2, group=pair)
            assert (out == 2).all()
        dist.destroy_process_group()
        g.barrier()  # Rank 0 has closed its store.


@on_ranks(2)
def test_mistakes_are_explained(g):
    torch, dist = start()
    x = torch.ones(3)
    for message, call in [
        ("list of 2 tensors", lambda: dist.all_gather([x], x)),
        ("do not divide", lambda: dist.all_to_all_single(x.clone(), x)),
        ("no reduction", lambda: dist.all_reduce(x, dist.ReduceOp.BOR)),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

    dist.all_reduce(y := x.clone(), group=dist.new_group(backend="cpu:shoal,cuda:gloo"))
    assert y.tolist() == [2, 2, 2]

    brief = dist.new_group(timeout=datetime.timedelta(seconds=3))
    if g.rank == 0:
        work = dist.barrier(brief, async_op=True)
        with pytest.raises(TimeoutError, match="not finished"):
            work.wait(datetime.timedelta(seconds=0.05))
        with pytest.raises(TimeoutError, match="waiting for rank 1"):
            work.wait()
    with pytest.raises(shoal.MismatchError, match=r"rank 1 called all_reduce\(float32\[2\]"):
        dist.all_reduce(x[g.rank :])


@pytest.mark.parametrize(
    ("ending", "status", "seen"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, "killed by SIGKILL"),
        # Python with PyTorch can take over a second from dropping the group to its exit.
        ("1 / 0", 1, "status 1|left the group"),
    ],
)
def test_a_rank_that_dies_during_backward_is_an_exception(script, ending, status, seen):
    program = script(f"""
        import torch, torch.distributed as dist
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        dist.init_process_group("shoal")
        net = torch.nn.Sequential(*(torch.nn.Linear(300, 300) for _ in range(4)))
        model = torch.nn.parallel.DistributedDataParallel(net, bucket_cap_mb=0.1)
        try:
            for step in range(3):
                if step == 2 and dist.get_rank() == 1:
                    net[1].weight.register_hook(lambda _: {ending})
                model(torch.ones(300)).sum().backward()
        except RuntimeError as error:
            say(str(error).splitlines()[0])
    """)
    result = run(SHOAL, "run", "-n", 2, "--grace", 60, program)
    assert "rank 1 (process" in result.stdout
    assert re.search(seen, result.stdout)
    assert result.returncode == status
    assert "then rank 0" not in result.stderr
