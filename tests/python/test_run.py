"""The command `shoal run`."""

import signal
import sys

import pytest

import shoal
from jobs import SHOAL, output_of, run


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
    assert f"shoal: {cause}; stopping the other ranks" in result.stderr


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
        (["walk"], 2, "walk"),
    ],
)
def test_a_bad_command_line_gets_one_line(arguments, status, message):
    result = run(SHOAL, *arguments)
    assert result.returncode == status
    (line,) = result.stderr.splitlines()
    assert message in line
