"""Pools in the hands of other libraries, and in odd surroundings."""

import sys

from jobs import output_of, run


def test_dask_takes_either_class(script):
    program = script("""
        import dask, shoal
        total = dask.delayed(sum)([dask.delayed(abs)(-x) for x in range(10)])
        for make in shoal.Pool, shoal.ProcessPoolExecutor:
            with make(2) as pool:
                say(total.compute(scheduler="processes", pool=pool))
    """)
    assert output_of(sys.executable, program) == "45\n45\n"


def test_gevent_is_refused_by_name_if_it_has_patched_threads(script):
    program = script("""
        from gevent import monkey
        monkey.patch_all(thread=sys.argv[1] == "threads")
        import shoal
        with shoal.Pool(1) as pool:
            say(pool.map_async(abs, range(-50_000, 0), callback=len).get()[0])
    """)
    result = run(sys.executable, program, "the rest")
    assert (result.stdout, result.stderr) == ("50000\n", "")
    assert "gevent has patched them" in run(sys.executable, program, "threads").stderr


def test_callbacks_go_on_when_an_error_cannot_be_printed(script):
    program = script("""
        import shoal
        sys.stderr = open("/dev/full", "w", buffering=1)
        with shoal.Pool(1) as pool:
            say(pool.apply_async(abs, (-1,), callback=lambda _: 1 / 0).get())
            say(pool.apply_async(abs, (-2,), callback=abs).get())
        sys.stderr = sys.__stderr__
    """)
    assert run(sys.executable, program).stdout == "1\n2\n"
