"""Long runs leave memory, descriptors, mappings, threads and children flat."""

import gc
import multiprocessing
import os
from pathlib import Path

import numpy as np

import shoal
from jobs import on_ranks, wait_for
from pools import descendants, square


def holdings(pid):
    """Its private memory in KiB, and how many it has of each other thing."""
    process = Path(f"/proc/{pid}")
    memory = int((process / "status").read_text().partition("RssAnon:")[2].split()[0])
    counts = [len(os.listdir(process / each)) for each in ("fd", "task")]
    return memory, [*counts, (process / "maps").read_text().count("memfd:")]


def expect_flat(work, times):
    """In this process and its descendants, over five stretches after one that fills the caches."""

    def after_a_stretch():
        for _ in range(times // 5):
            work()
        gc.collect()
        return {pid: holdings(pid) for pid in {os.getpid(), *descendants()}}

    first, *later = [after_a_stretch() for _ in range(6)]
    assert later[-1].keys() == first.keys()
    for pid, (memory, counts) in first.items():
        # A leak shows in every stretch, and the growth of one of Python's tables in few.
        growth = np.diff([memory, *(each[pid][0] for each in later)])
        assert np.median(growth) < 100, f"{growth} KiB"
        wait_for(
            lambda pid=pid, counts=counts: max(np.subtract(holdings(pid)[1], counts)) <= 0,
            f"descriptors, threads and mappings to fall from {later[-1][pid][1]} to {counts}",
        )


@on_ranks(2, ends_the_job=True)
def test_a_million_collectives(world):
    small, large = np.zeros(2), np.zeros(5000)

    def hundred():
        for _ in range(45):
            world.all_reduce(small)
            world.broadcast(small)
        for _ in range(3):
            world.all_gather(small)
            world.reduce_scatter(large[::2])
        world.all_gather_object("text")
        world.scatter(small)
        world.barrier(async_op=True)
        world.all_reduce(large, async_op=True).wait()
        world.send(small, 1 - world.rank)
        world.recv(small)

    expect_flat(hundred, 10_000)


@on_ranks(2, ends_the_job=True)
def test_a_thousand_groups_with_shared_arrays(world):
    def use_a_group():
        group = world.split(0)
        group.all_reduce(group.empty(10_000, "i4"), async_op=True).wait()
        group.share(np.zeros(10_000))
        sync = shoal.GradSync([np.zeros(10)], group)
        sync.ready(0)
        sync.wait()

    expect_flat(use_a_group, 1000)


@on_ranks(1, ends_the_job=True)
def test_a_million_pool_tasks(world):
    with shoal.Pool(2) as pool:

        def thousand():
            pool.map(lambda x: x, range(800))
            sum(pool.imap_unordered(square, range(190)))
            pool.map(lambda x: 1 / x, range(5), return_exceptions=True)
            pool.map(np.negative, [np.zeros(40_000)] * 2)
            for result in [pool.apply_async(square, [2], callback=id) for _ in range(3)]:
                result.get()

        expect_flat(thousand, 1000)


@on_ranks(1, ends_the_job=True)
def test_a_thousand_shared_arrays_of_a_pool(world):
    with shoal.Pool(2) as pool:
        expect_flat(lambda: pool.map(np.sum, shoal.shared_array((4, 10_000))), 1000)


@on_ranks(1, ends_the_job=True)
def test_a_thousand_pools(world):
    def use_a_pool():
        with shoal.Pool(1, context=multiprocessing.get_context("fork")) as pool:
            assert pool.map(square, [3]) == [9]

    expect_flat(use_a_pool, 1000)
