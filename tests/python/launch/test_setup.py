"""`shoal.setup`: its arguments, thread limits and bad environments."""

import sys
import uuid
from contextlib import ExitStack, contextmanager

import pytest

import shoal
from jobs import SHOAL, Job, output_of, run, wait_for


@contextmanager
def by_hand(program, ranks, size, **env):
    """Starts processes with bare variables, so that no launcher has limited their threads."""
    env |= {"WORLD_SIZE": str(size), "MASTER_ADDR": str(uuid.uuid4())}
    with ExitStack() as stack:
        yield [
            stack.enter_context(Job(sys.executable, program, env=env | {"RANK": str(rank)}))
            for rank in ranks
        ]


def results_by_hand(program, size=2, **env):
    with by_hand(program, range(size), size, **env) as jobs:
        return [job.finish() for job in jobs]


COUNT_THREADS = """
    import shoal
    def load():
        global cv2, threadpoolctl, torch
        import cv2, numpy, scipy.linalg, sklearn.ensemble, threadpoolctl, torch
    {before}
    env = shoal.setup({arguments})
    load()
    pools = threadpoolctl.threadpool_info()
    assert {{"openblas", "openmp"}} <= {{pool["internal_api"] for pool in pools}}
    counts = {{pool["num_threads"] for pool in pools}}
    counts |= {{torch.get_num_threads(), cv2.getNumThreads()}}
    say(env.threads, *counts)
"""


@pytest.mark.parametrize("before", ["", "load()"])
def test_the_share_reaches_libraries_loaded_before_or_after_and_is_reported_once(script, before):
    first, second = results_by_hand(script(COUNT_THREADS.format(before=before, arguments="")))
    share = max(1, shoal.cpu_count() // 2)
    assert first.stdout == second.stdout == f"{share} {share}\n", first.stderr
    assert first.stderr.count(f"share of the CPUs: {share} thread") == 1
    assert second.stderr == ""


def test_under_shoal_run_the_share_is_reported_once(script):
    result = run(SHOAL, "run", "-n", 3, script("import shoal; shoal.setup(); shoal.setup()"))
    assert result.stderr.count("share of the CPUs") == 1


def test_a_value_that_the_user_set_stays(script):
    program = script(COUNT_THREADS.format(before="", arguments=""))
    chosen = shoal.cpu_count()
    for result in results_by_hand(program, OMP_NUM_THREADS=str(chosen)):
        assert (result.stdout, result.stderr) == (f"{chosen} {chosen}\n", "")


def test_a_value_that_the_script_sets_replaces_the_launchers_share(script):
    before = "os.environ['OMP_NUM_THREADS'] = str(shoal.cpu_count()); load()"
    out = output_of(
        SHOAL, "run", "-n", 2, script(COUNT_THREADS.format(before=before, arguments=""))
    )
    assert out == f"{shoal.cpu_count()} {shoal.cpu_count()}\n" * 2


def test_the_argument_limits_a_single_process_and_wins_over_variables(script):
    program = script(COUNT_THREADS.format(before="load()", arguments="threads=3"))
    assert output_of(sys.executable, program, env={"OMP_NUM_THREADS": "1"}) == "3 3\n"


def test_a_single_process_is_left_alone(script):
    program = script("""
        import multiprocessing, shoal
        before = dict(os.environ)
        env = shoal.setup(dict(dist_cfg=dict(backend="nccl"), cudnn_benchmark=False))
        assert env.threads == shoal.cpu_count() and dict(os.environ) == before
        assert multiprocessing.get_start_method(allow_none=True) is None
        shoal.setup(dict(mp_cfg={}))
        assert multiprocessing.get_start_method(allow_none=True) == "fork"
        assert not {"torch", "cv2"} & set(sys.modules)
    """)
    result = run(sys.executable, program)
    assert (result.returncode, result.stderr) == (0, "")


def test_opencv_gets_the_threads_that_env_cfg_gives_it(script):
    program = script("""
        import shoal
        shoal.setup(dict(mp_cfg=dict(opencv_num_threads=3)), threads=1)
        import cv2
        say(cv2.getNumThreads())
    """)
    assert output_of(sys.executable, program) == "3\n"


@pytest.mark.parametrize(
    ("soft", "hard", "arguments", "expected"),
    [
        (100, 5000, "", 4096),
        (100, 300, "", 300),
        (4500, 5000, "", 4500),
        (100, 5000, "open_files=200", 200),
        (100, 5000, "dict(resource_limit=250)", 250),
    ],
)
def test_the_limit_on_open_files_is_raised_within_bounds(script, soft, hard, arguments, expected):
    program = script(f"""
        import resource, shoal
        resource.setrlimit(resource.RLIMIT_NOFILE, ({soft}, {hard}))
        shoal.setup({arguments})
        say(*resource.getrlimit(resource.RLIMIT_NOFILE))
    """)
    assert output_of(sys.executable, program) == f"{expected} {hard}\n"


def test_a_second_call_returns_the_same_or_raises(script):
    program = script("""
        import multiprocessing, pytest, shoal
        multiprocessing.set_start_method("fork")
        with pytest.warns(UserWarning, match="from 'fork' to 'spawn'"):
            env = shoal.setup(threads=1, timeout=50, start_method="spawn")
        assert multiprocessing.get_start_method() == "spawn"
        assert shoal.setup() is shoal.setup(threads=1, timeout=50, launcher="none") is env
        assert shoal.setup(dict(mp_cfg={})) is env
        others = dict(threads=2, timeout=9, launcher="mpi", open_files=9, start_method="fork")
        for name, value in others.items():
            with pytest.raises(ValueError, match=f"{name}=.* contradicts the earlier call"):
                shoal.setup(**{name: value})
    """)
    output_of(sys.executable, program)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "Did you mean 'dist_cfg'", dict(env_cfg=dict(dist_config={}))),
        (ValueError, "mean 'mp_start_method'", dict(env_cfg=dict(mp_cfg=dict(start_method="")))),
        (ValueError, "Did you mean 'backend'", dict(env_cfg=dict(dist_cfg=dict(backnd="gloo")))),
        (TypeError, "mp_cfg must be a mapping", dict(env_cfg=dict(mp_cfg="fork"))),
        (TypeError, "resource_limit must be an integer", dict(env_cfg=dict(resource_limit="9"))),
        (
            ValueError,
            "contradicts resource_limit",
            dict(env_cfg={"resource_limit": 8}, open_files=9),
        ),
        (TypeError, "timeout in dist_cfg", dict(env_cfg=dict(dist_cfg=dict(timeout="1 h")))),
        (ValueError, "port 70000", dict(env_cfg=dict(dist_cfg=dict(port=70000)))),
        (ValueError, "launcher must be one of.*slurm", dict(launcher="srun")),
        (ValueError, "at least 1", dict(threads=0)),
        (TypeError, "threads must be an integer", dict(threads=1.5)),
        (ValueError, "positive", dict(timeout=0)),
        (TypeError, "seconds", dict(timeout="9")),
        (ValueError, "start method must be one of", dict(start_method="clone")),
    ],
)
def test_bad_arguments_are_explained(error, message, arguments):
    with pytest.raises(error, match=message):
        shoal.setup(**arguments)


def test_nccl_without_support_suggests_other_backends(script):
    program = script("""
        import shoal, torch.distributed as dist
        if dist.is_nccl_available():  # A build for CUDA stands in for one without.
            dist.is_nccl_available = lambda: False
        shoal.setup(dict(dist_cfg=dict(backend="nccl")))
    """)
    assert 'use "shoal" or "gloo"' in run(SHOAL, "run", "-n", 1, program).stderr


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_does_not_claim_its_parents_rank(script, method):
    program = script(f"""
        import multiprocessing, shoal
        def describe():
            env = shoal.setup(launcher="pytorch")
            return env.launcher, shoal.world().all_gather_object(env.rank)
        if __name__ == "__main__":
            shoal.setup(start_method="{method}")
            with multiprocessing.Pool(1) as pool:
                say(*pool.apply(describe))
            shoal.world().barrier()
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "none [0]\n" * 2


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (dict(RANK="2", WORLD_SIZE="2"), "", "RANK=2 must be below WORLD_SIZE=2"),
        ({}, "launcher='slurm'", "SLURM_STEP_NUM_TASKS is not set"),
        (dict(RANK="0", WORLD_SIZE="4", LOCAL_WORLD_SIZE="2"), "", "only 2 of this job's 4 ranks"),
    ],
)
def test_a_bad_environment_is_an_error(script, env, arguments, message):
    result = run(sys.executable, script(f"import shoal; shoal.setup({arguments})"), env=env)
    assert "shoal.Error: " in result.stderr
    assert message in result.stderr


@pytest.mark.parametrize("ranks", [(0, 0), (1, 1), (0, 1, 1)])
def test_a_second_claim_on_a_rank_is_refused_whenever_it_comes(script, ranks):
    with by_hand(script("import shoal; shoal.setup(); input()"), ranks, size=2) as jobs:
        wait_for(lambda: any(job.process.poll() for job in jobs))
        error = next(job for job in jobs if job.process.poll()).finish().stderr
    assert f"another process claims rank {ranks[-1]}" in error
    assert "a RANK of its own" in error


def test_a_rank_that_never_arrives_is_named(script):
    with by_hand(script("import shoal; shoal.setup(timeout=3)"), (0, 1), size=3) as jobs:
        for job in jobs:
            assert "timed out after 3 s waiting for rank 2." in job.finish().stderr
