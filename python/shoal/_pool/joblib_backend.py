"""The joblib backend "shoal"."""

from __future__ import annotations

import concurrent.futures
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from shoal import _core
from shoal._pool.arrays import address_of
from shoal._pool.executor import ProcessPoolExecutor
from shoal._pool.failures import ExecutorTranslator
from shoal._pool.pickling import Pickler
from shoal._pool.runtime import Options

_POOL_OPTIONS = ("initializer", "initargs", "task_timeout", "retries")


class _JoblibPickler(Pickler):
    """joblib's users have workers write their results into a memory-mapped file."""

    def _has_module_of(self, function: object) -> bool:
        return False  # Its globals go along, as under joblib's own backend.

    def _reduce_array(self, array: Any) -> Any:
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap)
        if not is_mapped or whole.filename is None or whole.mode == "c" or array.size == 0:
            return super()._reduce_array(array)
        offset = whole.offset + address_of(array) - address_of(whole)
        mode = "r+" if array.flags.writeable else "r"
        layout = (array.shape, array.dtype, offset, array.strides)
        return _view_of_file, (whole.filename, mode, type(array), *layout)


def _view_of_file(path: str, mode: Any, kind: Any, shape: Any, dtype: Any, *place: Any) -> Any:
    whole = np.memmap(path, np.uint8, mode)
    view = np.ndarray.__new__(kind, shape, dtype, whole, *place)
    if isinstance(view, np.memmap):
        view.__array_finalize__(whole)
    return view


class _Executor(ProcessPoolExecutor):
    def __init__(self, options: Options) -> None:
        self._start(options)


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    # A call costs tens of microseconds, so batches can be short, which leaves a short tail.
    MIN_IDEAL_BATCH_DURATION = 0.02
    MAX_IDEAL_BATCH_DURATION = 0.2

    _executor: _Executor | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None:
            return 1
        return n_jobs if n_jobs > 0 else max(_core.default_workers() + 1 + n_jobs, 1)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **settings: Any) -> int:
        self.parallel = parallel
        settings = settings | self.backend_kwargs
        self._options = Options(
            processes=self.effective_n_jobs(n_jobs),
            context=settings.get("context"),
            threads=self.inner_max_num_threads,
            shares_main=False,  # As under joblib's own backend, tasks see today's globals.
            pickler=_JoblibPickler,
            translator=ExecutorTranslator(),
            **{name: settings[name] for name in _POOL_OPTIONS if name in settings},
        )
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Any:
        if self._executor is None:
            self._executor = _Executor(self._options)
        future = self._executor.submit(func)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: concurrent.futures.Future[Any]) -> Any:
        return out.result()

    def terminate(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown()
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if self._executor is not None:
            self._executor.terminate_workers()
        self._executor = None
