"""Ranks that no launcher has started form their real job, or raise."""

import sys

import pytest

from jobs import output_of

ONE_TASK = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "0",
    "SLURM_LOCALID": "0",
    "SLURM_NODEID": "0",
    "SLURM_STEP_NUM_TASKS": "1",
    "SLURM_STEP_TASKS_PER_NODE": "1",
}


@pytest.mark.parametrize("env", [{}, ONE_TASK], ids=["no launcher", "one task of Slurm"])
def test_ranks_of_torch_multiprocessing_never_take_themselves_for_the_job(script, tmp_path, env):
    program = script(f"""
        import multiprocessing, torch, torch.distributed as dist, torch.multiprocessing as mp, shoal
        def initialise(rank, backend):
            store = f"file://{tmp_path}/{{backend}}"
            dist.init_process_group(backend, store, rank=rank, world_size=2)
        def with_shoal(rank):
            initialise(rank, "shoal")
        def with_gloo_and_a_worker(rank):
            initialise(rank, "gloo")
            with multiprocessing.get_context("fork").Pool(1) as pool:
                assert pool.apply(shoal.setup).world_size == 1
        def with_variables(rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        def with_nothing(rank):
            pass
        def on_purpose(rank):
            shoal.setup(launcher="none")
        def main(rank, prepare):
            prepare(rank)
            try:
                say(prepare.__name__, shoal.world().all_reduce(torch.ones(1)).item())
            except shoal.Error as error:
                say(prepare.__name__, str(error).split(",")[0])
        for each in (with_shoal, with_gloo_and_a_worker, with_variables, with_nothing, on_purpose):
            mp.start_processes(main, (each,), nprocs=2, start_method="fork")
    """)
    lines = output_of(sys.executable, program, env=env).splitlines()
    assert lines[::2] == lines[1::2]
    assert lines[::2] == [
        "with_shoal 2.0",
        "with_gloo_and_a_worker 2.0",
        "with_variables 2.0",
        "with_nothing torch.multiprocessing.spawn started this process",
        "on_purpose 1.0",
    ]


def test_a_group_from_before_the_ranks_were_started_raises(script, tmp_path):
    program = script(f"""
        import multiprocessing, numpy as np, shoal
        world = shoal.world()
        part = world.split(0)
        def with_torch(rank):
            import torch.distributed as dist
            dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
        def with_variables(rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
        def main(rank, prepare):
            prepare(rank)
            for call in (lambda: world.all_reduce(np.ones(1)), part.barrier, shoal.setup):
                try:
                    say(call())
                except shoal.Error as error:
                    say(str(error).split(",")[0])
        if __name__ == "__main__":
            for each in (with_torch, with_variables):
                context = multiprocessing.get_context("spawn")
                ranks = [context.Process(target=main, args=(rank, each)) for rank in range(2)]
                [each.start() for each in ranks], [each.join() for each in ranks]
    """)
    expected = "torch.distributed has 2 ranks\n" * 6 + "WORLD_SIZE is now 2\n" * 6
    assert output_of(sys.executable, program) == expected


def test_a_process_that_starts_mpi_by_itself_is_a_job_of_one():
    source = "from mpi4py import MPI; import shoal; print(shoal.world().size)"
    assert output_of(sys.executable, "-c", source) == "1\n"
