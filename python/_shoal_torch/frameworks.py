"""Makes the name "shoal" known to frameworks that have a fixed list of backends, and no plug-ins.

They refuse the name before PyTorch sees it, so each is adapted as it is imported. A wrapper passes
its call on unchanged unless the program has asked for shoal.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from _shoal_torch.imports import on_import


def _around(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function or a method with `wrapper`, which gets the original first."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, replacement)


def _ranks_under_the_name() -> int:
    """The size of the default group if that was asked for as "shoal", and else 0."""
    import torch.distributed as dist

    return dist.get_world_size() if dist.is_initialized() and "shoal" in dist.get_backend() else 0


def _choose_accelerates_backend(original: Any, *args: Any, **kwargs: Any) -> Any:
    """Accelerate takes only Gloo and MPI for CPUs, and syncs only if it is also told `cpu=True`."""
    import inspect

    chosen = original(*args, **kwargs)
    is_named = "shoal" in (*args, *kwargs.values())
    if not is_named and _ranks_under_the_name() < 2:
        return chosen
    backend, kind = chosen
    if kind == "NO":
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments["cpu"] = True
        backend, kind = original(*call.args, **call.kwargs)
    if kind == "NO" and _ranks_under_the_name() > 1:
        raise RuntimeError(
            "shoal: torch.distributed has several ranks, but Accelerate sees no launcher and would "
            "train without sync, also with SHOAL_REPLACE_GLOO=1. Set RANK, LOCAL_RANK and "
            "WORLD_SIZE, or start the program with `shoal run` or torchrun."
        )
    return "shoal" if is_named and kind == "MULTI_CPU" else backend, kind


def _adapt_accelerate(state: Any) -> None:
    _around(state.PartialState, "_prepare_backend", _choose_accelerates_backend)


def _adapt_accelerator(accelerator: Any) -> None:
    """It would wrap shoal's DataParallel in DDP. `evaluation_mode` leaves out only that."""

    def prepare_model(original: Any, self: object, model: object, *args: Any, **kwargs: Any) -> Any:
        if isinstance(model, getattr(sys.modules.get("shoal.torch"), "DataParallel", ())):
            args, kwargs["evaluation_mode"] = args[:1], True
        return original(self, model, *args, **kwargs)

    _around(accelerator.Accelerator, "prepare_model", prepare_model)


def _adapt_transformers(arguments: Any) -> None:
    """Only the command line has a list. The Trainer leaves the rest to Accelerate."""
    field = arguments.TrainingArguments.__dataclass_fields__["ddp_backend"]
    field.metadata["choices"].append("shoal")


def _adapt_ignite(native: Any) -> None:
    """`auto_model` applies DDP only for Ignite's own names, so `idist.backend()` gives one."""

    def backend(original: Any, model: object) -> Any:
        return "gloo" if _ranks_under_the_name() else original(model)

    _around(native._NativeDistModel, "backend", backend)
    native._NativeDistModel.available_backends += ("shoal",)


def _guard_ignite(auto: Any) -> None:
    """Needs none of Ignite's private names, so it holds where `_adapt_ignite` does not fit."""

    def auto_model(original: Any, *args: Any, **kwargs: Any) -> Any:
        from torch.nn.parallel import DistributedDataParallel

        model = original(*args, **kwargs)
        if _ranks_under_the_name() > 1 and not isinstance(model, DistributedDataParallel):
            raise RuntimeError(
                'shoal: this release of Ignite would train without sync on the backend "shoal". '
                'Ask for "gloo", and set SHOAL_REPLACE_GLOO=1.'
            )
        return model

    _around(auto, "auto_model", auto_model)


def _adapt_mmengines_launchers(utils: Any) -> None:
    """Each of them selects a GPU, whatever the backend."""

    def initialise(launcher: str, original: Any, *args: Any, **options: Any) -> Any:
        import torch

        is_replaced = args == ("gloo",) and os.environ.get("SHOAL_REPLACE_GLOO") == "1"
        is_ours = args == ("shoal",) or (is_replaced and not torch.accelerator.is_available())
        if not is_ours or options.get("init_backend", "torch") != "torch":
            return original(*args, **options)
        import shoal

        options.pop("init_backend", None)
        # shoal finds the launcher itself: MMEngine has no name for `shoal run`.
        if (
            shoal.setup({"mp_cfg": None, "dist_cfg": {"backend": args[0], **options}}).launcher
            == "none"
        ):
            raise RuntimeError(
                f"shoal: MMEngine expects the launcher {launcher!r}, but no launcher has started "
                "this process. Use `shoal run`, torchrun, mpirun or srun."
            )
        return None

    for launcher in ("pytorch", "mpi", "slurm"):
        _around(utils, f"_init_dist_{launcher}", functools.partial(initialise, launcher))


def _adapt_mmengines_ddp(wrappers: Any) -> None:
    """The Runner always names a GPU, which DDP refuses for a model on the CPU."""

    def construct(original: Any, self: object, *args: Any, **options: Any) -> None:
        # Any use of shoal counts, since `setup(env_cfg)` may have started the real Gloo.
        if "shoal" in sys.modules:
            module = args[0] if args else options.get("module")
            if module is not None and all(each.is_cpu for each in module.parameters()):
                options.pop("device_ids", None)
        original(self, *args, **options)

    _around(wrappers.MMDistributedDataParallel, "__init__", construct)


_ADAPTERS = {
    "accelerate.state": _adapt_accelerate,
    "accelerate.accelerator": _adapt_accelerator,
    "transformers.training_args": _adapt_transformers,
    "ignite.distributed.comp_models.native": _adapt_ignite,
    "ignite.distributed.auto": _guard_ignite,
    "mmengine.dist.utils": _adapt_mmengines_launchers,
    "mmengine.model.wrappers.distributed": _adapt_mmengines_ddp,
}


def _adapt_if_it_fits(adapter: Callable[[Any], None], module: object) -> None:
    """A release with other insides stays as it is. Its import must not fail."""
    with contextlib.suppress(Exception):
        adapter(module)


@functools.cache
def adapt() -> None:
    """Adapts each framework now, or when it is imported. Only the first call has an effect."""
    for name, adapter in _ADAPTERS.items():
        on_import(name, functools.partial(_adapt_if_it_fits, adapter))
