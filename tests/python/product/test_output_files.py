"""What traces and pictures replace, and what they leave alone."""

import json
import os
import sys
from xml.etree import ElementTree

import pytest

import shoal
from jobs import SHOAL, Job, output_of, run

PLAN = (SHOAL, "plan", "--items", 9, "--svg")
TRACE = (SHOAL, "run", "-n", 1, "--trace")
FOREIGN = ["print('<svg>')\n", '{"lr": 0.1}\n', "<html><svg></svg></html>", "1\n2\n"]


def write_trace(path):
    with shoal.trace(path):
        pass


@pytest.mark.parametrize("through_link", [False, True])
@pytest.mark.parametrize(
    "command", [(*TRACE, "out", "echo"), (*PLAN, "out"), (SHOAL, "sweep", "--svg", "out")]
)
def test_a_command_leaves_a_file_of_another_kind(tmp_path, command, through_link):
    target = tmp_path / ("train.py" if through_link else "out")
    if through_link:
        (tmp_path / "out").symlink_to(target)
    target.write_text(FOREIGN[0])
    result = run(*command, cwd=tmp_path)
    assert (result.returncode, result.stdout, target.read_text()) == (1, "", FOREIGN[0])
    assert "cannot write out: it exists and is not" in result.stderr


@pytest.mark.parametrize("content", FOREIGN)
@pytest.mark.parametrize("name", ["a.json", "a.svg", "a.txt"])
def test_python_leaves_a_file_of_another_kind(tmp_path, name, content):
    path = tmp_path / name
    path.write_text(content)
    with pytest.raises(FileExistsError, match=f"is left as it is: .*{name}"):
        (write_trace if name == "a.json" else shoal.plan(2, 3).save)(path)
    assert path.read_text() == content


@pytest.mark.parametrize(
    "old", ["", "<svg/>" + " " * 99_999, '<?xml version="1.0"?>\n<!-- a > b -->\n<svg></svg>']
)
def test_a_picture_replaces_a_picture_and_keeps_links_and_permissions(tmp_path, old):
    path, link = tmp_path / "a", tmp_path / "link.svg"
    path.write_text(old)
    path.chmod(0o600)
    link.symlink_to(path)
    shoal.plan(2, 3).save(link)
    assert path.read_text() == shoal.plan(2, 3)._repr_svg_()
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)


def test_text_pictures_replace_each_other(tmp_path):
    schedule = shoal.plan(2, 3)
    for picture in (schedule.picture(), schedule.curves(), schedule.picture()):
        picture.save(tmp_path / "a.txt")
        assert (tmp_path / "a.txt").read_text() == f"{picture}\n"


def test_a_file_that_the_job_wrote_under_the_traces_name_stays(tmp_path):
    result = run(*TRACE, "out", "sh", "-c", "echo results > new; mv new out", cwd=tmp_path)
    assert (result.returncode, (tmp_path / "out").read_text()) == (1, "results\n")


def test_a_trace_is_written_though_the_job_cleared_its_directory(tmp_path):
    output_of(*TRACE, "out", "rm", "out", cwd=tmp_path)
    assert json.loads((tmp_path / "out").read_text())["traceEvents"]


@pytest.mark.parametrize("program", ["no-such-program", "false"])
def test_a_job_that_fails_before_any_event_keeps_the_earlier_trace(tmp_path, program):
    write_trace(path := tmp_path / "run.json")
    before = path.read_text()
    assert run(*TRACE, path, program).returncode != 0
    assert path.read_text() == before


def test_a_picture_without_room_keeps_the_earlier_one(tmp_path):
    (path := tmp_path / "a.svg").write_text("<svg>earlier</svg>")
    result = run("sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *PLAN, path)
    assert (result.returncode, path.read_text()) == (1, "<svg>earlier</svg>")
    assert "File too large" in result.stderr


@pytest.mark.parametrize("mode", ["w", "a"])
def test_redirected_output_is_only_added_to(tmp_path, mode):
    with (tmp_path / "log").open(mode) as log:
        print("earlier", file=log, flush=True)
        output_of(*TRACE, "/dev/stdout", "echo", "ran", stdout=log)
        output_of(*PLAN, "/dev/stdout", stdout=log)
    text = (tmp_path / "log").read_text()
    assert text.startswith('earlier\nran\n{"otherData"')
    assert "]}\n<svg" in text
    assert "</svg>\n9 items" in text


def test_a_named_pipe_gets_the_picture(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with Job(*PLAN, path) as job:
        assert ElementTree.fromstring(path.read_text()).tag.endswith("svg")
        assert job.finish().returncode == 0


def test_ranks_save_one_picture_at_once(script, tmp_path):
    program = script("""
        import shoal
        picture = shoal.plan(2, 3).picture()
        for number in range(50):
            shoal.world().barrier()
            picture.save(f"{number}.svg")
    """)
    output_of(SHOAL, "run", "-n", 3, sys.executable, program, cwd=tmp_path)
    assert {path.read_text() for path in tmp_path.glob("*.svg")} == {shoal.plan(2, 3)._repr_svg_()}


def test_a_report_that_cannot_be_written_fails_the_command():
    with open("/dev/full", "w") as full:
        result = run(SHOAL, "plan", "--items", 9, "--json", stdout=full)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr
