"""shoal's parts beside each other, and beside other libraries' processes."""

import multiprocessing
import resource
import sys

import numpy as np
import pytest

import shoal
from jobs import mpirun, on_ranks, output_of
from pools import START_METHODS, die, square


@on_ranks(3, ends_the_job=True)
def test_ranks_go_on_with_collectives_while_their_pools_work_and_crash(world):
    for method in START_METHODS:
        early = world.all_reduce(np.ones(300_000), async_op=True)
        with shoal.Pool(2, context=multiprocessing.get_context(method)) as pool:
            squares = pool.map_async(square, range(world.rank, 30_000, world.size))
            crash = pool.apply_async(die)
            for _ in range(100):
                assert world.all_reduce(np.ones(10))[0] == world.size
            assert world.all_reduce(np.array(sum(squares.get()))) == sum(map(square, range(30_000)))
            with pytest.raises(shoal.WorkerError):
                crash.get()
            assert pool.apply(lambda: shoal.setup().world_size) == 1
            shared = world.empty((8, 50_000), "f8")
            shared[:] = 1
            shoal.tiled(lambda rows: rows * 2, shared, out=shared, pool=pool)
            assert (world.all_reduce(shared) == 2 * world.size).all()
        assert (early.wait() == world.size).all()


@on_ranks(2, ends_the_job=True)
def test_data_loaders_with_workers_train_as_those_without(world):
    import torch
    import torch.distributed as dist
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    import shoal.torch

    def train(overlaps=False, **loading):
        torch.manual_seed(0)
        data = TensorDataset(torch.randn(64, 300), torch.randn(64, 1))
        net = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.Linear(300, 1))
        model = shoal.torch.DataParallel(net, 65536)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        if overlaps:
            model.overlap(optimizer)
        loader = DataLoader(data, 4, sampler=DistributedSampler(data), **loading)
        for _ in range(3):  # Each epoch forks workers while gradients may still travel.
            for x, y in loader:
                optimizer.zero_grad()
                (model(x) - y).square().mean().backward()
                optimizer.step()
        return net.state_dict()

    dist.init_process_group("shoal")
    expected = train()
    for overlaps, method, persists in [
        (False, "fork", False),
        (True, "fork", False),
        (True, "spawn", True),
    ]:
        loading = dict(num_workers=2, multiprocessing_context=method, persistent_workers=persists)
        torch.testing.assert_close(train(overlaps, **loading), expected, rtol=0, atol=0)
    dist.destroy_process_group()


@pytest.mark.parametrize("first", ["from mpi4py import MPI", "import shoal; shoal.setup()"])
def test_mpi4py_groups_and_a_pool_share_a_process(script, first):
    program = script(f"""
        if __name__ == "__main__":
            {first}
            import numpy as np, shoal
            from mpi4py import MPI
            comm, world = MPI.COMM_WORLD, shoal.world()
            half = shoal.from_mpi(comm.Split(comm.rank % 2))
            with shoal.Pool(1) as pool:
                for step in range(50):
                    ours = world.all_reduce(np.full(20_000, step), async_op=True)
                    assert comm.allreduce(pool.apply(abs, [-step])) == ours.wait()[-1]
            say(comm.rank == world.rank, half.all_gather_object(comm.rank))
    """)
    out = output_of(*mpirun(), "-n", 3, sys.executable, program)
    assert sorted(out.splitlines()) == ["True [0, 2]", "True [0, 2]", "True [1]"]


@pytest.mark.parametrize("method", START_METHODS)
@pytest.mark.parametrize(
    ("last_words", "heard"),
    [
        ("world.send(x, 0, async_op=True)", "1000000\n"),
        ("world.barrier(async_op=True), 1 / 0", "lost 1\n"),
    ],
    ids=["returns", "raises"],
)
def test_a_rank_of_multiprocessing_finishes_its_background_calls_unless_it_raises(
    script, method, last_words, heard
):
    program = script(f"""
        import multiprocessing, numpy as np, shoal

        def be_rank(rank, job):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2", MASTER_PORT=str(job))
            world, x = shoal.world(), np.full(1_000_000, rank)
            if rank == 1:
                return {last_words}
            time.sleep(0.2)
            try:
                world.recv(x, 1)
                say(x.sum())
            except shoal.PeerError as error:
                say("lost", error.rank)

        if __name__ == "__main__":
            for rank in range(2):
                context = multiprocessing.get_context("{method}")
                context.Process(target=be_rank, args=(rank, os.getpid())).start()
    """)
    assert output_of(sys.executable, program) == heard


@pytest.mark.parametrize("method", START_METHODS)
def test_a_worker_that_used_shared_memory_of_the_standard_kind_leaves_it(script, method):
    program = script(f"""
        import multiprocessing, shoal
        from multiprocessing.shared_memory import SharedMemory

        if __name__ == "__main__":
            block = SharedMemory(create=True, size=1)
            with shoal.Pool(1, context=multiprocessing.get_context("{method}")) as pool:
                pool.apply(lambda name: SharedMemory(name).close(), [block.name])
                tracker = lambda: os.fstat(multiprocessing.resource_tracker.getfd()).st_ino
                say(pool.apply(tracker) == tracker())
            block.unlink()
    """)
    assert output_of(sys.executable, program) == "True\n"


def add_one(x):
    x += 1


@on_ranks(2, ends_the_job=True)
def test_a_pool_works_on_an_array_from_empty_where_it_lies(g):
    sync = shoal.GradSync([np.ones(4)], g)
    with shoal.Pool(1) as pool:
        x = g.empty((4, 10_000), np.float32)
        x[...] = sync.grads[0][...] = g.rank
        pool.map(add_one, [*x[1:], sync.grads[0]])
        assert g.all_reduce(x)[:, 0].tolist() == [1, 3, 3, 3]
        assert sync.grads[0].tolist() == [g.rank] * 4


@on_ranks(1, ends_the_job=True)
def test_arrays_from_empty_leave_descriptors_to_the_program_and_are_never_silently_copied(g):
    with shoal.Pool(1) as pool:
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        arrays = [g.empty(1, np.int8) for _ in range(200)]
        with pytest.raises(shoal.Error, match="cannot be shared with a pool"):
            pool.apply(add_one, (arrays[-1],))
        pool.apply(add_one, (arrays[0],))
        assert arrays[0] == 1
