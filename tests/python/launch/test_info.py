"""The command `shoal info`, and the CPU count that it shares with the library."""

import json
import os
import sys

import pytest

import shoal
from jobs import SHOAL, output_of, require
from surroundings import under_cpu_quota


def test_info_describes_the_machine_and_the_launcher():
    require("mpirun.openmpi")
    env = dict(RANK="1", WORLD_SIZE="2", MKL_NUM_THREADS="3")
    info = json.loads(output_of(SHOAL, "info", "--json", env=env))
    assert info["version"] == shoal.__version__
    assert info["launcher"]["name"] == "pytorch"
    assert info["launcher"]["variables"] == dict(RANK="1", WORLD_SIZE="2")
    assert info["cpus"]["usable"] == shoal.cpu_count()
    assert info["cpus"]["allowed"] == len(os.sched_getaffinity(0))
    assert info["threads"]["MKL_NUM_THREADS"] == "3"
    assert info["limits"]["open_files"] == os.sysconf("SC_OPEN_MAX")
    assert any("Open MPI" in each["version"] for each in info["mpi"]["libraries"])
    assert "openmpi" in info["mpi"]["plugins"]

    text = output_of(SHOAL, "info", env=env)
    assert [line.split(":")[0] for line in text.splitlines() if line[0] != " "] == list(info)
    assert f"vector_target: {info['vector_target']}\n" in text


def test_info_shows_a_bad_environment_instead_of_failing():
    assert "error: RANK=x must be" in output_of(SHOAL, "info", env=dict(RANK="x", WORLD_SIZE="2"))


@pytest.mark.parametrize(
    ("setting", "shown", "text"),
    [
        ("--unset=SHOAL_REPLACE_GLOO", False, " no"),
        ("SHOAL_REPLACE_GLOO=", False, " no"),
        ("SHOAL_REPLACE_GLOO=0", False, " no"),
        ("SHOAL_REPLACE_GLOO=1", True, " yes"),
        (
            "SHOAL_REPLACE_GLOO=true",
            {"error": "SHOAL_REPLACE_GLOO=true must be 0 or 1."},
            "\n  error: SHOAL_REPLACE_GLOO=true must be 0 or 1.",
        ),
    ],
)
def test_info_shows_whether_gloo_is_replaced(setting, shown, text):
    assert json.loads(output_of("env", setting, SHOAL, "info", "--json"))["replace_gloo"] == shown
    assert f"\nreplace_gloo:{text}\n" in output_of("env", setting, SHOAL, "info")


def test_cpu_count_honours_affinity_and_a_parent_cgroups_quota():
    count = (sys.executable, "-c", "import shoal; print(shoal.cpu_count())")
    assert output_of("taskset", "-c", min(os.sched_getaffinity(0)), *count) == "1\n"
    with under_cpu_quota() as inside:
        assert output_of(*inside, *count) == "1\n"
        assert json.loads(output_of(*inside, SHOAL, "info", "--json"))["cpus"]["quota"] == 1


def test_cpu_count_and_default_workers_take_pythons_override():
    def counts(*flags, variable):
        source = "import shoal; print(shoal.cpu_count(), shoal.ProcessPoolExecutor()._max_workers)"
        out = output_of(sys.executable, *flags, "-c", source, env=dict(PYTHON_CPU_COUNT=variable))
        return set(map(int, out.split()))

    usable = shoal.cpu_count()
    assert counts(variable=str(usable + 1)) == {usable + 1}
    assert counts("-Xcpu_count=1", variable="3") == {1}
    assert counts("-Xcpu_count=default", variable=str(usable + 1)) == {usable}
    assert counts("-E", variable=str(usable + 1)) == {usable}
