"""How `shoal run` passes input and output on."""

import contextlib
import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios

import pytest

from jobs import SHOAL, Job, output_of, run, wait_for


def test_lines_stay_whole_however_they_are_written(script):
    program = script("""
        letter = "abcd"[int(os.environ["RANK"])].encode()
        for line in range(20):
            for piece in range(3):
                os.write(1 + line % 2, letter * 30000)
                time.sleep(0.001)
            os.write(1 + line % 2, b"\\n")
        os.write(1, letter * 90000)
    """)
    lines = output_of(SHOAL, "run", "-n", 4, program, stderr=subprocess.STDOUT).splitlines()
    assert sorted(lines) == [letter * 90000 for letter in "abcd" for _ in range(21)]


def test_tags_and_logs(tmp_path):
    logs = tmp_path / "new/logs"
    command = (SHOAL, "run", "-n", 2, "--tag", "--log-dir", logs, "sh", "-c")
    result = run(*command, "echo out $RANK; echo err $RANK >&2")
    assert sorted(result.stdout.splitlines()) == ["[0] out 0", "[1] out 1"]
    assert sorted(result.stderr.splitlines()) == ["[0] err 0", "[1] err 1"]
    run(*command, "echo again")
    assert sorted((logs / "rank-1.log").read_text().splitlines()) == ["again", "err 1", "out 1"]


def test_standard_input_goes_to_rank_0():
    assert output_of(SHOAL, "run", "-n", 3, "--tag", "cat", stdin="a\nb\n") == "[0] a\n[0] b\n"


def test_output_shows_while_the_job_runs(script):
    # Neither the test's surroundings nor input(), which flushes, may do the launcher's work.
    program = script("print('early'); sys.stdin.read()")
    with Job("env", "-u", "PYTHONUNBUFFERED", SHOAL, "run", "-n", 1, program) as job:
        assert job.read_lines(1) == ["early"]
        assert job.finish("\n").returncode == 0


@pytest.mark.parametrize("bar", [r"\r1%\r2%", r"1%\r2%\r"])
def test_progress_bars_reach_files_while_other_lines_stay_whole(script, tmp_path, bar):
    program = script(f"""
        if os.environ["RANK"] == "0":
            os.write(1, b"half ")
        os.write(2, b"{bar}")
        sys.stdin.read()
        if os.environ["RANK"] == "0":
            os.write(1, b"and half\\n")
        while not os.path.exists("end"):
            time.sleep(0.01)
    """)
    out, err = tmp_path / "out", tmp_path / "err"
    command = (SHOAL, "run", "-n", 2, "--tag", "--log-dir", ".", program)
    with (
        out.open("w") as output,
        err.open("w") as errors,
        Job(*command, cwd=tmp_path, stdout=output, stderr=errors) as job,
    ):
        wait_for(lambda: {"[0] 2%", "[1] 2%"} <= set(err.read_text().splitlines()))
        assert all("2%" in (tmp_path / f"rank-{rank}.log").read_text() for rank in range(2))
        assert out.read_text() == ""
        (tmp_path / "end").touch()
        assert job.finish().returncode == 0
    assert "half and half" in (tmp_path / "rank-0.log").read_text().splitlines()


def test_a_bar_that_never_rests_shows_too(script):
    program = script("while True: os.write(1, b'\\r5%'); time.sleep(0.01)")
    with Job(SHOAL, "run", "-n", 2, program) as job:
        assert os.read(job.process.stdout.fileno(), 3) == b"\r5%"


def test_a_single_ranks_unfinished_line_shows_in_a_pipe(script):
    with Job(SHOAL, "run", "-n", 1, script("print(end='.'); input()")) as job:
        assert os.read(job.process.stdout.fileno(), 9) == b"."
        assert job.finish("\n").returncode == 0


def test_a_reader_that_leaves_ends_the_job_as_in_any_pipeline():
    result = run("bash", "-o", "pipefail", "-c", f"{SHOAL} run -n 2 yes | head -n 1")
    assert (result.stdout, result.returncode) == ("y\n", 128 + signal.SIGPIPE)


@contextlib.contextmanager
def on_terminal(*command):
    outside, inside = pty.openpty()
    fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with (
        open(outside, "r+b", buffering=0) as terminal,
        Job(*command, stdin=inside, stdout=inside, stderr=inside) as job,
    ):
        os.close(inside)
        yield job, terminal


def expect(terminal, text):
    seen = b""
    while text not in seen:
        seen += terminal.read(100)


def test_on_a_terminal_ranks_see_one_and_prompts_show(script):
    program = script("print(input(f'{sys.stdout.isatty()}? ') * 2)")
    with on_terminal(SHOAL, "run", "-n", 1, program) as (job, terminal):
        expect(terminal, b"True? ")
        terminal.write(b"ab\n")
        expect(terminal, b"abab")
        assert job.finish().returncode == 0


def test_a_bar_as_wide_as_the_terminal_leaves_room_for_the_tag(script):
    program = script("say(os.get_terminal_size().columns)")
    with on_terminal(SHOAL, "run", "-n", 1, "--tag", program) as (job, terminal):
        expect(terminal, b"[0] 76")
        assert job.finish().returncode == 0


def test_one_ranks_lines_keep_their_order_in_a_merged_stream():
    command = ("sh", "-c", "for i in 1 3 5; do echo $i; echo $((i + 1)) >&2; done")
    assert output_of(SHOAL, "run", "-n", 1, *command, stderr=subprocess.STDOUT).split() == [
        *"123456"
    ]


def test_a_helper_that_is_still_flushing_is_waited_for():
    assert output_of(SHOAL, "run", "-n", 1, "sh", "-c", "(sleep 0.1; echo late) &") == "late\n"


def test_output_that_cannot_be_written_fails_the_job():
    with open("/dev/full", "w") as full:
        result = run(SHOAL, "run", "-n", 1, "echo", "hi", stdout=full)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr


def test_ctrl_c_stops_a_shell_loop_and_a_background_job_leaves_the_keyboard_alone():
    loop = f"""
        set -m; {SHOAL} run -n 1 cat & wait; set +m
        for i in 1 2; do {SHOAL} run -n 1 sh -c 'echo started; exec sleep 1000'; done
    """
    with on_terminal("setsid", "--ctty", "--wait", "bash", "-c", loop) as (job, terminal):
        expect(terminal, b"started")
        terminal.write(b"\x03")
        assert job.finish().returncode != 0
