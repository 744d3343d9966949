"""Times one contender in this fresh process. Prints its first and median time, and its memory."""

import contextlib
import functools
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numexpr
import numpy as np

import shoal
from bench.common import own_memory

SHAPE = (8192, 32, 32)
CALLS = 7


def conjugate(a: Any) -> Any:
    return a.conj()


def longer(a: Any) -> Any:
    return (a.conj() * a + 2 * a - 1) * 0.5


# The function, its last step written into `out`, and its form for numexpr.
EXPRESSIONS: dict[str, tuple[Any, Any, str]] = {
    "conjugate": (conjugate, lambda a, out: np.conjugate(a, out=out), "conj(a)"),
    "longer": (
        longer,
        lambda a, out: np.multiply(a.conj() * a + 2 * a - 1, 0.5, out=out),
        "(conj(a) * a + 2 * a - 1) * 0.5",
    ),
}


@contextlib.contextmanager
def prepare(name: str, expression: str, cores: int) -> Iterator[tuple[Any, Callable[[], Any]]]:
    """Gives the input, and the call. `name` is a peer's, or a `tile_bytes`."""
    f, into, text = EXPRESSIONS[expression]
    is_pooled = cores > 1 and not name.startswith("num")
    with shoal.Pool(cores) if is_pooled else contextlib.nullcontext() as pool:
        a, out = ((shoal.shared_array if is_pooled else np.empty)(SHAPE, complex) for _ in "ao")
        np.random.default_rng(0).random(out=a.view(float))
        out.fill(0)
        numexpr.set_num_threads(cores)
        size: Any = int(name) if name.isdigit() else "auto"
        tiled = functools.partial(shoal.tiled, by_rows=True)
        calls = {
            "numpy": lambda: f(a),
            "numpy-out": lambda: into(a, out),
            "numexpr": lambda: numexpr.evaluate(text, {"a": a}, out=out),
            "new": lambda: tiled(f, a, pool=pool),
        }
        yield a, calls.get(name, lambda: tiled(f, a, out=out, pool=pool, tile_bytes=size))


def main() -> None:
    name, expression, cores = sys.argv[1], sys.argv[2], int(sys.argv[3])
    world = shoal.world()
    with prepare(name, expression, cores) as (a, call):
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        before, times = own_memory("VmRSS"), []
        for _ in range(CALLS):
            result = None
            world.barrier()
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
        extra = own_memory("VmHWM") - before
        world.barrier()
        if not np.allclose(result, EXPRESSIONS[expression][0](a), rtol=0, atol=1e-14):
            sys.exit(f"{name} gave wrong results")
    slowest = world.all_reduce(np.array(times), op="max")
    if world.rank == 0:
        print(slowest[0], statistics.median(slowest), extra)


if __name__ == "__main__":
    main()
