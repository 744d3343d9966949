"""Shared by the tests of fused steps."""

import contextlib
import logging
import tracemalloc

import numpy as np

import shoal

MIB = 1 << 20
SHAPE = (1000, 2000)  # 15 MiB of float64, which is recorded without any option.


def noise(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).random(shape) + 0.1


@contextlib.contextmanager
def logged():
    """Gives the lines that `tiled` logs meanwhile."""
    lines, log, handler = [], logging.getLogger("shoal.tiled"), logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield lines
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


def passes_of(f, *arrays, **options):
    """The result, and the lines about its passes."""
    with logged() as lines:
        result = shoal.tiled(f, *arrays, **options)
    return result, [line for line in lines if line.startswith("fused")]


def peak_of(call):
    shoal.tiled(int)  # Imports all that it needs.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(found, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
        return
    assert (found.dtype, found.shape, found.strides) == (
        expected.dtype,
        expected.shape,
        expected.strides,
    )
    assert found.tobytes() == expected.tobytes()
