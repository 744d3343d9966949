"""Timelines, from shoal.trace and from shoal run --trace."""

import collections
import json
import os
import signal
import sys
import time

import pytest

import pools
import shoal
from jobs import ROOT, SHOAL, Job, output_of, run
from nodes import across, open_mpi


def load(path):
    """The slices of each named process. It checks that those of a track nest, as viewers need."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {each["pid"]: each["args"]["name"] for each in events if each["name"] == "process_name"}
    slices = {name: [] for name in names.values()}
    open_ends = collections.defaultdict(list)
    for each in sorted((e for e in events if e["ph"] == "X"), key=lambda e: (e["ts"], -e["dur"])):
        start, ends = round(each["ts"] * 1000), open_ends[each["pid"], each["tid"]]
        while ends and ends[-1] <= start:
            ends.pop()
        ends.append(start + round(each["dur"] * 1000))
        assert ends == sorted(ends, reverse=True), each
        slices[names[each["pid"]]].append(each)
    return slices


def named(slices, name):
    return [each for each in slices if each["name"] == name]


@pytest.mark.usefixtures("leaves_nothing")
def test_chunks_appear_under_their_workers(tmp_path):
    path = tmp_path / "run.json"
    with shoal.Pool(2) as pool:
        pool.map(pools.echo, range(9))
        with shoal.trace(path):
            pool.map(pools.square, range(50_000), 777)
            pid = pool.apply(pools.pid_of)
            pool.map(abs, range(300))
        pool.map(pools.echo, range(9))
    found = load(path)
    assert set(found) <= {"main", "worker 0", "worker 1"}
    chunks = [each for slices in found.values() for each in slices]
    assert {each["name"] for each in chunks} == {"square", "pid_of", "abs"}
    ranges = sorted((e["args"]["first_item"], e["args"]["items"]) for e in named(chunks, "square"))
    assert ranges == [(first, min(777, 50_000 - first)) for first in range(0, 50_000, 777)]
    assert [each["pid"] for each in named(chunks, "pid_of")] == [pid]


@pytest.mark.usefixtures("leaves_nothing")
def test_the_last_events_are_kept_and_written_despite_an_exception(tmp_path):
    def fail():
        with shoal.trace(tmp_path / "few.json", max_events=10):
            pool.map(pools.invert, range(-99, 1), 1)

    with shoal.Pool(1) as pool, shoal.trace(tmp_path / "all.json"), pytest.raises(ArithmeticError):
        fail()
    few = load(tmp_path / "few.json")
    assert [each["args"]["first_item"] for each in few["worker 0"]] == list(range(90, 100))
    assert "main (90 earlier events dropped)" in few
    assert len(load(tmp_path / "all.json")["worker 0"]) == 100


@pytest.mark.usefixtures("leaves_nothing")
def test_a_chunk_is_busy_for_as_long_as_its_items_take(tmp_path):
    with shoal.Pool(1) as pool, shoal.trace(tmp_path / "run.json"):
        pool.map(time.sleep, [0.01, 0.01], 2)
    (chunk,) = load(tmp_path / "run.json")["worker 0"]
    assert 19_000 < chunk["args"]["busy_us"] < chunk["dur"] + 1


def test_a_trace_must_have_room_for_an_event(tmp_path):
    with (
        pytest.raises(ValueError, match="max_events must be from 1"),
        shoal.trace(tmp_path / "run.json", max_events=0),
    ):
        pytest.fail("the block ran")


def test_a_bad_path_fails_before_the_work(tmp_path, script):
    with pytest.raises(FileNotFoundError), shoal.trace(tmp_path / "no" / "run.json"):
        pytest.fail("the block ran")
    with pytest.raises(OSError, match="No space"), shoal.trace("/dev/full"):
        pass
    program = script("say('ran')")
    result = run(SHOAL, "run", "-n", 1, "--trace", tmp_path / "no" / "run.json", program)
    assert (result.returncode, result.stdout) == (1, "")
    assert "cannot write" in result.stderr
    assert run(SHOAL, "run", "-n", 1, "--trace", "/dev/full", program).returncode == 1


def test_a_trace_whose_reader_has_gone_does_not_hang(script):
    program = script("""
        import shoal
        for _ in range(5000):
            shoal.world().barrier()
    """)
    result = run("sh", "-c", f"{SHOAL} run -n 1 --trace /dev/stdout {program} | head -c 1")
    assert "cannot write /dev/stdout" in result.stderr


def test_a_background_message_and_its_wait_show(tmp_path, script):
    program = script("""
        import numpy as np, shoal
        world = shoal.world()
        if world.rank == 0:
            work = world.recv(np.zeros(1), async_op=True)
            world.barrier()
            work.wait()
        else:
            world.barrier()
            time.sleep(1)
            world.send(np.ones(1), 0)
    """)
    output_of(SHOAL, "run", "-n", 2, "--trace", tmp_path / "run.json", program)
    assert {"recv", "wait"} <= {each["name"] for each in load(tmp_path / "run.json")["rank 0"]}


GROUP = 'a"b\\ <ü>'
JOB = f"""
    import contextlib, numpy as np, shoal
    world = shoal.world()
    group = shoal.create_group({GROUP!r}, range(world.size))
    sync = shoal.GradSync([np.zeros(1000, "f4")] * 3, bucket_bytes=4000)
    for _ in range(2 if sys.argv[1:] else 1):
        with shoal.trace(sys.argv[1]) if sys.argv[1:] else contextlib.nullcontext():
            world.barrier()
            if world.rank == 1:
                time.sleep(0.3)
            group.all_reduce(np.ones(500_000))
            world.broadcast(np.ones(3), async_op=True).wait()
            if world.rank == 0:
                world.send(np.ones(2), 1, tag=7)
            if world.rank == 1:
                world.recv(np.ones(2), tag=7)
            for index in range(3):
                sync.ready(index)
            sync.wait()
"""


def check_job(path, ranks):
    found = load(path)
    assert sorted(found) == [f"rank {rank}" for rank in range(ranks)]
    calls = []
    for slices in found.values():
        (call,) = [
            each
            for each in slices
            if each.get("args", {}).get("group") == GROUP and each["name"] == "all_reduce"
        ]
        assert call["args"]["bytes"] == 4_000_000
        calls.append(call)
        parts = [
            each
            for each in slices
            if each["tid"] == call["tid"] and call["ts"] <= each["ts"] < call["ts"] + call["dur"]
        ]
        assert named(parts, "moving")
        split = sum(each["dur"] for each in parts if each is not call)
        assert split == pytest.approx(call["dur"], abs=0.01)
        assert named(slices, "broadcast")
        assert {each["name"] for each in slices} >= {"bucket 0", "bucket 2", "compute"}
    assert max(each["ts"] for each in calls) < min(each["ts"] + each["dur"] for each in calls)
    late = max(each["ts"] for each in calls) - min(each["ts"] for each in calls)
    waits = [each["dur"] for slices in found.values() for each in named(slices, "waiting")]
    assert max(waits) > late / 2
    (receive,) = named(found["rank 1"], "recv")
    assert receive["args"] == dict(group="world", peer=0, bytes=16, tag=7)


def test_ranks_share_one_file_and_a_later_trace_replaces_it(tmp_path, script):
    path = tmp_path / "run.json"
    for ranks in (3, 2):
        output_of(SHOAL, "run", "-n", ranks, script(JOB), path)
        check_job(path, ranks)


def test_ranks_on_several_nodes_share_one_file(tmp_path, script):
    output_of(*across(open_mpi, 3, 2, sys.executable, script(JOB), tmp_path / "run.json"))
    check_job(tmp_path / "run.json", 3)


def test_the_launcher_traces_programs_as_they_are(tmp_path, script):
    path = tmp_path / "run.json"
    output_of(SHOAL, "run", "-n", 3, "--trace", path, script(JOB))
    check_job(path, 3)
    output_of(SHOAL, "run", "-n", 2, "--trace", path, ROOT / "build/examples/line_fit")
    assert named(load(path)["rank 1"], "all_reduce")


def test_ranks_that_join_no_group_are_traced_both_ways(tmp_path, script):
    program = script("""
        import shoal
        with shoal.trace(sys.argv[1]), shoal.Pool(1) as pool:
            pool.map(abs, range(3), 3)
    """)
    paths = [tmp_path / "outer.json", tmp_path / "inner.json"]
    output_of(SHOAL, "run", "-n", 2, "--trace", paths[0], program, paths[1])
    for path in paths:
        counts = {name: len(slices) for name, slices in load(path).items()}
        assert counts == {
            "rank 0": 0,
            "rank 1": 0,
            "worker 0 of rank 0": 1,
            "worker 0 of rank 1": 1,
        }


def test_a_node_that_joined_no_group_does_not_replace_anothers_part(tmp_path, script):
    program = script("""
        import shoal
        with shoal.trace("run.json"):
            pass
    """)
    job = dict(WORLD_SIZE="2", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
    node = ("sh", "-c", f"RANK=$0 {sys.executable} {program} || exit 1")
    output_of(*node, 0, env=job, cwd=tmp_path)
    assert "shoal.setup()" in run(*node, 1, env=job, cwd=tmp_path).stderr
    assert list(load(tmp_path / "run.json")) == ["rank 0"]


def test_a_killed_job_leaves_its_trace(tmp_path, script):
    program = script("""
        import shoal
        for _ in range(5):
            shoal.world().barrier()
        say(os.getpid())
        time.sleep(600)
    """)
    path = tmp_path / "run.json"
    with Job(SHOAL, "run", "-n", 2, "--trace", path, program) as job:
        os.kill(int(job.read_lines(2)[0]), signal.SIGKILL)
        assert job.finish().returncode == 128 + signal.SIGKILL
    assert [len(named(slices, "barrier")) for slices in load(path).values()] == [5, 5]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGSEGV, signal.SIGKILL])
def test_a_trace_survives_its_process_with_the_items_that_were_running(tmp_path, script, ending):
    program = script("""
        import shoal
        with shoal.trace(sys.argv[1]), shoal.Pool(2) as pool:
            pool.map(time.sleep, [0.01] * 6)
            pool.map_async(time.sleep, [600])
            time.sleep(0.7)
            say("slow")
            time.sleep(600)
    """)
    with Job(sys.executable, program, path := tmp_path / "run.json") as job:
        job.read_lines(1)
        os.killpg(job.process.pid, ending)
        assert job.process.wait() == -ending
        assert ending == signal.SIGKILL or path.stat().st_size > 0
        job.finish()
    chunks = [each for slices in load(path).values() for each in slices]
    assert sum(each["args"]["items"] for each in chunks) == 7
    assert max(each["dur"] for each in chunks) > 200_000


def test_a_programs_own_handler_of_sigterm_stays(tmp_path, script):
    program = script("""
        import shoal
        signal.signal(signal.SIGTERM, lambda *_: say("handled"))
        with shoal.trace(sys.argv[1]):
            signal.raise_signal(signal.SIGTERM)
            shoal.world().barrier()
    """)
    assert output_of(sys.executable, program, tmp_path / "run.json") == "handled\n"
    assert len(named(load(tmp_path / "run.json")["main"], "barrier")) == 1


def test_a_pool_of_several_nodes_has_one_trace_on_one_clock(tmp_path, script):
    program = script("""
        import socket, shoal
        def meet(path):
            open(f"{path}.{socket.gethostname()}", "w").close()
            while not (os.path.exists(f"{path}.node0") and os.path.exists(f"{path}.node1")):
                time.sleep(0.001)
            return time.monotonic()
        with shoal.Pool(2) as pool:
            first, second = pool.map(meet, [__file__] * 2)
            say(round(abs(first - second), -2))
        os.kill(os.getpid(), signal.SIGTERM)
    """)
    clock = '[ $(hostname) = node0 ] || set -- unshare --time --monotonic 5000 "$@"; exec "$@"'
    command = ["sh", "-c", clock, "sh", SHOAL, "pool", "--trace", tmp_path / "run.json", program]
    result = run(*across(open_mpi, 2, 2, *command))
    assert result.stdout.startswith("5000.0\n"), result.stderr
    lanes = load(tmp_path / "run.json")
    (here,), (there,) = (
        slices for node in ("node0", "node1") for name, slices in lanes.items() if node in name
    )
    assert here["ts"] + here["dur"] == pytest.approx(there["ts"] + there["dur"], abs=200_000)


def test_a_forked_child_neither_records_nor_writes(tmp_path, script):
    program = script("""
        import shoal
        with shoal.trace(sys.argv[1]):
            shoal.world().barrier()
            if os.fork() == 0:
                with shoal.Pool(1) as pool:
                    pool.map(abs, [1])
                sys.exit()
            os.wait()
            say(os.path.getsize(sys.argv[1]))
    """)
    assert output_of(sys.executable, program, tmp_path / "run.json") == "0\n"
    assert list(load(tmp_path / "run.json")) == ["main"]


def test_ctrl_c_ends_the_wait_for_a_reader_that_has_stalled(script):
    program = script("""
        import shoal
        with shoal.trace("/dev/stdout"):
            for _ in range(20_000):
                shoal.world().barrier()
    """)
    with Job(sys.executable, program) as job:
        os.read(job.process.stdout.fileno(), 1)
        job.process.send_signal(signal.SIGINT)
        assert job.process.wait(100) == -signal.SIGINT
