"""Data-parallel training, behind the interface of DistributedDataParallel."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any, Literal, NoReturn

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join, Joinable
from torch.nn.parallel import DistributedDataParallel

from shoal._errors import Error
from shoal._job.grad_sync import GradStats
from shoal.torch._batch_norm import adapt_batch_norms
from shoal.torch._join import Joining
from shoal.torch._keywords import read_keywords
from shoal.torch._replica import Replica


# Frameworks know a wrapper only by this base class. Its constructor never runs.
class DataParallel(DistributedDataParallel):  # type: ignore[misc]
    """Takes the place of DistributedDataParallel: after backward, each `.grad` holds the mean.

    Making one is collective, and gives every rank the parameters and buffers of rank 0. Frozen,
    tied and unused parameters need no flag. One that no rank used keeps `grad=None`. A trainable
    parameter that is added or replaced later gets rank 0's values in the next forward pass.

    Args:
        module: The model, on the CPU. It must have the same parameters and buffers on all ranks.
        bucket_bytes: As for `shoal.GradSync`.
        order: As for `shoal.GradSync`. Layers count in the order of `module.parameters()`.
        group: A `shoal.Group` or a process group. By default, all ranks of `torch.distributed` if
            that is initialised, and else `shoal.world()`.
        broadcast_buffers: Whether a forward pass after a training step takes rank 0's buffers.
        keywords: The others of DistributedDataParallel. One that cannot apply raises ValueError.
    """

    __module__ = "shoal.torch"

    module: Any
    device = torch.device("cpu")
    device_type = "cpu"
    device_ids = output_device = logger = None
    _join_hook: Joining | None = None

    def __init__(
        self,
        module: Any,
        bucket_bytes: int | Literal["auto"] = "auto",
        *,
        order: Literal["forward", "backward"] = "forward",
        group: Any = None,
        broadcast_buffers: bool = True,
        **keywords: Any,
    ) -> None:
        torch.nn.Module.__init__(self)
        Joinable.__init__(self)
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"DataParallel: expected a Module, not {type(module).__name__}.")
        settings = read_keywords(bucket_bytes, group, broadcast_buffers, keywords)
        self.module = module
        self.dim = settings.hints.get("dim", 0)
        self.find_unused_parameters = settings.hints.get("find_unused_parameters", False)
        self.gradient_as_bucket_view = settings.hints.get("gradient_as_bucket_view", False)
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        self.forward_sync_buffers = settings.sends_buffers
        self._group = settings.group
        options = {"bucket_bytes": settings.bucket_bytes, "order": order}
        self._replica = Replica(self._modules, settings.group, options)
        self._replica.is_static = settings.is_static
        self._replica.start()
        if settings.syncs_at_start:
            self._replica.take_all_from(0, settings.sends_buffers_at_start)
        adapt_batch_norms(module)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            is_training = torch.compiler.disable(self._begin_compiled)()
            output = self.module(*args, **kwargs)
            torch.compiler.disable(self._end_compiled)(is_training)
            return output
        replica = self._replica
        is_training = replica.begin_forward(self.forward_sync_buffers)
        module = self._modules["module"]  # Quicker than `__getattr__`.
        if replica.overlap is None or replica.overlap.is_off:
            output = module(*args, **kwargs)
        else:
            output = replica.overlap.forward(functools.partial(module, *args, **kwargs))
        replica.end_forward(is_training)
        return output

    def _begin_compiled(self) -> bool:
        overlap = self._replica.overlap
        if overlap is not None and not overlap.is_off:
            overlap.turn_off()
        return self._replica.begin_forward(self.forward_sync_buffers)

    def _end_compiled(self, is_training: bool) -> None:
        self._replica.end_forward(is_training)

    def __del__(self) -> None:
        replica = vars(self).get("_replica")
        if replica is not None and replica.overlap is not None and not sys.is_finalizing():
            replica.overlap.finish()

    def shard(self, optimizer: Any) -> Any:
        """Collective. Keeps the weights and the state of `optimizer` once per node. Returns it.

        Each rank then takes a part of every step, so all ranks must call `step`, with the same
        settings. The weights are those of the plain loop, to rounding.
        """
        _check_optimizer("shard", optimizer)
        self._replica.shard(optimizer)
        return optimizer

    def overlap(self, optimizer: Any) -> Any:
        """Lets the next forward pass begin while gradients still travel. Returns `optimizer`.

        From now on backward does not wait, and `step` and `zero_grad` take effect on each layer
        when it is next used. The weights equal those of the plain loop.
        """
        _check_optimizer("overlap", optimizer)
        self._replica.put_off_steps(optimizer, any(map(_is_compiled, self.modules())))
        return optimizer

    def flush(self) -> None:
        """Takes the steps that `overlap` has put off. `eval()` does so too."""
        self._replica.flush()

    def train(self, mode: bool = True) -> DataParallel:
        if not mode:
            self.flush()
        super().train(mode)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        overlap = self._replica.overlap
        if overlap is None or not overlap.behind:
            super().zero_grad(set_to_none)
        else:
            overlap.zero_grad(self.parameters(), set_to_none)

    def stats(self) -> GradStats:
        """As for `shoal.GradSync`. The buckets hold positions in `parameters()`."""
        self.flush()
        return self._replica.gradients.stats(self.module)

    @contextlib.contextmanager
    def join(
        self,
        divide_by_initial_world_size: bool = True,
        enable: bool = True,
        throw_on_early_termination: bool = False,
    ) -> Iterator[None]:
        """Inside, ranks may have different numbers of batches, as with DistributedDataParallel.

        A rank that has finished sends zeros. In the end, all get the weights of the last one.
        """
        if not enable:
            yield
            return
        joining = Joining(
            self._replica,
            divides_by_all=divide_by_initial_world_size,
            sends_buffers=self.forward_sync_buffers,
            throws=throw_on_early_termination,
        )
        self._replica.set_joining(joining)
        try:
            yield
            while joining.main_hook():
                pass
            joining.post_hook(is_last_joiner=False)
        finally:
            self._replica.set_joining(None)

    def join_hook(self, **options: Any) -> Joining:
        """For PyTorch's `Join`, which next sets `_join_config` to say whether it is enabled."""
        self._join_hook = Joining(
            self._replica,
            divides_by_all=options.get("divide_by_initial_world_size", True),
            sends_buffers=self.forward_sync_buffers,
            notify=functools.partial(Join.notify_join_context, weakref.proxy(self)),
        )
        return self._join_hook

    @property
    def _join_config(self) -> Any:
        return self._join_settings

    @_join_config.setter
    def _join_config(self, config: Any) -> None:
        self._join_settings = config
        if self._join_hook is not None:
            self._replica.set_joining(self._join_hook if config.enable else None)

    # A copy has the same settings, and is neither sharded nor overlapped.

    def _state(self) -> dict[str, Any]:
        self.flush()
        replica = self._replica
        settings = replica.options, replica.is_static, replica.is_paused, replica.buffers_are_due
        own = {"_replica": settings, "_group": None, "_join_hook": None}
        return {**torch.nn.Module.__getstate__(self), **own}

    def __getstate__(self) -> dict[str, Any]:
        if self._group is not None and self._group is not dist.group.WORLD:
            raise TypeError(
                "a DataParallel that was given a group cannot be pickled. Use its `module` or its "
                "`state_dict()`."
            )
        return self._state()

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.nn.Module.__setstate__(self, state)
        options, *settings = state["_replica"]
        replica = self._replica = Replica(self._modules, None, options)
        replica.is_static, replica.is_paused, replica.buffers_are_due = settings

    def __deepcopy__(self, memo: dict[int, Any]) -> DataParallel:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self._state(), memo))
        twin._group, twin._replica.given_group = self._group, self._replica.given_group
        return twin

    def __copy__(self) -> DataParallel:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    # The rest is what scripts and frameworks use of the base class, whose `no_sync` works as it is.

    @property
    def require_backward_grad_sync(self) -> bool:
        return not self._replica.is_paused

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, is_required: bool) -> None:
        self._replica.is_paused = not is_required

    @property
    def require_forward_param_sync(self) -> bool:
        return self._replica.buffers_are_due

    @require_forward_param_sync.setter
    def require_forward_param_sync(self, is_required: bool) -> None:
        self._replica.buffers_are_due = is_required

    @property
    def process_group(self) -> Any:
        return self._group if isinstance(self._group, dist.ProcessGroup) else dist.group.WORLD

    @property
    def static_graph(self) -> bool:
        return self._replica.is_static

    def _set_static_graph(self) -> None:
        self._replica.make_static()

    def _sync_buffers(self) -> None:
        self._replica.send_buffers(0)

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        return {}

    @property
    def reducer(self) -> Any:
        """Pipelines and Lightning choose through this which backward pass is a step."""
        return types.SimpleNamespace(
            prepare_for_backward=lambda _: self._replica.follow_model().expect_backward(),
            _rebuild_buckets=lambda: False,
        )

    def register_comm_hook(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise Error(
            "DataParallel: register_comm_hook cannot apply, since shoal sends the gradients "
            'itself. For a hook, use DistributedDataParallel on the backend "shoal".'
        )

    _register_builtin_comm_hook = _register_buffer_comm_hook = register_comm_hook
    _register_fused_optim = register_comm_hook


def _check_optimizer(called: str, optimizer: Any) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(f"{called}: expected an Optimizer, not {type(optimizer).__name__}.")


def _is_compiled(module: Any) -> bool:
    return hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None) is not None
