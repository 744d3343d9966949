"""What the ranks of a node compare before a step, since each computes only a part of it."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from shoal._comm.group import Group
from shoal._errors import MismatchError
from shoal.torch._shard import store
from shoal.torch._shard.weights import Weights

# A gradient's code is one of these, or else that of the steps that are noted on its mean.
NO_GRADIENT, OWN_GRADIENT = 0, 1


def codes_of(gradients: list[Any], sources: list[Any]) -> list[int]:
    return [
        hash(gradient.noted) | 2 if source else NO_GRADIENT if gradient is None else OWN_GRADIENT
        for gradient, source in zip(gradients, sources, strict=True)
    ]


def compare(node: Group, numbers: Sequence[int]) -> list[int]:
    """Collective. The positions at which the ranks' numbers differ."""
    own = np.array(numbers, np.int64)
    highest = node.all_reduce(np.stack([own, ~own]), "max")
    positions: list[int] = (highest[0] != ~highest[1]).nonzero()[0].tolist()
    return positions


def _plain(setting: Any) -> Any:
    """What is the same in every process."""
    if setting is None or type(setting) in (bool, float):
        return setting
    if isinstance(setting, torch.Tensor | np.ndarray | np.generic):
        return setting.tolist()
    if isinstance(setting, list | tuple):
        return list(map(_plain, setting))
    return setting if isinstance(setting, int | float | str) else None


def settings_of(optimizer: Any) -> list[dict[str, Any]]:
    return [
        {key: _plain(group[key]) for key in sorted(group) if key not in ("params", "param_names")}
        for group in optimizer.param_groups
    ]


def digest_of_text(value: Any) -> int:
    return zlib.crc32(repr(value).encode())


def refuse_settings(node: Group, settings: list[dict[str, Any]]) -> None:
    """Collective."""
    first, *others = node.all_gather_object(settings)
    differences = (
        f"{key} is {one.get(key)!r} on one rank and {other.get(key)!r} on another, in group {at}"
        for each in others
        for at, (one, other) in enumerate(zip(first, each, strict=False))
        for key in sorted({*one, *other})
        if repr(one.get(key)) != repr(other.get(key))
    )
    raise MismatchError(
        f"shard: the ranks' optimizers differ: {next(differences, 'they have other parameters')}.\n"
        "Each rank takes a part of the step, so all need the same settings. Give a scheduler only "
        "numbers that are the same on all ranks."
    )


def check_own_gradients(weights: Weights, params: Sequence[Any]) -> None:
    """Collective. For gradients that are not the node's mean on every rank."""
    digests = [0 if each.grad is None else store.digest_of(each.grad) for each in params]
    for position in compare(weights.node, digests):
        name = weights.names[id(params[position])]
        raise MismatchError(
            f'shard: the gradient of "{name}" differs between ranks.\n'
            "Each rank takes a part of the step, so all must treat their gradients alike, and the "
            "last backward pass must be outside no_sync()."
        )
