"""The joblib backend "shoal". It behaves as joblib's default one, loky."""

from __future__ import annotations

import contextlib
import copy
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from joblib.externals.loky import process_executor
from joblib.parallel import (
    AutoBatchingMixin,
    FallbackToBackend,
    ParallelBackendBase,
    SequentialBackend,
)

from shoal._pool.failures import BrokenWorkerError, ExecutorTranslator
from shoal._pool.joblib.workers import Future, Lease, Needs
from shoal._pool.nodes import default_workers
from shoal._pool.runtime import Options

_POOL_OPTIONS = ("initializer", "initargs", "task_timeout", "retries")
_IDLE_WORKER_TIMEOUT = 300
_JOBLIB_POLL_INTERVAL = 0.01
_SPAWN = multiprocessing.get_context("spawn")


class TerminatedWorkerError(BrokenWorkerError, process_executor.TerminatedWorkerError):  # type: ignore[misc]
    pass


class _Translator(ExecutorTranslator):
    crashed = TerminatedWorkerError


_TRANSLATOR = _Translator()


class ShoalBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True
    # A call costs tens of microseconds, so batches can be short, which leaves a short tail.
    MIN_IDEAL_BATCH_DURATION = 0.02
    MAX_IDEAL_BATCH_DURATION = 0.2

    parallel: Any = None
    _workers: Lease | None = None

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is None or n_jobs == 1:
            return 1
        if place := self._place_that_is_parallel_already():
            message = f"shoal-backed parallel loops cannot be nested {place}, setting n_jobs=1"
            warnings.warn(message, stacklevel=3)
            return 1
        return n_jobs if n_jobs > 0 else max(_cpus() + 1 + n_jobs, 1)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **settings: Any) -> int:
        n_jobs = self.effective_n_jobs(n_jobs)
        if n_jobs == 1:
            raise FallbackToBackend(SequentialBackend(nesting_level=self.nesting_level))
        if parallel is not self.parallel:
            # All calls under one `parallel_config` get the same backend, and they may overlap.
            own = copy.copy(self)
            own.parallel, own._workers = parallel, None
            raise FallbackToBackend(own)
        process_executor._check_max_depth(_SPAWN)
        self._workers = Lease(self._needs(n_jobs, self.backend_kwargs | settings))
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Any = None) -> Future:
        assert self._workers is not None
        return self._workers.submit(func, callback or (lambda _: None))

    @contextlib.contextmanager
    def retrieval_context(self) -> Iterator[None]:
        """joblib sleeps between its looks at the results, which is most of a short call's time."""
        parallel = self.parallel
        needs_looks = parallel.return_generator or parallel.timeout is not None
        if self._workers is not None:
            timeout = _JOBLIB_POLL_INTERVAL if needs_looks else None
            self._workers.wait(lambda: parallel._aborting, timeout)
        yield

    def retrieve_result_callback(self, out: Future) -> Any:
        return out.result().results

    def stop_call(self) -> None:
        if self._workers is not None:
            self._workers.release()

    def terminate(self) -> None:
        self.stop_call()
        self._workers = None
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        if (lease := self._workers) is not None:
            try:
                lease.abort()
            finally:
                self._workers = Lease(lease.needs) if ensure_ready else None

    def _place_that_is_parallel_already(self) -> str | None:
        if multiprocessing.current_process().daemon:
            return "in a daemonic process"
        if self.nesting_level and not self.in_main_thread():
            return "below threads"
        return None

    def _needs(self, n_jobs: int, settings: dict[str, Any]) -> Needs:
        if "timeout" in settings:
            raise ValueError(
                "The shoal backend has no option 'timeout'. Use idle_worker_timeout or "
                "task_timeout, or pass timeout to Parallel."
            )
        variables = tuple(map(os.environ.get, self.MAX_NUM_THREADS_VARS))
        threads, cpus = self.inner_max_num_threads, _cpus()
        if threads is None and not any(variables) and "LOKY_MAX_CPU_COUNT" in os.environ:
            threads = max(cpus // n_jobs, 1)
        options = Options(
            processes=n_jobs,
            # The context among the settings is only the program's default, which may be to fork.
            context=self.backend_kwargs.get("context") or _SPAWN,
            threads=threads,
            # Functions of the main module go by value, unless this process has it by another name.
            shares_main=sys.modules["__main__"].__name__ == "__mp_main__",
            translator=_TRANSLATOR,
            **{name: settings[name] for name in _POOL_OPTIONS if name in settings},
        )
        idle_timeout = settings.get("idle_worker_timeout")
        return Needs(
            options=options,
            idle_timeout=_IDLE_WORKER_TIMEOUT if idle_timeout is None else float(idle_timeout),
            thread_settings=(cpus, *variables),
        )


def _cpus() -> int:
    cpus = default_workers()
    return max(min(cpus, int(os.environ.get("LOKY_MAX_CPU_COUNT", cpus))), 1)
