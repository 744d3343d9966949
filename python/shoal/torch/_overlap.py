"""Puts off what follows backward until each layer is next used.

Hooks on modules would miss a parameter that is used without its module: a tied weight, attention's
`out_proj`, or any read outside the forward pass. So a parameter that is behind has its class
changed to one with `__torch_function__`, and its first use of any kind brings it up to date.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.nn import Parameter
from torch.utils._python_dispatch import _disable_current_modes

from shoal import _exit
from shoal._errors import Error
from shoal.torch._gradients import Gradients

Action = Callable[[Sequence[Any]], None]

# Each layer costs a call of the optimizer, so small neighbours count as one.
_MOST_LAYERS = 16
_SMALLEST_LAYER = 64 << 10


class _Watched(Parameter):  # type: ignore[misc]
    """A parameter whose next use calls its entry of `_watchers`, which makes it plain again."""

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not _notify([args, kwargs]):
            _notify([param for param, _ in _watchers.values()])  # It is in an unknown container.
        return function(*args, **(kwargs or {}))

    # These two would otherwise make a copy of this class.
    def __deepcopy__(self, memo: Any) -> Any:
        _notify(self)
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        _notify(self)
        return self.__reduce_ex__(protocol)


# By id. It also keeps unfinished steps alive, since other ranks may need this one's part in them.
_watchers: dict[int, tuple[Any, Callable[[], None]]] = {}


def _watch(param: Any, watcher: Callable[[], None]) -> None:
    _watchers[id(param)] = param, watcher
    param.__class__ = _Watched


def _unwatch(param: Any) -> None:
    if id(param) in _watchers:
        param.__class__ = Parameter
        del _watchers[id(param)]


def _notify(value: Any) -> bool:
    """Returns whether `value` held a watched parameter."""
    if type(value) is _Watched:
        if entry := _watchers.get(id(value)):  # Unless another thread was quicker.
            entry[1]()
        return True
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, (list, tuple, dict)) and sum(map(_notify, items)) > 0


def _catch_up_all() -> None:
    for param, _ in [] if _exit.is_dying() else list(_watchers.values()):
        with contextlib.suppress(Error):  # It stays behind, and any use of it raises.
            _notify(param)


_exit.on_exit(_exit.Stage.DEFERRED_STEPS, _catch_up_all)
os.register_at_fork(before=_catch_up_all)


@dataclasses.dataclass(eq=False)
class _Layer:
    indices: list[int]
    params: list[Any]
    actions: list[tuple[Action, list[Any]]] = dataclasses.field(default_factory=list)


def _layers_of(params: Sequence[Any]) -> list[_Layer]:
    enough = max(sum(each.nbytes for each in params) / _MOST_LAYERS, _SMALLEST_LAYER)
    layers: list[_Layer] = []
    filled = enough
    for index, param in enumerate(params):
        # A bias stays with its weight.
        if not layers or (filled >= enough and (param.dim() > 1 or filled >= 2 * enough)):
            layers.append(_Layer([], []))
            filled = 0
        layers[-1].indices.append(index)
        layers[-1].params.append(param)
        filled += param.nbytes
    return layers


@contextlib.contextmanager
def _plain_modes() -> Iterator[None]:
    """Those in which a step was asked for, and not those of the use that makes it due."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
        _disable_current_modes(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        yield


class Overlap:
    def __init__(self, gradients: Gradients) -> None:
        self.is_off = False
        self._lock = threading.RLock()
        self._behind: dict[_Layer, None] = {}
        self.attach(gradients)

    def attach(self, gradients: Gradients) -> None:
        self._gradients = gradients
        self._layers = _layers_of(gradients.params)
        self._layer_of = {id(each): layer for layer in self._layers for each in layer.params}
        self._unseen: list[_Layer] | None = None
        """Those with a parameter that forward used in C++ alone, or not at all. They never lag."""
        gradients.on_all_sent = None if self.is_off else self._fall_behind
        gradients.on_retire = self.flush
        # Autograd adds to `.grad` without a word to `__torch_function__`.
        flush = weakref.WeakMethod(self.flush)
        gradients.remove_with_own(
            param.register_hook(lambda _: (flush() or _nothing)())
            for param in gradients.params
            if param.requires_grad
        )

    def turn_off(self) -> None:
        """TorchDynamo would trace the watchers."""
        self.flush()
        self.is_off = True
        self._gradients.on_all_sent = None
        warnings.warn("shoal: overlap has no effect on a compiled model.", stacklevel=2)

    def _fall_behind(self) -> None:
        self._behind = dict.fromkeys(self._layers)
        for layer in self._layers:
            for param in layer.params:
                if type(param) is Parameter:
                    _watch(param, lambda layer=layer: self._catch_up(layer))  # type: ignore[misc]
        for layer in self._layers:
            is_unseen = self._unseen is None or layer in self._unseen
            if is_unseen or any(type(param) is not _Watched for param in layer.params):
                self._catch_up(layer)

    def _catch_up(self, layer: _Layer) -> None:
        with self._lock:
            if layer in self._behind:
                self._update(layer)

    def _update(self, layer: _Layer) -> None:
        if torch.jit.is_tracing():
            raise Error("DataParallel: a step is still to be taken. Call flush() before tracing.")
        # First, so that a failure or Ctrl-C leaves the layer behind, and the next use raises too.
        if len(self._behind) == 1:
            self._gradients.sync.wait()
        else:
            self._gradients.wait(layer.indices)
        del self._behind[layer]
        actions, layer.actions = layer.actions, []
        try:
            with _plain_modes():
                self._gradients.adopt(layer.indices)
                for action, params in actions:
                    action(params)
        finally:
            for param in layer.params:  # Only now, so that other threads wait for the lock.
                _unwatch(param)

    def flush(self) -> None:
        """Brings all layers up to date."""
        with self._lock:
            while self._behind:
                self._update(next(iter(self._behind)))

    def defer(self, action: Action, params: Iterable[Any]) -> None:
        """Calls `action` on each of `params` once its layer has caught up, several at a time."""
        by_layer: dict[_Layer | None, list[Any]] = {}
        for param in params:
            layer = self._layer_of.get(id(param))
            by_layer.setdefault(layer if layer in self._behind else None, []).append(param)
        for layer, own in by_layer.items():
            if layer is not None:
                layer.actions.append((action, own))
        if None in by_layer:
            action(by_layer[None])

    def zero_grad(self, params: Iterable[Any], set_to_none: bool) -> None:
        def clear(some: Sequence[Any]) -> None:
            for param in some:
                if set_to_none:
                    param.grad = None
                elif param.grad is not None:
                    param.grad = param.grad.detach().zero_()

        self.defer(clear, params)

    @contextlib.contextmanager
    def forward(self, is_training: bool) -> Iterator[None]:
        """Around a forward pass, after which no layer is behind."""
        # Some modules take another path for a watched parameter, but only when they evaluate.
        if not is_training:
            self.flush()
            yield
        elif self._unseen is None:
            self.flush()
            with self._survey():
                yield
        else:
            yield
            self.flush()

    @contextlib.contextmanager
    def _survey(self) -> Iterator[None]:
        """Finds the parameters whose use is not seen, as in TorchScript or an extension."""
        plain = [each for each in self._gradients.params if type(each) is Parameter]
        for param in plain:
            _watch(param, lambda param=param: _unwatch(param))  # type: ignore[misc]
        try:
            yield
            self._unseen = [
                layer
                for layer in self._layers
                if any(type(each) is _Watched for each in layer.params)
            ]
        finally:
            for param in plain:
                _unwatch(param)


def _nothing() -> None:
    pass
