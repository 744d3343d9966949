"""How `shoal run` starts and ends a job."""

import json
import os
import signal
import subprocess
import sys

import pytest

import shoal
from jobs import DEADLINE, SHOAL, Job, is_stopped, output_of, run, wait_for


def test_version():
    assert output_of(SHOAL, "--version") == f"shoal {shoal.__version__}\n"


def test_scripts_and_modules_run_under_this_python_with_their_own_arguments(script):
    program = script("say(sys.executable, sys.argv[1:])")
    arguments = ["-n", "5", "--help", "--", "-m", "a b", ""]
    expected = f"{sys.executable} {arguments}\n" * 2
    assert output_of(SHOAL, "run", "-n", 2, program, *arguments) == expected
    assert (
        output_of(SHOAL, "run", "-n2", "-m", program.stem, *arguments, cwd=program.parent)
        == expected
    )
    assert (
        output_of(SHOAL, "run", "--ranks=2", "--", sys.executable, program, *arguments) == expected
    )


def test_ranks_get_their_share_of_threads_unless_the_user_chose():
    show = ("sh", "-c", "echo $OMP_NUM_THREADS $OPENBLAS_NUM_THREADS")
    share = max(1, shoal.cpu_count() // 2)
    assert output_of(SHOAL, "run", "-n", 2, *show) == f"{share} {share}\n" * 2
    assert output_of(SHOAL, "run", "-n", 2, *show, env={"OMP_NUM_THREADS": "7"}) == "7 7\n" * 2
    assert output_of(SHOAL, "run", "-n", 1, *show) == "\n"


@pytest.mark.parametrize("inherited", [None, "0", "1"])
def test_replace_gloo_sets_its_variable_which_is_otherwise_inherited(inherited):
    setting = f"SHOAL_REPLACE_GLOO={inherited}" if inherited else "--unset=SHOAL_REPLACE_GLOO"
    launch = ("env", setting, SHOAL, "run", "-n", 2)
    show = ("sh", "-c", "echo ${SHOAL_REPLACE_GLOO-None}")
    assert output_of(*launch, "--replace-gloo", *show) == "1\n" * 2
    assert output_of(*launch, *show) == f"{inherited}\n" * 2


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("sys.exit(7)", 7, "rank 1 exited with status 7"),
        (
            "os.kill(os.getpid(), signal.SIGSEGV)",
            128 + signal.SIGSEGV,
            "rank 1 was killed by SIGSEGV",
        ),
    ],
)
def test_the_first_failure_stops_the_rest_and_gives_the_status(script, ending, status, cause):
    program = script(f"""
        import shoal
        part = shoal.world().split(0)
        if part.rank == 1:
            {ending}
        part.barrier() if part.rank == 0 else time.sleep(1000)
    """)
    result = run(SHOAL, "run", "-n", 3, program)
    assert result.returncode == status
    assert result.stderr.splitlines()[-1].startswith(f"shoal: {cause}")


def test_later_failures_of_another_kind_are_listed_too(tmp_path):
    # Each rank waits until the one before it has been collected.
    chain = """
        echo $$ > $RANK.new; mv $RANK.new $RANK
        until [ -e 0 -a -e 1 -a -e 2 ]; do sleep 0.01; done
        [ $RANK = 0 ] || while [ -e /proc/$(cat $((RANK - 1))) ]; do sleep 0.01; done
        exit $((RANK == 2 ? 7 : 1))
    """
    result = run(SHOAL, "run", "-n", 3, "sh", "-c", chain, cwd=tmp_path)
    assert result.stderr == "shoal: rank 0 exited with status 1, then rank 2 exited with status 7\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "-n", "2", "no-such-program"], 127, "cannot run no-such-program"),
        (["run", "-n", "2", "no_such_script.py"], 127, "cannot run no_such_script.py"),
        (["run", "-n", "2", "/etc/passwd"], 126, "Permission denied"),
        (["run", "-n", "2"], 2, "no program"),
        (["run", "-n", "2", "-m"], 2, "module"),
        (["run", "true"], 2, "required"),
        (["run", "-n", "0", "true"], 2, "1 to 1024"),
        (["run", "-n", "two", "true"], 2, "two"),
        (["run", "-n", "2", "--bogus", "true"], 2, "--bogus"),
        (["run", "-n", "2", "--timeout", "-1", "true"], 2, "positive"),
        (["run", "-n", "2", "--log-dir", "/dev/null/logs", "true"], 1, "/dev/null/logs"),
        (["info", "extra"], 2, "extra"),
        (["walk"], 2, "walk"),
    ],
)
def test_a_bad_command_line_gets_one_line(arguments, status, message):
    result = run(SHOAL, *arguments)
    assert result.returncode == status
    (line,) = result.stderr.splitlines()
    assert message in line


def test_a_count_with_a_leading_zero_is_decimal():
    assert output_of(SHOAL, "run", "-n", "010", "echo") == "\n" * 10


# Each rank starts a grandchild that leaves its session, and then says that it is ready.
WITH_DAEMON = """
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            time.sleep(1000)
        os._exit(0)
    os.wait()
    {prepare}
    say(os.getpid(), os.getppid())
    {then}
"""


def job_with_daemons(script, *options, prepare="", then="time.sleep(1000)"):
    program = script(WITH_DAEMON.format(prepare=prepare, then=then))
    return Job(SHOAL, "run", "-n", 2, "--grace", 2, *options, program)


def test_no_grandchild_outlives_a_job_that_fails(script):
    with job_with_daemons(script, then="sys.exit(3 * int(os.environ['RANK']))") as job:
        assert job.finish().returncode == 3


def test_no_grandchild_outlives_a_job_whose_trace_is_lost(script):
    with job_with_daemons(script, "--trace", "/dev/full", then="") as job:
        assert job.finish().returncode == 1


def test_what_a_job_that_ends_well_started_runs_on_and_keeps_its_output(script, tmp_path):
    os.mkfifo(tmp_path / "go")
    program = script("""
        import shoal, subprocess
        pool = shoal.Pool(1)
        subprocess.Popen("read word < go; echo $word; echo failed >&2; touch done", shell=True)
        os._exit(0)
    """)
    with Job(SHOAL, "run", "-n", 1, "--tag", "--log-dir", ".", program, cwd=tmp_path) as job:
        assert job.process.wait(DEADLINE) == 0
        wait_for(lambda: len(job.survivors()) == 2, "the pool to end")  # The shell and its reader.
        (tmp_path / "go").write_text("late\n")
        result = job.finish()
    assert (result.stdout, result.stderr) == ("[0] late\n", "[0] failed\n")
    assert sorted((tmp_path / "rank-0.log").read_text().split()) == ["failed", "late"]
    assert (tmp_path / "done").exists()


def test_a_survivor_that_never_stops_writing_does_not_hold_the_command():
    with Job(SHOAL, "run", "-n", 2, "sh", "-c", "yes &", stdout=subprocess.DEVNULL) as job:
        assert job.process.wait(DEADLINE) == 0
        assert len(job.survivors()) == 3


@pytest.mark.parametrize(("closed", "count"), [(">/dev/null", 2), (">/dev/null 2>&1", 1)])
def test_output_ends_when_no_survivor_has_it(closed, count):
    with Job(SHOAL, "run", "-n", 1, "sh", "-c", f"sleep 1000 {closed} & echo done") as job:
        assert job.process.stdout.read() == "done\n"
        assert job.process.wait(DEADLINE) == 0
        wait_for(lambda: len(job.survivors()) == count)


@pytest.mark.parametrize("victim", ["launcher", "its process group", "guardian"])
def test_nothing_outlives_a_killed_launcher(script, victim):
    with job_with_daemons(script) as job:
        guardian = int(job.read_lines(2)[0].split()[1])
        assert len(job.survivors()) == 6
        pids = {"launcher": job.process.pid, "guardian": guardian}
        os.kill(pids.get(victim, -job.process.pid), signal.SIGKILL)
        assert job.finish().returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)


def test_a_reader_that_stalls_does_not_keep_a_killed_job_alive():
    with Job(SHOAL, "run", "-n", 2, "yes") as job:
        job.read_lines(1)
        job.process.kill()
        wait_for(lambda: not job.survivors())


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_signals_reach_every_rank_once(script, name):
    prepare = f"seen = []; signal.signal(signal.{name}, lambda *_: seen.append(1))"
    then = "while not seen: time.sleep(0.01)\n    time.sleep(0.2); say(len(seen))"
    with job_with_daemons(script, prepare=prepare, then=then) as job:
        job.read_lines(2)
        os.killpg(job.process.pid, getattr(signal, name))  # As a terminal would.
        assert (job.read_lines(2), job.process.wait(DEADLINE)) == (["1", "1"], 0)
        assert bool(job.survivors()) == (name == "SIGUSR1")  # The others stop the job.


def test_ranks_that_ignore_the_request_to_stop_are_killed(script):
    prepare = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    with job_with_daemons(script, prepare=prepare) as job:
        job.read_lines(2)
        job.process.terminate()
        assert job.finish().returncode == 128 + signal.SIGKILL


def test_a_second_ctrl_c_kills_ranks_within_their_grace(script):
    program = script("""
        signal.signal(signal.SIGINT, lambda *_: say("staying"))
        say("ready")
        while True:
            time.sleep(0.01)
    """)
    with Job(SHOAL, "run", "-n", 1, "--grace", 1000, program) as job:
        for line in ("ready", "staying"):
            assert job.read_lines(1) == [line]
            job.process.send_signal(signal.SIGINT)
        assert "rank 0 was killed by SIGKILL" in job.finish().stderr


def test_a_program_behind_a_wrapper_script_gets_its_grace(script):
    # It takes longer than the default grace.
    program = script("""
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(6), say("saved"), os._exit(0)))
        say("ready")
        time.sleep(1000)
    """)
    with Job(
        SHOAL, "run", "-n", 1, "--grace", 60, "sh", "-c", f"{sys.executable} {program}; true"
    ) as job:
        job.read_lines(1)
        job.process.terminate()
        assert job.finish().stdout == "saved\n"


def test_ctrl_z_stops_the_ranks_until_the_job_continues(script):
    with job_with_daemons(script) as job:
        pids = [job.process.pid, *(line.split()[0] for line in job.read_lines(2))]

        def stopped():
            return {is_stopped(pid) for pid in pids}

        job.process.send_signal(signal.SIGTSTP)
        wait_for(lambda: stopped() == {True})
        job.process.send_signal(signal.SIGCONT)
        wait_for(lambda: stopped() == {False})


def test_the_timeout_stops_the_job(script):
    with job_with_daemons(script, "--timeout", 0.5) as job:
        result = job.finish()
    assert result.returncode == 124
    assert result.stderr == "shoal: the job was stopped at its timeout of 0.5 s\n"


def test_bound_ranks_get_cores_of_their_own_and_all_their_threads(script):
    program = script("""
        import json, shoal
        say(json.dumps([shoal.setup().threads, sorted(os.sched_getaffinity(0))]))
    """)
    cores = json.loads(output_of(SHOAL, "info", "--json"))["cpus"]["cores"]
    ranks = [
        json.loads(line)
        for line in output_of(SHOAL, "run", "-n", min(cores, 2), "--bind", program).splitlines()
    ]
    assert sorted(cpu for _, cpus in ranks for cpu in cpus) == sorted(os.sched_getaffinity(0))
    assert all(
        threads == min(len(cpus), max(1, shoal.cpu_count() // len(ranks)))
        for threads, cpus in ranks
    )


def test_many_ranks_start_under_a_low_limit_on_open_files_and_inherit_it():
    out = output_of("sh", "-c", f"ulimit -Sn 64; exec {SHOAL} run -n 100 sh -c 'ulimit -Sn'")
    assert out == "64\n" * 100


def test_a_script_written_for_torchrun_runs_twice_at_once(script):
    program = script("""
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        x = torch.tensor([int(os.environ["LOCAL_RANK"]) + int(sys.argv[1])])
        dist.all_reduce(x)
        say(x.item())
        dist.destroy_process_group()
    """)
    with (
        Job(SHOAL, "run", "-n", 2, program, 10) as one,
        Job(SHOAL, "run", "-n", 2, program, 20) as two,
    ):
        assert (one.finish().stdout, two.finish().stdout) == ("21\n21\n", "41\n41\n")
