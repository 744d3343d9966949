"""Python's threads in the background."""

import os
import threading
from collections.abc import Callable

HasWork = Callable[[], bool]

_has_work: dict[int, HasWork] = {}  # By the thread's native id.
os.register_at_fork(after_in_child=_has_work.clear)


def start_thread(
    name: str, body: Callable[[], object], has_work: HasWork = lambda: True
) -> threading.Thread:
    """It does not keep the program from ending.

    `has_work` says whether the thread may yet run the program's code, such as a callback, without
    being given more. Only one that cannot is ruled out as the way out of a deadlock.
    """

    def run() -> None:
        _has_work[threading.get_native_id()] = has_work
        try:
            body()
        finally:
            _has_work.pop(threading.get_native_id(), None)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def never() -> bool:
    """The `has_work` of a thread that only ever runs shoal's code."""
    return False


def adopt_threads(ids: set[int]) -> Callable[[], None]:
    """Counts these threads of a library as idle, until the result is called."""
    _has_work.update(dict.fromkeys(ids, never))

    def disown() -> None:
        for each in ids:
            _has_work.pop(each, None)

    return disown


def idle_threads() -> list[int]:
    """For the core."""
    return [each for each, has_work in _has_work.copy().items() if not has_work()]
