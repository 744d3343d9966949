"""Each pool behind one interface, with its own default chunking."""

import concurrent.futures
import contextlib
import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib
import mpire

import shoal

Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


@contextlib.contextmanager
def on_shoal(workers: int) -> Iterator[Map]:
    with shoal.Pool(workers) as pool:
        yield pool.map


@contextlib.contextmanager
def on_pool(workers: int) -> Iterator[Map]:
    with multiprocessing.Pool(workers) as pool:
        yield pool.map


@contextlib.contextmanager
def on_executor(workers: int) -> Iterator[Map]:
    with concurrent.futures.ProcessPoolExecutor(workers) as executor:
        yield lambda function, items: list(executor.map(function, items))


@contextlib.contextmanager
def on_joblib(workers: int) -> Iterator[Map]:
    with joblib.Parallel(workers) as parallel:
        yield lambda function, items: parallel(joblib.delayed(function)(each) for each in items)


@contextlib.contextmanager
def on_mpire(workers: int) -> Iterator[Map]:
    with mpire.WorkerPool(workers, keep_alive=True) as pool:
        # It would take an array for a list of arguments, and join the results.
        yield lambda function, items: pool.map(
            function, [(each,) for each in items], concatenate_numpy_output=False
        )


CONTENDERS = {
    "shoal": on_shoal,
    "Pool": on_pool,
    "ProcessPoolExecutor": on_executor,
    "joblib": on_joblib,
    "mpire": on_mpire,
}
