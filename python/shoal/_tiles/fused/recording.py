"""The state of one call: its stand-ins, and the steps that have yet to run."""

from __future__ import annotations

import itertools
import math
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from shoal import _core
from shoal._tiles.fused.float_errors import Step, warnings_may_raise
from shoal._tiles.fused.graph import HEAVY, Array, Loan, Node, in_order, readers
from shoal._tiles.fused.layout import corner_of
from shoal._tiles.fused.ledger import Ledger
from shoal._tiles.fused.passes import Reduction, Replay, Settings, Store, log
from shoal._tiles.fused.values import Buffer, View
from shoal._tiles.reach import Reach

# Beyond either, all steps so far are run. A loop can thus not grow the record without bound.
_MOST_STEPS = 100
_MOST_COPIED_BYTES = 2 << 20


class Recording:
    def __init__(self, reach: Reach, settings: Settings) -> None:
        self.least_size = settings.least_size
        self.small_bytes = min(2 * settings.least_size, 256 << 10)
        """Up to here, an operand is copied rather than watched."""
        self.is_pure = reach.is_pure
        self.may_use_buffers = reach.may_use_buffers
        self.constants = reach.arrays if self.is_pure else []
        """Arrays without a stand-in that are sure to stay as they are."""
        self.warnings_may_raise = warnings_may_raise()
        self.ledger = Ledger(has_limit=settings.tile_bytes is None)
        self.lock = threading.RLock()
        """Another thread may get at a stand-in that the function keeps."""
        self.loans: weakref.WeakSet[Loan] = weakref.WeakSet()
        self.unchecked: dict[Node, None] = {}
        """Nodes that have never run. Even if nothing needs them, they may have to warn."""
        self.numbers = itertools.count()
        self.copied_bytes = 0
        self.may_raise_late = False
        """Whether a step has been noted whose floating-point errors would raise."""
        self.is_interrupted = False
        self._settings = settings
        self._stand_ins: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._pending: weakref.WeakKeyDictionary[Buffer, None] = weakref.WeakKeyDictionary()
        self._steps = 0
        self._has_raised = False

    def stand_in(self, view: View) -> Any:
        made = self._stand_ins[next(self.numbers)] = _core.new_stand_in(view)
        return made

    def stand_in_for(self, array: Array, buffer: Buffer, base: Any = None) -> Any:
        is_whole = array is buffer.array
        return self.stand_in(
            View(buffer, array.shape, corner_of(array), is_whole, None, base, array)
        )

    def defer(self, buffer: Buffer, node: Node) -> None:
        buffer.node = node
        self._pending[buffer] = self.unchecked[node] = None
        self._steps += 1

    def keep_within_bounds(self) -> None:
        """Runs steps if they hold more memory than their results would, or are too many."""
        if self._steps > _MOST_STEPS or self.copied_bytes > _MOST_COPIED_BYTES:
            self.run_all()
        elif self.loans and (held := [each.array for each in self.loans if each.is_abandoned]):
            nodes = [each.node for each in self._pending if each.node and each.array is None]
            owed = sum(
                math.prod(node.shape) * node.dtype.itemsize
                for node in readers(nodes, held).intersection(nodes)
            )
            if sum(each.nbytes for each in held) > 1.1 * owed:
                self.run(changing=held)

    def run_writes_to_arguments(self) -> None:
        self.run([each for each in self._pending if each.is_argument])

    def run_all(self, writes: Sequence[Store] = ()) -> None:
        self._steps = self.copied_bytes = 0
        self.run(self._pending, writes=writes, checks=self.unchecked)

    def run(
        self,
        buffers: Iterable[Buffer] = (),
        *,
        writes: Sequence[Store] = (),
        changing: Sequence[Array] = (),
        checks: Iterable[Node] = (),
        reduction: Reduction | None = None,
    ) -> None:
        """Gives `buffers` their values. So it does for all that read what it overwrites, or what
        the caller is `changing`."""
        wanted = {each: each.node for each in buffers if each.node}
        checks = list(checks)
        roots = [*wanted.values(), *(each.node for each in writes), *checks]
        wanted.update(self._worth_keeping([*roots, reduction.node] if reduction else roots))
        changed = [*changing, *(each.target for each in writes if each.target is not None)]
        checks += self._add_readers(wanted, changed)
        stores = [*(Store(node, each.array, each) for each, node in wanted.items()), *writes]
        if stores or checks or reduction:
            self._report(self._replay(Replay(stores, checks, reduction), reduction is None))

    def _worth_keeping(self, roots: list[Node]) -> dict[Buffer, Node]:
        """Values on the way that the function still holds. Others are computed again on need."""
        costly = {
            each: node
            for each in self._pending
            if (node := each.node)
            and ((each.uses_left > 0 and node.cost >= HEAVY) or node.runs * node.cost >= HEAVY)
        }
        on_the_way = in_order(roots) if costly else {}
        return {each: node for each, node in costly.items() if node in on_the_way}

    def _add_readers(self, wanted: dict[Buffer, Node], changed: list[Array]) -> list[Node]:
        """Returns the unchecked ones."""
        pending = {each: each.node for each in self._pending if each.node}
        found: set[Node] = set()
        while arrays := [*changed, *(each.array for each in wanted if each.array is not None)]:
            found = readers([*pending.values(), *self.unchecked], arrays)
            if not (more := {k: v for k, v in pending.items() if v in found and k not in wanted}):
                break
            wanted.update(more)
        return [node for node in self.unchecked if node in found]

    def _replay(self, replay: Replay, may_reuse: bool) -> set[Step]:
        nodes = replay.nodes()
        replay.allocate(self._spare_loans(replay, nodes) if may_reuse and self.loans else set())
        try:
            steps = replay.run(self._settings)
            self._take_results(replay.stores)
        except BaseException:
            self.is_interrupted = True
            if replay.overwrites:
                self.give_up({each.buffer for each in replay.stores if each.buffer})
            raise
        self.unchecked = {node: None for node in self.unchecked if node not in nodes}
        self.ledger.note_pass(sum(x.target.nbytes for x in replay.stores if x.target is not None))
        return steps

    def _take_results(self, stores: Iterable[Store]) -> None:
        for store in stores:
            if (buffer := store.buffer) and store.target is not None:
                store.node.turn_into_leaf(store.target, None)
                buffer.array, buffer.node = store.target, None
                store.node.loan = buffer.loan()
                del self._pending[buffer]

    def _spare_loans(self, replay: Replay, running: set[Node]) -> set[Loan]:
        stored = {each.buffer for each in replay.stores}
        later = [each.node for each in self._pending if each.node and each not in stored]
        later += (node for node in self.unchecked if node not in running)
        needed = {node.loan for node in in_order(later)}
        return {each for each in self.loans if each.is_abandoned and each not in needed}

    def give_up(self, buffers: Iterable[Buffer] | None = None) -> None:
        """For those, or all, whose leaves cannot be relied on any more. Their use then raises."""
        self.unchecked = {}
        lost = {each for each in (self._pending if buffers is None else buffers) if each.node}
        for buffer in lost:
            buffer.node = None
            self._pending.pop(buffer, None)
        for stand_in in self._stand_ins.values():
            if (view := stand_in._view).buffer in lost and not view.buffer.is_argument:
                view.buffer.array = view._array = None

    def _report(self, steps: set[Step]) -> None:
        if self._has_raised or not (news := [each for each in steps if each.has_news()]):
            return
        if self.may_raise_late and self.unchecked:  # An earlier step's error comes first.
            rest = self._replay(Replay([], self.unchecked, None), may_reuse=False)
            news = [each for each in steps | rest if each.has_news()]
        self._has_raised = True  # Unless it gets through. The later steps then were never taken.
        for step in sorted(news, key=lambda each: each.number):
            step.report()
        self._has_raised = False

    def memory_of(self, buffer: Buffer) -> list[Array]:
        """An argument's buffer has no array of its own if its writes must not wait."""
        if buffer.array is not None or not buffer.is_argument:
            return [] if buffer.array is None else [buffer.array]
        return [x._view.memory() for x in self._stand_ins.values() if x._view.buffer is buffer]

    def reveal(self, buffer: Buffer) -> None:
        """Turns the buffer's stand-ins into arrays, of whose further use nothing is seen."""
        log.debug("no more fusing on an array, whose memory the function now gets")
        self.run([buffer])
        self.run(changing=self.memory_of(buffer))
        for number, stand_in in list(self._stand_ins.items()):
            if stand_in._view.buffer is buffer:
                self._turn_into_array(number, stand_in)

    def _turn_into_array(self, number: int, stand_in: Any) -> None:
        view = stand_in._view
        is_owner = view.base is None and not view.buffer.is_argument
        _core.become(stand_in, view.memory(), is_owner)
        del self._stand_ins[number]

    def finish(self, writes: Sequence[Store] = ()) -> None:
        """Leaves only true arrays, apart from those that an interruption has cost their value."""
        with self.lock:
            self.run_all(writes)
            for number, stand_in in list(self._stand_ins.items()):
                if stand_in._view.has_memory():
                    self._turn_into_array(number, stand_in)

    def is_constant(self, array: Array) -> bool:
        return any(np.may_share_memory(array, each) for each in self.constants)
