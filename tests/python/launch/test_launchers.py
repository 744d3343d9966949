"""One script under every real launcher."""

import json
import re
import sys
from contextlib import ExitStack

import pytest

from jobs import ROOT, SHOAL, Job, mpirun, output_of, require, run
from surroundings import with_mounts

REPORT = """
    import dataclasses, json, subprocess
    import numpy as np, shoal
    time.sleep(1.1 * (os.getpid() % 2))  # Ranks set up in different seconds.
    env = shoal.setup(timeout=100)
    total = shoal.world().all_reduce(np.array([env.rank + int(sys.argv[1])]))
    child = [sys.executable, "-c", "import shoal; print(shoal.setup().world_size)"]
    say(json.dumps(dataclasses.asdict(env) | dict(
        total=int(total[0]),
        child=int(subprocess.check_output(child)),
        mpi="libmpi" in open("/proc/self/maps").read(),
    )))
"""
KINDS = {
    "shoal": "shoal",
    "torchrun": "pytorch",
    "mpirun": "mpi",
    "mpiexec": "mpi",
    "srun": "slurm",
}


@pytest.fixture
def launch(request):
    """The words that start `ranks` ranks of the command that follows."""

    def words(launcher, ranks):
        if launcher == "shoal":
            return [SHOAL, "run", "-n", ranks]
        if launcher == "torchrun":
            options = [
                "--rdzv-backend=c10d",
                "--rdzv-endpoint=127.0.0.1:0",
                "--local-addr=127.0.0.1",
            ]
            return [require("torchrun"), *options, "--nproc-per-node", ranks, "--no-python"]
        if launcher == "mpirun":
            return [*mpirun(), "-n", ranks]
        if launcher == "mpiexec":
            return [require("mpiexec.mpich"), "-launcher", "fork", "-n", ranks]
        return [*request.getfixturevalue("in_slurm"), "srun", "--oversubscribe", "-n", ranks]

    return words


def check_reports(out, launcher, ranks, base=0):
    reports = sorted((json.loads(line) for line in out.splitlines()), key=lambda each: each["rank"])
    assert len(reports) == ranks
    assert re.fullmatch(r"\d{8}_\d{6}", reports[0]["timestamp"])
    for rank, report in enumerate(reports):
        assert report.pop("threads") >= 1
        assert report == dict(
            rank=rank,
            world_size=ranks,
            local_rank=rank,
            local_size=ranks,
            node=0,
            node_count=1,
            launcher=launcher,
            timestamp=reports[0]["timestamp"],
            total=sum(range(base, base + ranks)),
            child=1,
            mpi=False,
        )


def test_a_script_runs_alone(script):
    check_reports(output_of(sys.executable, script(REPORT), 0), "none", 1)


@pytest.mark.parametrize("launcher", KINDS)
def test_two_jobs_at_once_each_find_their_own_ranks(script, launch, launcher):
    program = script(REPORT)
    with ExitStack() as stack:
        jobs = {
            base: stack.enter_context(Job(*launch(launcher, 3), sys.executable, program, base))
            for base in (0, 100)
        }
        for base, job in jobs.items():
            result = job.finish()
            assert result.returncode == 0, result.stderr
            check_reports(result.stdout, KINDS[launcher], 3, base)


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("srun", "torchrun"),
        ("srun", "mpiexec"),
        ("srun", "shoal"),
        ("mpirun", "shoal"),
        ("shoal", "mpirun"),
        ("shoal", "torchrun"),
    ],
)
def test_the_innermost_launcher_wins(script, launch, outer, inner):
    out = output_of(*launch(outer, 1), *launch(inner, 2), sys.executable, script(REPORT), 0)
    check_reports(out, KINDS[inner], 2)


@pytest.mark.parametrize("launcher", KINDS)
def test_a_cpp_program_runs_unchanged(launch, launcher):
    out = output_of(*launch(launcher, 3), ROOT / "build/examples/line_fit")
    assert out == "3 ranks: y = 3.000 x + 2.000\n"


def test_mpich_with_a_port_for_pmi(script, launch):
    program = script("import shoal; say(shoal.setup().local_size, shoal.world().all_reduce(1))")
    assert output_of(*launch("mpiexec", 3), "-pmi-port", sys.executable, program) == "3 3\n" * 3


def test_flux_on_one_node_needs_no_mpi(script, launch):
    settings = "FLUX_TASK_RANK=$PMI_RANK FLUX_JOB_SIZE=$PMI_SIZE FLUX_JOB_NNODES=1"
    disguise = ["sh", "-c", f'exec env -u MPI_LOCALRANKID {settings} "$@"', "sh"]
    check_reports(
        output_of(*launch("mpiexec", 2), *disguise, sys.executable, script(REPORT), 0), "mpi", 2
    )


# As Apptainer does, it stays as the rank's parent, with an empty environment.
RUNTIME = """
    if os.environ.get("PMI_FD"):
        again = [sys.executable, __file__, repr(dict(os.environ)), *sys.argv[1:]]
        os.execve(sys.executable, again, {})
    sys.exit(os.spawnvpe(os.P_WAIT, sys.argv[2], sys.argv[2:], eval(sys.argv[1])))
"""


def test_mpich_through_a_containers_runtime(script, launch):
    runtime = [sys.executable, script(RUNTIME)]
    check_reports(
        output_of(*launch("mpiexec", 2), *runtime, sys.executable, script(REPORT), 0), "mpi", 2
    )


def in_own_pid_namespace():
    return [*with_mounts(["true"]), "unshare", "--pid", "--fork", "--mount-proc"]


def test_two_mpich_jobs_in_containers_that_share_the_network(script, launch, tmp_path):
    program = script("""
        import pathlib, shoal
        total = shoal.world().all_reduce(int(sys.argv[2]))
        pathlib.Path(sys.argv[1], sys.argv[2]).touch()
        while len(os.listdir(sys.argv[1])) < 2:
            time.sleep(0.01)
        say(total)
    """)
    (arrived := tmp_path / "arrived").mkdir()
    words = [*in_own_pid_namespace(), *launch("mpiexec", 2), sys.executable, program, arrived]
    with Job(*words, 1) as first, Job(*words, 10) as second:
        assert (first.finish().stdout, second.finish().stdout) == ("2\n2\n", "20\n20\n")


def test_ranks_in_a_container_each_meet_over_mpi(script, launch):
    program = script("import shoal; say(shoal.setup().node_count, shoal.world().all_reduce(1))")
    inside = [*in_own_pid_namespace(), "env", "UCX_TLS=self,sysv"]
    assert output_of(*launch("mpiexec", 2), *inside, sys.executable, program) == "2 2\n" * 2


def test_lightnings_own_launcher(script):
    program = script("""
        import lightning, shoal, torch
        fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
        fabric.launch()
        assert shoal.world().rank == fabric.global_rank
        say("total", shoal.world().all_reduce(1))
    """)
    assert output_of(sys.executable, program).count("total 2") == 2


def test_a_rank_of_lightnings_does_not_wait_for_a_parent_that_has_set_up_alone(script):
    program = script("""
        import subprocess, shoal
        shoal.setup()
        variables = dict(os.environ, WORLD_SIZE="2", LOCAL_RANK="1", NODE_RANK="0")
        subprocess.run([sys.executable, __file__], env=variables)
    """)
    assert "Lightning started this process" in run(sys.executable, program).stderr


def test_a_job_that_waits_in_vain_on_one_node_says_why(script):
    variables = dict(RANK="0", WORLD_SIZE="2", MASTER_ADDR="localhost", MASTER_PORT="1")
    result = run(sys.executable, script("import shoal; shoal.setup(timeout=9)"), env=variables)
    assert "MASTER_ADDR to an address of this one that is not loopback" in result.stderr


def test_slurms_interactive_shell_is_one_process_from_which_steps_can_start(script, in_slurm):
    program = script("import shoal; say('ranks', shoal.world().size)")
    python = f"{sys.executable} {program}"
    # Only the first task has the terminal.
    commands = f"[ -t 0 ] || exit 0; {python}; srun --overlap -n 2 {python}; exit"
    on_terminal = script("import pty; pty.spawn(sys.argv[1:])")
    shell = ["srun", "-n", 2, "--pty", "bash", "--norc", "-ic", commands]
    out = output_of(*in_slurm, sys.executable, on_terminal, *shell)
    assert re.findall(r"ranks (\d)", out) == ["1", "2", "2"]
    assert "Put `srun` before the command" in out


def run_batch(in_slurm, directory, *command):
    words = " ".join(map(str, command))
    output_of(
        *in_slurm,
        "sbatch",
        "--wait",
        "-n",
        4,
        "-o",
        "out",
        "-e",
        "err",
        "--wrap",
        words,
        cwd=directory,
    )
    return (directory / "out").read_text(), (directory / "err").read_text()


def test_a_batch_script_without_srun_is_one_process_with_a_hint(script, in_slurm, tmp_path):
    out, err = run_batch(in_slurm, tmp_path, sys.executable, script(REPORT), 0)
    check_reports(out, "none", 1)
    assert "Put `srun` before the command" in err


def test_mpirun_in_a_batch_script_gives_its_own_ranks(script, launch, in_slurm, tmp_path):
    out, _ = run_batch(in_slurm, tmp_path, *launch("mpirun", 2), sys.executable, script(REPORT), 0)
    check_reports(out, "mpi", 2)


@pytest.mark.parametrize(
    ("launcher", "backend"), [*((each, "gloo") for each in KINDS), ("mpirun", "shoal")]
)
def test_mmengines_env_cfg_initialises_pytorch(script, launch, launcher, backend):
    program = script("""
        import multiprocessing, resource, subprocess, shoal
        shoal.setup(
            dict(
                cudnn_benchmark=True,
                mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
                dist_cfg=dict(backend=sys.argv[2], timeout=100),
                resource_limit=4096,
            ),
            launcher=sys.argv[1],
        )
        import cv2, torch, torch.distributed as dist
        assert torch.backends.cudnn.benchmark and cv2.getNumThreads() == 1
        assert multiprocessing.get_start_method(allow_none=True) == "fork"
        assert dist.get_rank() == shoal.world().rank == int(os.environ["LOCAL_RANK"])
        child = "import shoal; assert shoal.world().size == 1"
        subprocess.check_call([sys.executable, "-c", child])
        x = torch.tensor([dist.get_rank() + 1])
        dist.all_reduce(x)
        say(dist.get_backend(), x.item())
        dist.destroy_process_group()
    """)
    out = output_of(*launch(launcher, 2), sys.executable, program, KINDS[launcher], backend)
    assert out == f"{backend} 3\n" * 2


def test_env_cfg_has_mmengines_defaults_in_a_program_of_mmengines(script, launch):
    program = script("""
        import cv2, mmengine.dist, shoal
        shoal.setup({}, threads=2)
        say(mmengine.dist.get_world_size(), cv2.getNumThreads())
    """)
    assert output_of(*launch("mpirun", 2), sys.executable, program) == "2 1\n" * 2


def test_a_rank_that_mpirun_has_bound_keeps_its_cpus(script, launch):
    program = script("""
        import shoal
        env = shoal.setup()
        masks = shoal.world().all_gather_object(os.sched_getaffinity(0))
        sharers = masks.count(masks[env.rank])
        assert env.threads == max(1, min(len(masks[env.rank]) // sharers, shoal.cpu_count()))
    """)
    result = run(
        *launch("mpirun", 2), "--bind-to", "core:overload-allowed", sys.executable, program
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("share of the CPUs") == 1
