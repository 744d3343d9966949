"""Takes a model's gradients from autograd, and decides which backward passes are steps."""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import torch

from shoal import _core
from shoal._errors import Error, MismatchError
from shoal._job.grad_sync import GradStats
from shoal.torch import _unaveraged
from shoal.torch._census import Census
from shoal.torch._signals import uninterrupted
from shoal.torch._slots import USAGE

# By the parameter's id. Two that sent the same gradient would overwrite each other's.
_owners: weakref.WeakValueDictionary[int, Gradients] = weakref.WeakValueDictionary()


class Cause(enum.IntEnum):
    """What a step follows from, which must be the same on all ranks."""

    BACKWARD = 0
    READ = 1


class Carrier(Protocol):
    """Turns each `.grad` into the mean. A step calls these in turn, and `send` for every index."""

    is_exposed: bool

    def expect(self) -> None: ...
    def begin(self) -> None: ...
    def send(self, index: int, param: Any) -> None: ...
    def end(self) -> None: ...
    def finish(self, cause: int) -> None: ...
    def stats(self) -> GradStats: ...


class Gradients:
    """Parameter `i` is the `i`th trainable one.

    The backward pass that follows a forward pass of the wrapper is a step. Any other leaves its
    gradients on this rank, and there is a step for them only if they are read before the next one.

    `follow_model` is a method, whose object is held weakly. It returns the Gradients for the model
    as that is now.
    """

    def __init__(
        self,
        census: Census,
        make_carrier: Callable[[list[Any]], Carrier],
        follow_model: Callable[[], Gradients],
    ) -> None:
        self.has_unaveraged = False
        self._names = [name for name, each in census.params.items() if each.requires_grad]
        self.params = [census.params[name] for name in self._names]
        self._kinds = {id(each): census.kinds[id(each)] for each in self.params}
        for earlier in {_owners.get(id(each)) for each in self.params}:
            if earlier is not None:
                earlier.retire()
        _owners.update(dict.fromkeys(map(id, self.params), self))
        self.carrier = make_carrier(self.params)
        # Each gradient is freed at once. If malloc gave that back, the next would fault it in anew.
        _core.expect_blocks_of(2 * sum(each.nbytes for each in self.params))
        self._follow_model = weakref.WeakMethod(follow_model)
        self.is_paused = False
        """Inside `no_sync`."""
        self.is_static = False
        """Every pass gives a parameter as many gradients as the first."""
        self._hits: collections.Counter[int] = collections.Counter()
        self._hits_in_a_pass = self._hits.copy()
        self.announce_step: Callable[[Cause], float] | None = None
        """Inside `join`. It returns a factor for the means."""
        self.on_all_sent: Callable[[], None] | None = None
        """Takes over at the end of backward. Without it, backward waits for the means."""
        self.on_retire: Callable[[], None] | None = None
        self._is_retired = False
        self._forward_was_paused = False
        self.owes_backward = False  # For a forward pass outside `no_sync`.
        self._unsent: set[int] | None = None  # None between backward passes.
        self._add_hooks()

    def _add_hooks(self) -> None:
        # The hooks must not keep this alive: a model may outlive its wrapper, and get another.
        proxy = weakref.proxy(self)
        self._handles = [
            param.register_post_accumulate_grad_hook(
                functools.partial(Gradients._on_gradient, proxy, index)
            )
            for index, param in enumerate(self.params)
        ]
        self._remove_hooks = weakref.finalize(self, _remove, self._handles)
        self._hook_ids = [hook.id for hook in self._handles]
        self._hooks = [param._post_accumulate_grad_hooks for param in self.params]
        for param, hooks in zip(self.params, self._hooks, strict=True):
            param._post_accumulate_grad_hooks = hooks  # Autograd forgets them in `swap_tensors`.

    def remove_with_own(self, hooks: Iterable[Any]) -> None:
        self._handles += hooks

    def fits(self, census: Census) -> bool:
        """Whether it can serve the model as that is now."""
        stay = all(id(each) in census.kinds for each in self.params)
        return stay and not self.newcomers(census)

    def newcomers(self, census: Census) -> list[Any]:
        """The trainable parameters that it does not know, or not in their present form."""
        return [
            each
            for each in census.params.values()
            if each.requires_grad and self._kinds.get(id(each)) != census.kinds[id(each)]
        ]

    def take_over_from(self, earlier: Gradients) -> None:
        self.announce_step = earlier.announce_step
        self._forward_was_paused = earlier._forward_was_paused
        self.owes_backward = earlier.owes_backward

    def stats(self, module: Any) -> GradStats:
        """With the parameters' positions in the module for the gradients' numbers."""
        stats = self.carrier.stats()
        positions = {id(each): at for at, each in enumerate(module.parameters())}
        buckets = [
            [id(self.params[index - 1]) for index in bucket if index != USAGE]
            for bucket in stats.buckets
        ]
        found = [[positions[each] for each in bucket if each in positions] for bucket in buckets]
        return dataclasses.replace(stats, buckets=found)

    def retire(self) -> None:
        if self.on_retire is not None:
            self.on_retire()
        self._unmark()
        self._remove_hooks()
        self._is_retired = True

    def __del__(self) -> None:
        self._unmark()

    def check_usable(self) -> None:
        if self._is_retired:
            raise Error(
                "DataParallel: a later DataParallel has taken over some of these parameters. "
                "Models that share a parameter must be wrapped together, as one module."
            )
        if self._unsent is not None:
            raise Error(
                "DataParallel: the last backward pass failed halfway, so the ranks are out of "
                "step. To go on, wrap the model anew on all ranks."
            )

    def expect_backward(self) -> None:
        self.owes_backward |= not self.is_paused
        self._forward_was_paused = not self.owes_backward
        if self.owes_backward:
            self.carrier.expect()
        # The user's hooks must run before the gradient leaves.
        if sum(map(len, self._hooks)) > len(self._hooks):
            for hooks, own in zip(self._hooks, self._hook_ids, strict=True):
                hooks[own] = hooks.pop(own)

    def _on_gradient(self, index: int, param: Any) -> None:
        unsent = self._unsent
        if unsent is None:
            if self.is_paused or self._forward_was_paused:
                return
            if not self.owes_backward:
                if not _unaveraged.is_marked(param):  # Marking one marks all.
                    self._keep_on_this_rank()
                return
            unsent = self._begin_step()
            _after_outermost_backward(self._end_backward)
        if index not in unsent:
            raise Error(
                f'DataParallel: parameter "{self._names[index]}" got two gradients in one backward '
                "pass. If it is checkpointed, pass use_reentrant=False, or static_graph=True."
            )
        if self.is_static:
            self._hits[index] += 1
            if self._hits[index] != self._hits_in_a_pass[index]:
                return
        unsent.remove(index)
        self.carrier.send(index, param)

    def _keep_on_this_rank(self) -> None:
        self.has_unaveraged = True
        _unaveraged.mark(self.params, functools.partial(Gradients._on_read, weakref.proxy(self)))

    def _unmark(self) -> None:
        if self.has_unaveraged:
            _unaveraged.unmark(self.params)
            self.has_unaveraged = False

    def _on_read(self) -> None:
        follow_model = self._follow_model()
        with torch.inference_mode(False), torch.no_grad():
            current = self if follow_model is None else follow_model()
            current._step_now()

    def _begin_step(self) -> set[int]:
        self._unsent = set(range(len(self.params)))
        self._unmark()
        self.carrier.begin()
        return self._unsent

    def _send_the_rest(self) -> None:
        for index in self._unsent or ():
            self.carrier.send(index, self.params[index])
        self.carrier.end()

    def _end_backward(self) -> None:
        self._send_the_rest()
        self.owes_backward = False
        self._hits_in_a_pass = self._hits_in_a_pass or self._hits.copy()
        self._hits.clear()
        if self.on_all_sent is None or self.carrier.is_exposed or self.announce_step:
            self._finish_step(Cause.BACKWARD)
        else:
            uninterrupted(self._hand_over, self.on_all_sent)

    def _hand_over(self, on_all_sent: Callable[[], None]) -> None:
        on_all_sent()
        self._unsent = None

    def _finish_step(self, cause: Cause) -> None:
        factor = self.announce_step(cause) if self.announce_step else 1
        self.carrier.finish(cause)
        self._unsent = None
        for param in self.params if factor != 1 else ():
            if param.grad is not None:
                param.grad.mul_(factor)

    def _step_now(self) -> None:
        self._begin_step()
        self._send_the_rest()
        try:
            self._finish_step(Cause.READ)
        except MismatchError as error:
            raise MismatchError(
                f"{error}\nThis rank read a gradient from a backward pass that followed no forward "
                "pass of the DataParallel. If that gradient is meant to be its own, run the pass "
                "inside no_sync()."
            ) from None

    def step_with_zeros(self, cause: Cause) -> None:
        """Takes part in a step of the others, and leaves this rank's gradients as they are."""
        self._unmark()
        own = [each.grad for each in self.params]
        for param in self.params:
            param.grad = None
        self._begin_step()
        self._send_the_rest()
        self.carrier.finish(cause)
        self._unsent = None
        for param, gradient in zip(self.params, own, strict=True):
            param.grad = gradient


def _after_outermost_backward(callback: Callable[[], None]) -> None:
    """A reentrant checkpoint runs a backward pass of its own, inside a node of the outer one."""
    hooks: list[Any] = []

    def in_outer_pass(_gradients: Any) -> None:
        _remove(hooks)
        _after_outermost_backward(callback)

    def after_this_pass() -> None:
        outer = torch._C._current_autograd_node()
        following = {node for node, _ in outer.next_functions if node} if outer else ()
        hooks.extend(node.register_prehook(in_outer_pass) for node in following)
        if not hooks:
            callback()

    torch.autograd.Variable._execution_engine.queue_callback(after_this_pass)


def _remove(hooks: Iterable[Any]) -> None:
    for hook in hooks:
        hook.remove()
