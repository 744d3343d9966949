"""GradSync from Python. Its protocol is tested in C++."""

import copy
import os
import signal

import numpy as np
import pytest

import shoal
from jobs import SHOAL, Job, on_ranks


@on_ranks(1, 3)
def test_gradients_of_any_shape_and_dtype_become_their_means(g):
    kinds = [((3, 5), "f4"), ((), "f8"), ((0, 2), "f4"), ((70_000,), "f4"), ((7,), "c8")]
    params = [np.ones(shape, dtype) for shape, dtype in kinds]
    for options in ({}, {"bucket_bytes": 100, "order": "backward"}):
        sync = shoal.GradSync(iter(params), **options)
        assert [(x.shape, x.dtype) for x in sync.grads] == [(x.shape, x.dtype) for x in params]
        for step in range(3):
            for i in reversed(range(len(params))):
                sync.grads[i][...] = i + step * g.rank
                sync.ready(i)
            sync.wait(1)
            assert sync.grads[1] == 1 + step * (g.size - 1) / 2
            sync.wait()
            assert all((x == i + step * (g.size - 1) / 2).all() for i, x in enumerate(sync.grads))
    stats = sync.stats()
    assert (stats.steps, stats.bucket_bytes, stats.settled) == (3, 100, True)
    assert stats.buckets == [[0, 2], [1], [3], [4]]
    assert sorted(stats.order) == [0, 1, 2, 2, 2, 2, 2, 3]
    assert 0 <= stats.hidden <= stats.communication
    grads = sync.grads
    del sync
    assert grads[3][-1] == 3 + g.size - 1


@on_ranks(2)
def test_mistakes_are_named(g):
    params = [np.zeros(2), np.zeros(3)]
    for error, message, arguments in [
        (TypeError, "not one array", [params[0]]),
        (TypeError, "not list", [[[1.0]]]),
        (ValueError, "parameter 1 is int64", [[params[0], np.arange(2)]]),
        (TypeError, "must be a shoal.Group", [params, "world"]),
        (ValueError, "positive integer, not 0", [params, g, 0]),
        (ValueError, "not 'big'", [params, g, "big"]),
        (TypeError, "not 1.5", [params, g, 1.5]),
        (ValueError, "not 'random'", [params, g, "auto", "random"]),
        (
            shoal.MismatchError,
            r"float64\[3, 2\] as parameter 0",
            [[np.zeros((2 + g.rank, 3 - g.rank))]],
        ),
        (shoal.MismatchError, "rank 1 passed bucket_bytes=2", [params, g, 1 + g.rank]),
        (
            shoal.MismatchError,
            "rank 1 passed order=backward",
            [params, g, "auto", ["forward", "backward"][g.rank]],
        ),
    ]:
        with pytest.raises(error, match=message):
            shoal.GradSync(*arguments)
    sync = shoal.GradSync(params)
    sync.ready(1)
    for error, message, call, index in [
        (ValueError, "gradient 1 was marked twice", sync.ready, 1),
        (ValueError, "no gradient -1", sync.ready, -1),
        (TypeError, "must be an integer", sync.ready, None),
        (ValueError, "gradient 0 was not marked", sync.wait, 0),
        (ValueError, "gradient 0 was not marked", sync.wait, None),
    ]:
        with pytest.raises(error, match=message):
            call(index)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(sync)
    if (child := os.fork()) == 0:
        with pytest.raises(shoal.Error, match="forked child"):
            sync.ready(0)
        del sync, call
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    sync.ready(0)
    sync.wait()


@pytest.mark.parametrize("pause", [0, 0.3], ids=["caller drives", "background drives"])
def test_ctrl_c_ends_a_wait(script, pause):
    program = script(f"""
        import numpy as np, shoal
        sync = shoal.GradSync([np.zeros(1)], bucket_bytes=8)
        if shoal.world().rank == 1:
            time.sleep(1000)
        sync.ready(0)
        time.sleep({pause})
        say(os.getpid())
        sync.wait()
    """)
    with Job(SHOAL, "run", "-n", 2, program) as job:
        os.kill(int(job.read_lines(1)[0]), signal.SIGINT)
        assert "KeyboardInterrupt" in job.finish().stderr
