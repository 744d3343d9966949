"""The less common parts of torch.distributed on the backend "shoal"."""

import collections
import concurrent.futures
import contextlib
import datetime
import random
import signal
import socket
import sys
import time
import warnings
import weakref

import pytest

import shoal
from jobs import Job, on_ranks, output_of, wait_for


def start():
    import torch
    import torch.distributed as dist

    dist.init_process_group("shoal")
    return torch, dist


def seconds(count):
    return datetime.timedelta(seconds=count)


@on_ranks(3)
def test_the_mean_of_integers_is_exact_and_rounds_towards_zero(g):
    torch, dist = start()
    for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64):
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        rows = [[high] * 3, [low] * 3, [high, high, low], [1, 0, 1], [low, 1, 0], [low + 4, 0, 7]]
        means = [sum(row) // 3 if sum(row) >= 0 else -(-sum(row) // 3) for row in rows]
        own = torch.tensor(rows, dtype=dtype)[:, g.rank]
        dist.all_reduce(x := own.clone(), dist.ReduceOp.AVG)
        assert x.tolist() == means
        dist.reduce(x := own.clone(), 1, dist.ReduceOp.AVG, async_op=True).get_future().wait()
        assert x.tolist() == (means if g.rank == 1 else own.tolist())
        dist.reduce_scatter_single(x := own[:2].clone(), own, dist.ReduceOp.AVG, async_op=True)
        dist.barrier()  # Nobody has waited for it.
        assert x.tolist() == means[2 * g.rank : 2 * g.rank + 2]


@on_ranks(2)
def test_dtypes_that_have_no_sums_travel_as_bytes(g):
    torch, dist = start()
    warnings.simplefilter("ignore")
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2, torch.complex32):

        def of(rank, dtype=dtype):
            return (torch.arange(16, dtype=torch.uint8) + 100 * rank).view(dtype)

        def check(tensors, *expected):
            raw = [[each.view(torch.uint8).tolist() for each in x] for x in (tensors, expected)]
            assert raw[0] == raw[1]

        dist.broadcast(x := of(g.rank), 1)
        check([x], of(1))
        dist.all_gather(xs := [of(2), of(2)], of(g.rank))
        check(xs, of(0), of(1))
        dist.all_to_all(xs, [of(g.rank), of(g.rank + 1)])
        check(xs, of(g.rank), of(g.rank + 1))
        dist.scatter(x, [of(1), of(2)] if g.rank == 0 else None)
        check([x], of(g.rank + 1))
        dist.recv(x, 0) if g.rank else dist.send(x, 1)
        check([x], of(1))
    with pytest.raises(TypeError, match="float8_e5m2 is not supported"):
        dist.all_reduce(torch.ones(1).to(torch.float8_e5m2))
    with pytest.raises((TypeError, NotImplementedError), match=r"[Qq]uantized"):
        dist.broadcast(torch.quantize_per_tensor(torch.ones(1), 1.0 + g.rank, 0, torch.qint8), 0)


@on_ranks(2)
def test_a_sparse_sum_runs_in_the_background(g):
    torch, dist = start()
    dense = [torch.eye(4)[:, :3].to(torch.float16) * (rank + 1) for rank in range(2)]
    x, token = dense[g.rank].to_sparse(1), torch.zeros(1)
    if g.rank == 1:
        dist.recv(token, 0)
    work = dist.all_reduce(x, async_op=True)
    if g.rank == 0:
        dist.send(token, 1)
    wait_for(work.is_completed)
    assert torch.equal(x.to_dense(), sum(dense))
    dist.all_reduce(x, async_op=True)
    dist.barrier(async_op=True).wait()
    assert torch.equal(x.to_dense(), 2 * sum(dense))
    work = dist.all_reduce(torch.ones(2 + g.rank).to_sparse(), async_op=True)
    for _ in range(2):
        with pytest.raises(shoal.MismatchError, match=r"rank 1 passed a sparse tensor"):
            work.wait()


@on_ranks(2)
def test_the_methods_of_a_group_take_pytorchs_keywords(g):
    torch, dist = start()
    group, mine = dist.new_group(group_desc="pair", timeout=seconds(50)), g.rank + 1.0
    assert (group.group_desc, group.name()) == ("pair", "shoal")
    x, xs = torch.tensor([mine]), [torch.zeros(1), torch.zeros(1)]
    group.allgather(xs, x, timeout=seconds(50)).wait()
    group.allreduce(x, op=dist.ReduceOp.MAX).wait()
    assert (x, xs) == (2, [1, 2])
    group.reduce(tensor=x, root=1).wait()
    group.broadcast(x, root=1).wait()
    assert x == 4
    group.scatter(x, xs if g.rank == 0 else [], root=0).wait()
    assert x == mine
    work = group.alltoall_base(y := torch.zeros(2), x.repeat(2), [], [])
    wait_for(work.is_completed)
    assert y.tolist() == [1, 2]
    group.barrier(timeout=seconds(50)).wait()
    if hasattr(dist, "gather_single"):
        dist.gather_single(x * 2, y if g.rank == 0 else None, 0, group)
        assert y.tolist() == ([2, 4] if g.rank == 0 else [1, 2])


@on_ranks(3)
def test_groups_that_only_their_members_make(g):
    torch, dist = start()

    def total(group):
        dist.all_reduce(x := torch.tensor(g.rank + 1), group=group)
        return x

    for ranks in ([0], [0, 1], [1, 2], [0, 1], [0, 1, 2]):
        if g.rank in ranks:
            group = dist.new_group(ranks, use_local_synchronization=True)
            assert total(group) == sum(ranks) + len(ranks)
    assert total(dist.new_group()) == 6
    part = dist.group.WORLD.split_group([2, 0], group_name="ends")
    if g.rank == 1:
        assert part is None
    else:
        order = [0, 2] if torch.__version__ < "2.14" else [2, 0]  # As on Gloo.
        assert (part.rank(), part.group_name) == (order.index(g.rank), "ends")
        part.allreduce(x := torch.tensor(g.rank + 1)).wait()
        assert x == 4


@on_ranks(2)
def test_every_way_to_set_a_timeout(g):
    torch, dist = start()
    warnings.simplefilter("ignore")
    options = dist.AllreduceOptions()
    options.timeout = brief = seconds(0.2)

    def after(prepare):
        return lambda group: (prepare(group), dist.all_reduce(torch.ones(1), group=group))

    for call in [
        after(lambda group: group.set_timeout(brief)),
        after(lambda group: dist.distributed_c10d._set_pg_timeout(brief, group)),
        lambda group: group.allreduce([torch.ones(1)], options).wait(),
        lambda group: dist.barrier(group, async_op=True, timeout=brief).wait(),
        lambda group: dist.monitored_barrier(group, brief),
    ]:
        group = dist.new_group()
        with contextlib.ExitStack() as busy:
            # Waiting inside shoal would make this a deadlock, which is reported as such.
            store = group.get_group_store()
            if g.rank == 0:
                busy.callback(store.set, "done", "")
                with pytest.raises(shoal.TimeoutError, match=r"after 0\.2 s waiting for rank 1"):
                    call(group)
            else:
                store.wait(["done"])

    # A longer one counts too, and only for its call.
    group = dist.new_group()
    group.set_timeout(brief)
    options.timeout = seconds(100)
    for call in [
        lambda: group.allreduce([torch.ones(1)], options).wait(),
        lambda: dist.barrier(group, timeout=seconds(100)),
    ]:
        time.sleep(0.6 * g.rank)
        call()
    if g.rank == 0:
        with pytest.raises(shoal.TimeoutError, match=r"after 0\.2 s"):
            dist.barrier(group)
    dist.monitored_barrier(wait_all_ranks=True)


@on_ranks(2)
def test_the_timeout_of_a_message_runs_from_the_wait(g):
    torch, dist = start()
    group, xs = dist.new_group(), [torch.zeros(1) for _ in range(3)]
    group.set_timeout(seconds(0.3))
    if g.rank == 0:
        early, late, never = (dist.irecv(x, 1, group, tag) for tag, x in enumerate(xs))
        dist.barrier()
        assert early.wait(seconds(100))
        assert late.wait(seconds(100))
        assert xs[:2] == [1, 1]
        with pytest.raises(shoal.TimeoutError, match=r"tag 2 .* after 0\.3 s"):
            never.wait()
        group.get_group_store().set("receive timed out", "")
    else:
        for tag, before in enumerate([dist.barrier, lambda: None]):
            time.sleep(0.6)
            before()
            dist.isend(torch.ones(1), 0, group, tag).wait(seconds(100))
        group.get_group_store().wait(["receive timed out"])


@on_ranks(2)
def test_callbacks_may_wait_for_later_futures_and_start_calls_without_waiting(g):
    torch, dist = start()
    store = dist.group.WORLD.get_group_store()

    def future_of(value):
        return dist.all_reduce(torch.tensor(value), async_op=True).get_future()

    def late_on_rank_1(key):
        if g.rank == 1:
            store.wait([key])

    late_on_rank_1("chained")
    first, second = future_of(1), future_of(2)
    both = first.then(lambda _: first.value()[0] + second.wait()[0])
    store.set("chained", "")
    assert both.wait() == 6

    def start_another(_):
        late_on_rank_1("started")
        inner.append(future_of(4))
        store.set("started", "")

    inner = []
    late_on_rank_1("again")
    outer = future_of(3).then(start_another)
    store.set("again", "")
    outer.wait()
    assert inner[0].wait()[0] == 8


@on_ranks(2)
def test_calls_that_nobody_waits_for_finish_and_let_go_of_their_tensors(g):
    torch, dist = start()
    for make in (torch.ones, lambda size: torch.ones(size).to_sparse()):
        dist.all_reduce(x := make(3), async_op=True)
        dist.barrier()
        assert x.to_dense().tolist() == [2] * 3
        x = weakref.ref(x)
        assert x() is None
    try:
        raise StopIteration
    except StopIteration:
        time.sleep(0.2 * g.rank)
        dist.all_reduce(x := torch.ones(1), async_op=True)
        dist.destroy_process_group()
    assert x == 2
    g.barrier()  # Rank 0 has closed its store.


@on_ranks(1)
def test_threads_of_a_single_rank_may_overlap(g):
    torch, dist = start()

    def total(value):
        x, y = torch.full((1 << 20,), value), torch.empty(1 << 20)
        dist.all_gather_single(y, x)
        return y.max().item()

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(total, map(float, range(200)))) == list(range(200))


@on_ranks(1, ends_the_job=True)
def test_ctrl_c_in_ddp_is_a_keyboard_interrupt(g):
    torch, _ = start()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    seen, moments = collections.Counter(), random.Random(0)
    for _ in range(150):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16))
        try:
            signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.002, 0.01))
            end = time.monotonic() + 2
            while time.monotonic() < end:
                model(torch.ones(16)).sum().backward()
            seen["dropped"] += 1
        except BaseException as error:
            seen[repr(error)] += 1
    # Python itself drops one that arrives in a finalizer.
    assert seen.pop("dropped", 0) <= 1
    assert list(seen) == ["KeyboardInterrupt()"]


def test_workers_restart_under_agents_that_count_restarts_differently(script, tmp_path):
    program = script(f"""
        import torch, torch.distributed as dist
        is_first = not os.path.exists(flag := {str(tmp_path / "failed")!r})
        dist.init_process_group("shoal")
        dist.all_reduce(x := torch.ones(1))
        say(f"sum {{x.item()}}")
        dist.barrier()
        if is_first and sys.argv[1] == "1":
            open(flag, "w").close()
            os._exit(1)
        time.sleep(100 * is_first)
        dist.destroy_process_group()
    """)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        endpoint = f"127.0.0.1:{probe.getsockname()[1]}"

    def agent(number):
        options = (
            f"--nnodes 2 --max-restarts 2 --rdzv-backend c10d --rdzv-endpoint {endpoint} "
            f"--local-addr 127.0.0.1 --rdzv-conf is_host={1 - number}"
        )
        return Job(sys.executable, "-m", "torch.distributed.run", *options.split(), program, number)

    with agent(0) as first, agent(1) as second:
        for result in (second.finish(), first.finish()):
            assert (result.returncode, result.stdout) == (0, "sum 2.0\n" * 2), result.stderr


def test_an_old_release_is_refused_and_gloo_still_works(script):
    program = script("""
        import torch, torch.distributed as dist
        torch.__version__ = "2.6.0+cpu"
        for backend in ("shoal", "gloo"):
            try:
                dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
                say(type(dist.group.WORLD).__name__)
            except RuntimeError as error:
                say(error)
    """)
    refusal, kind = output_of(sys.executable, program).splitlines()
    assert "or later, and this is 2.6.0+cpu" in refusal
    assert kind == "ProcessGroup"
