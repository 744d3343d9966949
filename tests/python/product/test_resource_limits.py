"""Few privileges, little room and few CPUs."""

import os
import re
import sys

import pytest

import surroundings
from jobs import SHOAL, output_of, run

# The argument is the number of elements of its larger arrays.
EVERYTHING = """
    import numpy as np, shoal
    count, world = int(sys.argv[1]), shoal.world()
    rank, size = world.rank, world.size
    x = world.empty(count, "f4")
    x[:] = 1
    assert (world.all_reduce(x) == size).all()
    assert (world.all_reduce(np.ones(count, "f4"), async_op=True).wait() == size).all()
    assert (world.share(x + 1 if rank == 0 else None) == size + 1).all()
    assert world.split(rank % 2).all_gather_object(rank) == list(range(rank % 2, size, 2))
    sent = world.send(np.full(9000, rank), (rank + 1) % size, async_op=True)
    assert world.recv(passed := np.empty(9000, int)) == passed[-1] == (rank - 1) % size
    sync = shoal.GradSync([np.empty(count // 10)])
    sync.grads[0][:] = 2 * rank
    sync.ready(0)
    sync.wait()
    assert (sync.grads[0] == size - 1).all()
    if rank == size - 1:
        with shoal.Pool(2) as pool:
            assert all((each == -size).all() for each in pool.map(np.negative, [x] * 3))
            table = shoal.shared_array((100, count // 100), "f4")
            assert (shoal.tiled(lambda rows: rows + 1, table, out=table, pool=pool) == 1).all()
    world.barrier()
    say("done")
"""


def limited(**limits):
    return ["prlimit", *(f"--{name.strip('_')}={value}" for name, value in limits.items())]


@pytest.fixture
def expect_success(script):
    def expect(words, ranks=4, count=1_000_000):
        out = output_of(*words, SHOAL, "run", "-n", ranks, script(EVERYTHING), count)
        assert out == "done\n" * ranks

    return expect


def test_an_unprivileged_user(expect_success, tmp_path):
    expect_success(surroundings.as_nobody(tmp_path) if os.geteuid() == 0 else [])


def test_arrays_larger_than_dev_shm(expect_success):
    expect_success(surroundings.with_small_dev_shm(), ranks=2, count=20_000_000)


def test_one_cpu(expect_success):
    expect_success(["taskset", "-c", min(os.sched_getaffinity(0))])


def test_half_a_cpu(expect_success):
    with surroundings.under_cpu_quota() as inside:
        expect_success(inside)


def test_few_open_files(expect_success):
    expect_success(limited(nofile=32))


def test_a_capped_address_space(expect_success):
    expect_success(limited(as_=1 << 30))


def test_64_ranks_on_two_cores(expect_success):
    two = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    expect_success(["taskset", "-c", two], ranks=64, count=100_000)


def test_more_ranks_than_each_has_open_files(script):
    program = script("""
        import shoal
        world = shoal.world()
        time.sleep(0.2 * (world.rank == 0))
        say(sum(world.all_gather_object(1)))
    """)
    out = output_of(SHOAL, "run", "-n", 24, *limited(nofile=16), sys.executable, program)
    assert out == "24\n" * 24


@pytest.mark.parametrize(
    ("words", "ranks", "message"),
    [
        ([], 1025, "1 to 1024"),
        (limited(nofile=64), 100, "takes 200 open files, but `ulimit -n` is 64"),
        (limited(nofile=64), 30, r"Too many open files \(`ulimit -n` is 64\)"),
    ],
)
def test_too_many_ranks_are_refused_with_the_limit(words, ranks, message):
    result = run(*words, SHOAL, "run", "-n", ranks, "sleep", 1000)
    assert result.returncode != 0
    assert re.search(message, result.stderr)


@pytest.mark.parametrize(
    ("words", "call", "message"),
    [
        ([], "world.empty(2**45, 'f8')", "512 TiB of shared memory is needed, but only .* is"),
        ([], "shoal.shared_array(2**60, 'u1')", "1 EiB of shared memory is needed, but only"),
        ([], "shoal.Pool(10**6)", "at most 4096, not 1000000"),
        (limited(as_=1 << 30), "world.empty(2**29, 'u1')", "`ulimit -v` is 1 GiB"),
        (limited(as_=1 << 30), "shoal.shared_array(2**30, 'u1')", "`ulimit -v` is 1 GiB"),
        (limited(as_=1 << 30), "shoal.Pool(4000)", "`ulimit -v` is 1 GiB"),
        (limited(fsize=1 << 26), "world.empty(2**26, 'u1')", "`ulimit -f` is 64 MiB"),
        (limited(nofile=64), "shoal.Pool(100)", "`ulimit -n` is 64"),
    ],
)
def test_an_impossible_size_is_refused_with_the_limit_and_all_goes_on(script, words, call, message):
    program = script(f"""
        import numpy, shoal
        world = shoal.world()
        try:
            {call}
        except (shoal.Error, ValueError) as error:
            say(error)
        with shoal.Pool(1) as pool:
            assert sum(world.all_gather_object(pool.apply(abs, [-1]))) == 2
    """)
    lines = output_of(*words, SHOAL, "run", "-n", 2, program).splitlines()
    assert len(lines) == 2
    assert all(re.search(message, line) for line in lines), lines


def test_an_item_over_the_file_size_limit_leaves_room_for_later_ones(script):
    program = script("""
        import numpy as np, shoal
        with shoal.Pool(1) as pool:
            for size in (2**27, 2**20):
                say(*pool.map(len, [np.ones(size, "u1")], return_exceptions=True))
    """)
    refused, accepted = output_of(*limited(fsize=1 << 26), sys.executable, program).splitlines()
    assert "`ulimit -f` is 64 MiB" in refused
    assert accepted == str(2**20)


@pytest.mark.parametrize("resource", ["NOFILE", "AS"])
@pytest.mark.parametrize("victim", [0, 1])
def test_a_rank_that_runs_out_while_a_group_forms_is_named_though_it_lives(
    script, tmp_path, resource, victim
):
    program = script(f"""
        import resource, shoal
        world, told = shoal.world(), {str(tmp_path / "told")!r}
        if world.rank == {victim}:
            # Enough to connect, but not to take or map the memory.
            os.close(free := os.open("/", os.O_RDONLY))
            size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
            room = dict(NOFILE=free + 1, AS=size + 2**21)["{resource}"]
            shoal.Error, resource.setrlimit(resource.RLIMIT_{resource}, (room, room))
        try:
            world.split(0)
        except shoal.PeerError as error:
            say(error.rank, error)
            os.mkdir(told)
        except shoal.Error:
            while not os.path.exists(told):
                time.sleep(0.01)
    """)
    assert re.match(f"{victim} .*`ulimit -", output_of(SHOAL, "run", "-n", 2, program))


def test_a_thread_that_cannot_start_names_the_limit(script):
    program = script("""
        import resource, shoal
        world, _ = shoal.world(), shoal.Error
        size = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (size + 2**20,) * 2)
        try:
            world.barrier(async_op=True)
        except shoal.Error as error:
            say(error)
        world.barrier()
    """)
    out = output_of(sys.executable, program)
    assert re.match(r"cannot start a thread.*`ulimit -v` is \d", out)
