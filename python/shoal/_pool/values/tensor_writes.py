"""Notices a task whose only work was to write into a copy of a tensor.

multiprocessing moves a tensor that it sends into shared memory, so programs rely on such writes.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from shoal._errors import Error

# Each that outlives its item costs every later item a look.
_MOST_KEPT = 1024


@dataclasses.dataclass(slots=True)
class _Watch:
    tensor: Callable[[], Any]
    version: int
    is_intact: Callable[[], bool] | None
    """Until the first check. Unlike the version, it sees writes through `data` and `numpy()`."""


watched: list[_Watch] = []
"""The copies that this worker has received. The core holds this very list."""


def watch(tensor: Any, is_intact: Callable[[], bool]) -> None:
    watched.append(_Watch(weakref.ref(tensor), _version_of(tensor), is_intact))


def check(result: object) -> None:
    """After each item, unless `watched` is empty. It keeps only tensors that are still alive."""
    is_lost = False
    kept = []
    for each in watched:
        tensor = each.tensor()
        version = each.version if tensor is None else _version_of(tensor)
        if result is None and not is_lost:
            is_lost = not each.is_intact() if each.is_intact else version != each.version
        if tensor is not None:
            each.version, each.is_intact = version, None
            kept.append(each)
    watched[:] = kept[-_MOST_KEPT:]
    if is_lost:
        raise Error(
            "the task changed a tensor that it was passed, and returned None. A worker gets a copy "
            "of a tensor, so the change would be lost. Call share_memory_() on the tensor or "
            "share_memory() on its module, use a shoal.shared_array, or return the tensor."
        )


def _version_of(tensor: Any) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)
