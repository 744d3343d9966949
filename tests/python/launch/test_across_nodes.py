"""Starting jobs on several nodes, and living beside the program's own MPI."""

import json
import sys
from pathlib import Path

import pytest

import shoal._core
from jobs import ROOT, mpirun, output_of, run
from nodes import across, by_hand, mpich, open_mpi, torchrun
from slurm import srun_on_two_nodes
from surroundings import with_mounts

PLACES = """
    import dataclasses, json, numpy as np, shoal
    env = shoal.setup(timeout=100)
    x = np.random.default_rng(env.rank).random(300_000, "f4")
    whole = shoal.world().all_reduce(x.copy())
    for part in np.array_split(x, [1, 100, 70_000]):
        shoal.world().all_reduce(part)
    assert (x == whole).all()
    same = shoal.world().all_gather_object((env.timestamp, x.tobytes()))
    assert len(set(same)) == 1
    say(json.dumps([env.rank, env.node, env.node_count, env.local_rank, env.local_size]))
"""
DEALT = [[0, 0, 2, 0, 2], [1, 1, 2, 0, 1], [2, 0, 2, 1, 2]]
IN_BLOCKS = [[0, 0, 2, 0, 2], [1, 0, 2, 1, 2], [2, 1, 2, 0, 1]]


def places_in(out):
    return sorted(map(json.loads, out.splitlines()))


@pytest.mark.parametrize("launcher", [open_mpi, mpich, torchrun, by_hand])
def test_ranks_know_their_places_and_bits_do_not_depend_on_the_cut(script, launcher):
    out = output_of(*across(launcher, 3, 2, sys.executable, script(PLACES)))
    assert places_in(out) == (IN_BLOCKS if launcher is torchrun else DEALT)


@pytest.mark.parametrize("mpi", ["pmix", "pmi2"])
def test_srun_spans_nodes(script, in_slurm, mpi):
    assert (
        places_in(output_of(*srun_on_two_nodes(in_slurm, mpi), sys.executable, script(PLACES)))
        == DEALT
    )


def test_a_job_without_a_network_is_told_what_to_install(script, in_slurm):
    result = run(*srun_on_two_nodes(in_slurm, "none"), sys.executable, script(PLACES))
    assert result.returncode != 0
    assert "nothing connects the nodes. Install Open MPI or MPICH" in result.stderr


def test_srun_falls_back_on_gloo_without_a_plug_in(script, in_slurm):
    plug_in = Path(shoal._core.__file__).with_name("libshoal_openmpi.so")
    hidden = with_mounts(["mount", "--bind", "/dev/null", plug_in])
    master = ["env", "MASTER_ADDR=node0", "MASTER_PORT=29511", "GLOO_SOCKET_IFNAME=eth0"]
    out = output_of(
        *srun_on_two_nodes(in_slurm, "pmix"), *hidden, *master, sys.executable, script(PLACES)
    )
    assert places_in(out) == DEALT


# MPICH's launcher serves MPI, and each rank sees the variables of the other in place of its own.
@pytest.mark.parametrize(
    "settings",
    [
        "FLUX_TASK_RANK=$PMI_RANK FLUX_JOB_SIZE=$PMI_SIZE FLUX_JOB_NNODES=2 FLUX_JOB_ID=f1",
        "PALS_RANKID=$PMI_RANK PALS_LOCAL_RANKID=$MPI_LOCALRANKID PALS_LOCAL_SIZE=$MPI_LOCALNRANKS",
        "MV2_COMM_WORLD_RANK=$PMI_RANK MV2_COMM_WORLD_SIZE=$PMI_SIZE",
    ],
    ids=["flux", "pals", "mvapich"],
)
def test_other_launchers_of_mpi_span_nodes(script, settings):
    disguise = ["sh", "-c", f'exec env -u MPI_LOCALRANKID -u MPI_LOCALNRANKS {settings} "$@"', "sh"]
    assert (
        places_in(output_of(*across(mpich, 3, 2, *disguise, sys.executable, script(PLACES))))
        == DEALT
    )


def test_mpi_says_how_many_ranks_there_are_if_the_launcher_does_not(script):
    words = across(mpich, 3, 2, sys.executable, script(PLACES))
    words.insert(words.index("-iface"), "-pmi-port")
    assert places_in(output_of(*words)) == DEALT


def test_pytorchs_ranks_span_nodes_although_the_first_names_itself_by_loopback(script):
    program = script("""
        import numpy as np, shoal, torch.distributed as dist
        if os.environ["RANK"] == "0":
            os.environ["MASTER_ADDR"] = "127.0.0.1"
        dist.init_process_group("gloo")
        say(shoal.setup().node_count, shoal.world().all_reduce(1))
        dist.destroy_process_group()
    """)
    assert output_of(*across(by_hand, 2, 2, sys.executable, program)) == "2 2\n" * 2


STRICT_MPI = ["env", f"LD_PRELOAD={ROOT}/build/tests/cpp/libstrict_mpi.so"]


def test_one_thread_makes_all_calls_if_mpi_allows_no_more(script):
    result = run(*across(open_mpi, 3, 2, *STRICT_MPI, sys.executable, script(PLACES)))
    assert places_in(result.stdout) == DEALT
    assert result.stderr.count("finalised with 0 requests") == 3, result.stderr


def test_no_request_is_pending_at_the_end_although_a_peer_is_late(script):
    program = script("""
        import mpi4py
        mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
        import shoal
        shoal.from_mpi(MPI.COMM_WORLD, timeout=1).barrier()
        if MPI.COMM_WORLD.rank == 1:
            time.sleep(3)
    """)
    result = run(*across(open_mpi, 2, 2, *STRICT_MPI, sys.executable, program))
    assert result.stderr.count("finalised with 0 requests") == 2, result.stderr


@pytest.mark.parametrize("level", ["single", "multiple"])
def test_a_wait_moves_the_programs_own_transfers_on(script, level):
    program = script(f"""
        import mpi4py
        mpi4py.rc.thread_level = "{level}"
        from mpi4py import MPI
        import numpy as np, shoal
        comm, x = MPI.COMM_WORLD, np.ones(1 << 20)
        g = shoal.from_mpi(comm, timeout=20)
        sent = comm.Isend(x, 1) if comm.rank == 0 else comm.Recv(x, 0)
        g.barrier()
        sent and sent.Wait()
    """)
    by_hand_over = [
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "btl_vader_single_copy_mechanism",
        "none",
    ]
    output_of(*mpirun(), *by_hand_over, "-n", 2, sys.executable, program)


def test_an_unknown_name_of_an_mpi_is_refused(script):
    program = script("import shoal; os.environ['SHOAL_MPI'] = 'open-mpi'; shoal.setup()")
    result = run(*across(open_mpi, 2, 2, sys.executable, program))
    assert "SHOAL_MPI=open-mpi must be openmpi, mpich or abi" in result.stderr


@pytest.mark.parametrize("launcher", [open_mpi, mpich])
def test_a_cpp_program_spans_nodes_unchanged(launcher):
    out = output_of(*across(launcher, 3, 2, ROOT / "build/examples/line_fit"))
    assert out == "3 ranks: y = 3.000 x + 2.000\n"


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("launcher", [open_mpi, mpich])
def test_a_cpp_program_keeps_its_own_mpi(launcher, nodes):
    program = ROOT / f"build/tests/cpp/with_{'mpich' if launcher is mpich else 'ompi'}"
    assert output_of(*across(launcher, 4, nodes, program)) == "done\n" * 4


@pytest.mark.parametrize("first", ["mpi4py", "shoal"])
def test_mpi4py_shares_its_mpi(script, first):
    program = script("""
        import numpy as np, pytest, shoal
        if sys.argv[1] == "shoal":
            shoal.setup()
        from mpi4py import MPI
        comm, world = MPI.COMM_WORLD, shoal.world()
        assert world.all_gather_object(comm.rank) == comm.allgather(world.rank) == [0, 1, 2]
        backwards = comm.Split(comm.rank == 2, -comm.rank)
        group = shoal.from_mpi(backwards)
        backwards.Free()
        with pytest.raises(ValueError, match="null"):
            shoal.from_mpi(MPI.COMM_NULL)
        say(group.all_gather_object(comm.rank))
    """)
    out = output_of(*across(open_mpi, 3, 2, sys.executable, program, first))
    assert sorted(out.splitlines()) == ["[1, 0]", "[1, 0]", "[2]"]
