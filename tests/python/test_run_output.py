"""How `shoal run` passes input and output on."""

import os
import pty
import signal
import subprocess

from jobs import SHOAL, Job, output_of, run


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
    with Job(SHOAL, "run", "-n", 1, script("print('early'); input()")) as job:
        assert job.read_lines(1) == ["early"]
        assert job.finish("\n").returncode == 0


def test_a_reader_that_leaves_ends_the_job_as_in_any_pipeline():
    result = run("bash", "-o", "pipefail", "-c", f"{SHOAL} run -n 2 yes | head -n 1")
    assert (result.stdout, result.returncode) == ("y\n", 128 + signal.SIGPIPE)


def test_on_a_terminal_ranks_see_one_and_prompts_show(script):
    program = script("print(input(f'{sys.stdout.isatty()}? ') * 2)")
    outside, inside = pty.openpty()
    with (
        open(outside, "r+b", buffering=0) as terminal,
        Job(SHOAL, "run", "-n", 1, program, stdin=inside, stdout=inside, stderr=inside) as job,
    ):
        os.close(inside)

        def expect(text):
            seen = b""
            while text not in seen:
                seen += terminal.read(100)

        expect(b"True? ")
        terminal.write(b"ab\n")
        expect(b"abab")
        assert job.finish().returncode == 0
