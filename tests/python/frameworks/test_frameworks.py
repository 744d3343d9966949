"""Ordinary programs of each framework give on shoal exactly what they give on Gloo."""

import fcntl
import json
import os
import sys
from pathlib import Path

import pytest

from jobs import SHOAL, run

PROGRAMS = Path(__file__).with_name("programs")
IN_TURN = PROGRAMS / "in_turn.py"
SHOAL_RUN = [SHOAL, "run", "-n", 2]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
TORCHRUN += ["--standalone", "--local-addr", "127.0.0.1"]
# With --cpu it starts a single process. This option only selects torchrun, and needs no GPU.
ACCELERATE_LAUNCH = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
ACCELERATE_LAUNCH += ["--num_processes", 2, "--main_process_port", 0]
VARIABLES = dict(
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    CUDA_VISIBLE_DEVICES="",
    MASTER_ADDR="127.0.0.1",
    OMP_NUM_THREADS="1",
)

FRAMEWORKS = ["lightning", "fabric", "accelerate", "trainer", "generation", "ignite"]
FRAMEWORKS += ["pipelining", "mmengine"]
# A launcher, and the programs that it runs with SHOAL_REPLACE_GLOO=1.
REPLACING = {
    "lightning_ddp": ([sys.executable], ["lightning"]),
    "lightning_ddp_spawn": ([sys.executable], ["lightning --spawn"]),
    "accelerate_launch": (ACCELERATE_LAUNCH, ["accelerate"]),
    "torchrun": (TORCHRUN, ["trainer", "generation", "fabric", "ignite"]),
    "shoal_run": (SHOAL_RUN, ["pipelining", "mmengine", "mmengine --no-setup"]),
}
NAMING = [
    *(f"{each} shoal" for each in FRAMEWORKS if each != "generation"),
    *(f"{each} after shoal" for each in FRAMEWORKS if each not in ("pipelining", "mmengine")),
    "accelerate --any-device shoal",
    "accelerate --any-device after shoal",
    "trainer --any-device shoal",
    "mmengine --no-setup shoal",
]


def run_programs(folder, launcher, lines, replace):
    """Leaves the job's errors in `folder`, and each program's reports in a folder of its own."""
    if len(lines) == 1:
        name, *arguments = lines[0].split()
        command, cwd = [PROGRAMS / f"with_{name}.py", *arguments], folder / lines[0]
        cwd.mkdir(exist_ok=True)
    else:
        command, cwd = [IN_TURN, *lines], folder
    variables = VARIABLES | dict(HF_HOME=str(folder), SHOAL_REPLACE_GLOO=str(int(replace)))
    result = run(*launcher, *command, cwd=cwd, env=variables)
    (folder / "result.json").write_text(json.dumps([result.returncode, result.stderr]))


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """Runs a job once for all tests and all of pytest's workers. Gives its reports and errors."""
    top = tmp_path_factory.getbasetemp()
    top = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top

    def results_of(name, launcher, lines, replace=False):
        (folder := top / f"frameworks_{name}").mkdir(exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "result.json").exists():
                run_programs(folder, launcher, lines, replace)
        status, errors = json.loads((folder / "result.json").read_text())
        assert status == 0, errors
        return {
            line: [json.loads((folder / line / f"rank_{i}.json").read_text()) for i in range(2)]
            for line in lines
        }, errors

    return results_of


@pytest.fixture(scope="session")
def on_gloo(job):
    return job("gloo", SHOAL_RUN, FRAMEWORKS)[0]


def expect_gloos_results(reports, line, on_gloo, backend):
    for report, reference in zip(reports[line], on_gloo[line.split()[0]], strict=True):
        assert report["group"] == {"class": "ProcessGroupShoal", "name": "shoal"}
        assert report["backend"] == backend
        assert report["results"] == reference["results"]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_reference_runs_on_gloo_and_its_ranks_depend_on_each_other(framework, on_gloo):
    """The other tests demand the same results, so all this holds for them too."""
    assert [each["group"]["name"] for each in on_gloo[framework]] == ["gloo", "gloo"]
    first, second = (each["results"] for each in on_gloo[framework])
    if framework == "generation":
        assert first["shard"] != second["shard"]
        assert first["tokens"] == second["tokens"] == first["tokens_alone"]
        assert len(set(first["tokens"][0])) > 8
    elif framework == "pipelining":
        for stage in (first, second):
            assert stage["weights"] == pytest.approx(stage["weights_alone"], abs=1e-6)
    else:
        assert len(first["seen"]) == len(second["seen"]) >= 16
        assert set(first["seen"][:16]).isdisjoint(second["seen"][:16])
        assert first["weights"] == second["weights"] != first["start"]
    if framework == "lightning":
        assert (first["mean_rank"], first["top_rank"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("launcher", "line"), [(name, line) for name, (_, lines) in REPLACING.items() for line in lines]
)
def test_the_variable_alone_moves_a_program_to_shoal(launcher, line, job, on_gloo):
    reports, errors = job(launcher, *REPLACING[launcher], replace=True)
    expect_gloos_results(reports, line, on_gloo, "gloo")
    assert "SHOAL_REPLACE_GLOO" in errors


@pytest.mark.parametrize("line", NAMING)
def test_a_framework_takes_the_name_shoal(line, job, on_gloo):
    reports, errors = job("name", SHOAL_RUN, NAMING)
    expect_gloos_results(reports, line, on_gloo, "shoal")
    assert "SHOAL_REPLACE_GLOO" not in errors


def test_ignite_starts_its_own_ranks_under_the_name_shoal(job, on_gloo):
    reports, _ = job("ignite_spawn", [sys.executable], [line := "ignite --spawn shoal"])
    expect_gloos_results(reports, line, on_gloo, "shoal")
