"""The keywords of DistributedDataParallel, as DataParallel understands them."""

from __future__ import annotations

import dataclasses
from typing import Any

from shoal.torch._groups import check_group

# They tune or check how DDP does what DataParallel always does, and change no result.
_HINTS = frozenset(
    [
        "batched_grad_copy",
        "check_reduction",
        "dim",
        "find_unused_parameters",
        "gradient_as_bucket_view",
        "skip_all_reduce_unused_params",
    ]
)
_REFUSED = {
    "device_ids": "the model is on the CPU",
    "output_device": "the model is on the CPU",
    "mixed_precision": "it needs a GPU. Use torch.autocast",
    "delay_all_reduce_named_params": "shoal chooses when each gradient travels",
    "param_to_hook_all_reduce": "shoal chooses when each gradient travels",
}


@dataclasses.dataclass(frozen=True)
class Settings:
    group: Any
    bucket_bytes: Any
    syncs_at_start: bool
    sends_buffers_at_start: bool
    sends_buffers: bool
    is_static: bool
    hints: dict[str, Any]


def read_keywords(
    bucket_bytes: Any, group: Any, broadcasts: bool | None, keywords: dict[str, Any]
) -> Settings:
    if bucket_bytes is None or isinstance(bucket_bytes, list | tuple):  # DDP's second argument.
        keywords.setdefault("device_ids", bucket_bytes)
        bucket_bytes = "auto"
    for name, reason in _REFUSED.items():
        if (value := keywords.pop(name, None)) is not None and value not in ([], ()):
            raise ValueError(f"DataParallel: {name} cannot apply, since {reason}.")
    broadcasts = broadcasts is None or bool(broadcasts)
    in_forward = keywords.pop("forward_sync_buffers", None)
    settings = Settings(
        group=_choose_group(group, keywords),
        bucket_bytes=_choose_bucket(bucket_bytes, keywords),
        syncs_at_start=bool(keywords.pop("init_sync", True)),
        sends_buffers_at_start=broadcasts or in_forward is not None,
        sends_buffers=broadcasts if in_forward is None else bool(in_forward),
        is_static=bool(keywords.pop("static_graph", False)),
        hints=keywords,
    )
    if unknown := sorted(keywords.keys() - _HINTS):
        raise TypeError(f"DataParallel: there is no keyword {unknown[0]!r}.")
    return settings


def _choose_group(group: Any, keywords: dict[str, Any]) -> Any:
    given = [group, keywords.pop("process_group", None)]
    if (mesh := keywords.pop("device_mesh", None)) is not None:
        if mesh.ndim != 1 or mesh._get_root_mesh() != mesh:
            raise ValueError("DataParallel: device_mesh must be a whole mesh of one dimension.")
        given.append(mesh.get_group(0))
    given = [each for each in given if each is not None]
    if len(given) > 1:
        raise ValueError("DataParallel: pass only one of group, process_group and device_mesh.")
    chosen = given[0] if given else None
    check_group("DataParallel", chosen)
    return chosen


def _choose_bucket(bucket_bytes: Any, keywords: dict[str, Any]) -> Any:
    caps = [keywords.pop("bucket_cap_mb", None), *(keywords.pop("bucket_cap_mb_list", None) or ())]
    caps = [each for each in caps if each is not None]
    if not caps:
        return bucket_bytes
    if bucket_bytes != "auto":
        raise ValueError("DataParallel: pass only one of bucket_bytes and bucket_cap_mb.")
    return max(int(max(caps) * 2**20), 1)
