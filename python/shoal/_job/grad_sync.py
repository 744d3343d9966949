"""Averages gradients over ranks while the backward pass goes on."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal, NoReturn

from shoal import _core
from shoal._base import arrays as _arrays
from shoal._base.arguments import parse_size
from shoal._comm.group import Group
from shoal._job.setup import world


@dataclasses.dataclass(frozen=True, kw_only=True)
class GradStats:
    """The last step that has ended. Before there is one, the plan for the first."""

    __module__ = "shoal"

    steps: int
    """How many have ended."""
    bucket_bytes: int
    background: bool
    """Whether a full bucket started at once, or at the next wait."""
    settled: bool
    """Whether `bucket_bytes` and `background` are final."""
    buckets: list[list[int]]
    """The gradients of each."""
    order: list[int]
    """The bucket of each slice, as they went."""
    communication: float
    """Seconds spent reducing slices."""
    hidden: float
    """The seconds of that outside this rank's waits."""
    waiting: float
    """Seconds spent in waits, also for slower ranks."""


class GradSync:
    """Averages gradients over the ranks of a group. Making one is collective.

    In each step a rank writes every `grads[i]` and marks it with `ready(i)`, in any order, and ends
    the step with `wait()`. The means are bit-identical on all ranks, whatever the options and the
    timing. One thread uses it at a time. Other calls on the group may come in between.

    Args:
        params: Arrays or tensors in forward order. Only their shapes and dtypes matter.
        group: The world by default.
        bucket_bytes: Small gradients are fused up to this size, and large ones sliced to it. "auto"
            times the first steps to choose it, and whether buckets travel in the background.
        order: Of the gradients that are ready, "forward" sends the earliest layers' first, and
            "backward" the last layers'.
    """

    __module__ = "shoal"
    __slots__ = ("__weakref__", "_core", "_grads")

    def __init__(
        self,
        params: Iterable[Any],
        group: Group | None = None,
        bucket_bytes: int | Literal["auto"] = "auto",
        order: Literal["forward", "backward"] = "forward",
    ) -> None:
        if hasattr(params, "shape"):
            raise TypeError("GradSync: params must be a list of arrays, not one array.")
        if group is not None and not isinstance(group, Group):
            raise TypeError(f"GradSync: group must be a shoal.Group, not {type(group).__name__}.")
        if order not in ("forward", "backward"):
            raise ValueError(f'GradSync: order must be "forward" or "backward", not {order!r}.')
        size = parse_size("GradSync", "bucket_bytes", bucket_bytes)
        kinds = [
            (_arrays.shape_of("GradSync", each), *_arrays.parse_dtype("GradSync", each.dtype))
            for each in params
        ]
        described = [(code, shape) for shape, code, _ in kinds]
        self._core = _core.GradSync((group or world())._core, described, size, order == "forward")
        self._grads = tuple(
            _arrays.from_bytes(self._core.gradient(index), code, shape, is_tensor)
            for index, (shape, code, is_tensor) in enumerate(kinds)
        )

    @property
    def grads(self) -> tuple[Any, ...]:
        """Shaped like `params`, in shared memory. Write into them: `grads[i][...] = value`.

        They start as zeros. Leave each alone from `ready` until a wait for it returns.
        """
        return self._grads

    def ready(self, index: int) -> None:
        """Says that `grads[index]` is written. Raises ValueError the second time in a step."""
        self._core.ready(index)

    def wait(self, index: int | None = None) -> None:
        """Returns once `grads[index]` holds the mean. Without one, waits for all and ends the step.

        Raises ValueError for a gradient that is not marked.
        """
        if index is None:
            self._core.end_step()
        else:
            self._core.wait(index)

    def stats(self) -> GradStats:
        return GradStats(**self._core.stats())

    def __reduce__(self) -> NoReturn:
        raise TypeError("a shoal.GradSync cannot be copied: it belongs to the ranks that made it")
