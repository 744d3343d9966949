"""The command `shoal sweep`."""

import itertools
import json
import signal
from xml.etree import ElementTree

import pytest

from jobs import SHOAL, Job, output_of, run

SHORT = [SHOAL, "sweep", "--seconds", 0.5, "--array-size", "4MiB"]


def test_every_combination_is_measured(tmp_path):
    report = json.loads(output_of(*SHORT, "--processes", "3", "--json", cwd=tmp_path))
    keys = ["varied", "scaling", "output", "processes", "bytes"]
    rows = {tuple(row[key] for key in keys): row for row in report["rows"]}
    kinds = [("tile", "array"), ("weak", "strong"), ("reused", "fresh"), (1, 3)]
    assert set(itertools.product(*kinds, [32 << 10, 512 << 10])) <= set(rows)
    for (varied, scaling, _, processes, size), row in rows.items():
        total = (4 << 20 if varied == "tile" else size) * (processes if scaling == "weak" else 1)
        assert row["seconds"] * row["bytes_per_second"] == pytest.approx(total, rel=0.01)
        assert 1e5 < row["bytes_per_second"] < 1e13
    # A ratio of two real timings is never exactly 1.
    (slowdown,) = {row["compute_slowdown"] for row in rows.values() if row["processes"] == 3}
    assert 0 < slowdown != 1
    fresh, reused = (rows["tile", "weak", each, 1, 512 << 10] for each in ("fresh", "reused"))
    assert fresh["page_faults_per_byte"] > 10 * reused["page_faults_per_byte"]
    fastest = max(row["bytes_per_second"] for row in rows.values())
    assert report["memory_limit_bytes_per_second"] < 4 * fastest
    advice = report["recommended"]
    assert ("tile", "strong", "reused", advice["processes"], advice["tile_bytes"]) in rows
    words = {each.text for each in ElementTree.parse(tmp_path / "sweep.svg").iterfind(".//{*}text")}
    marked = {f"L{c['level']}" for c in report["caches"] if 32 << 10 <= c["bytes"] <= 4 << 20}
    assert marked | {"3 processes", "tile size", "array size"} <= words


def test_it_shows_progress_and_prints_tables_and_advice(tmp_path):
    result = run(*SHORT, "--svg", tmp_path / "a.svg")
    assert result.returncode == 0
    assert result.stderr.count("Measuring: ") > 1
    assert result.stdout.count("Switches/s") == 4
    assert "Recommended: tiles of" in result.stdout


def test_the_default_name_replaces_nothing(tmp_path):
    (tmp_path / "sweep.svg").write_text("<svg>mine</svg>")
    (tmp_path / "sweep-2.svg").symlink_to("nowhere")
    result = run(*SHORT, "-n", 1, "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["rows"]
    assert result.stderr.endswith("The picture is in sweep-3.svg.\n")
    assert "tile size" in (tmp_path / "sweep-3.svg").read_text()
    assert (tmp_path / "sweep.svg").read_text() == "<svg>mine</svg>"
    assert not (tmp_path / "nowhere").exists()


def test_ctrl_c_leaves_no_process_and_no_picture(tmp_path):
    with Job(SHOAL, "sweep", "--array-size", "4MiB", cwd=tmp_path) as job:
        assert job.process.stderr.readline() == "Measuring: 0%\n"
        job.process.send_signal(signal.SIGINT)
        assert job.finish().returncode == -signal.SIGINT
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ("--array-size 500TiB", "more than half"),
        ("--array-size 5", "at least 1 MiB"),
        ("--processes 0,2", "must be from 1"),
        ("--seconds 0", "positive"),
        ("--svg /no/such.svg", "cannot write"),
    ],
)
def test_what_cannot_work_is_refused_at_once(options, part, tmp_path):
    result = run(SHOAL, "sweep", *options.split(), cwd=tmp_path)
    assert (result.returncode != 0, result.stderr.count("\n")) == (True, 1)
    assert part in result.stderr
