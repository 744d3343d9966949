"""Timelines for Perfetto."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Iterator

from shoal import _core
from shoal._base.arguments import encode_path

_MOST_EVENTS = 10_000_000


@contextlib.contextmanager
def trace(path: str | os.PathLike[str], *, max_events: int = 100_000) -> Iterator[None]:
    """Records chunks, collectives, messages and gradient buckets, and writes them as JSON.

    The file is written when the block ends, also by an exception, and if this process is killed or
    crashes. Ranks that give the same path share one file, and none waits for another's calls. A
    process keeps its last `max_events`.

    Raises FileExistsError rather than replace a file that is not a trace.
    """
    if not 1 <= operator.index(max_events) <= _MOST_EVENTS:
        raise ValueError(f"trace: max_events must be from 1 to {_MOST_EVENTS}, not {max_events}.")
    command = os.path.join(os.path.dirname(os.fsencode(_core.__file__)), b"bin", b"shoal")
    rescuer = command if os.path.exists(command) else None  # A frozen app lacks it.
    session = _core.Trace(encode_path("trace", path), operator.index(max_events), rescuer)
    try:
        yield
    finally:
        session.finish()
