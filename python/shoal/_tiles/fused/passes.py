"""Computes nodes. Those of one shape take one pass over memory together."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from shoal import _core
from shoal._tiles.fused.float_errors import Step
from shoal._tiles.fused.graph import Array, Loan, Node, Shape, in_order
from shoal._tiles.fused.layout import have_same_order, is_own_memory, is_same_memory
from shoal._tiles.fused.values import Buffer

log = logging.getLogger("shoal.tiled")


class Settings(NamedTuple):
    threads: int | None
    tile_bytes: int | None
    least_size: int
    """NumPy takes the steps on fewer elements."""


@dataclasses.dataclass(eq=False)
class Store:
    node: Node
    target: Array | None
    """Without one, it gets memory for its buffer."""
    buffer: Buffer | None = None
    detour: Array | None = None
    """Takes the values first, if the target is still needed."""


@dataclasses.dataclass
class Reduction:
    name: str
    node: Node
    reducer: _core.Reducer
    target: Array
    """With a size of 1 along the reduced axes."""
    has_raised: bool = False


class Pass:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.roots: list[Node] = []
        self.stores: list[Store] = []
        self.reduction: Reduction | None = None
        self.nodes: dict[Node, None] = {}

    def leaves(self) -> list[Node]:
        return [node for node in self.nodes if node.array is not None]

    def run(self, settings: Settings) -> list[Step]:
        """Returns its steps, with the floating-point errors that they have raised."""
        program = _core.Program(self.shape)
        places, steps = self._add_nodes(program)
        for store in self.stores:
            program.store(
                places[store.node], store.target if store.detour is None else store.detour
            )
        if reduction := self.reduction:
            program.reduce(places[reduction.node], reduction.reducer, reduction.target)
        raised, threads = program.run(settings.threads, settings.tile_bytes)
        if reduction:
            reduction.has_raised = raised.pop() != 0
        for step, flags in zip(steps, raised, strict=True):
            step.raised |= flags
        if log.isEnabledFor(logging.DEBUG):
            names = [step.name for step in sorted(set(steps), key=lambda step: step.number)]
            names += [reduction.name] if reduction else []
            log.debug("fused on %s, threads: %d: %s", self.shape, threads, ", ".join(names))
        return steps

    def _add_nodes(self, program: _core.Program) -> tuple[dict[Node, int], list[Step]]:
        places: dict[Node, int] = {}
        shared: dict[object, int] = {}  # Arrays, and loops with several outputs.
        steps = []
        for node in self.nodes:
            if node.array is not None:
                if id(node.array) not in shared:
                    shared[id(node.array)] = program.add_source(node.array)
                places[node] = shared[id(node.array)]
                continue
            assert node.loop
            assert node.step
            inputs = [places[each] for each in node.inputs]
            key = (node.step, *inputs) if node.outputs else node
            if key not in shared:
                sizes = [each.itemsize for each in node.outputs or [node.dtype]]
                shared[key] = program.add_step(node.loop, inputs, sizes)
                steps.append(node.step)
            places[node] = shared[key] + node.output
            node.runs += 1
        return places, steps


class Replay:
    """Passes that run together. Each reads its leaves as they were before all of them."""

    def __init__(
        self, stores: Sequence[Store], others: Iterable[Node], reduction: Reduction | None
    ) -> None:
        """`others` run only for their floating-point errors."""
        self.stores = stores
        by_shape: dict[Shape, Pass] = {}
        for node in (
            *(each.node for each in stores),
            *others,
            *([reduction.node] if reduction else []),
        ):
            if node.shape not in by_shape:
                by_shape[node.shape] = Pass(node.shape)
            by_shape[node.shape].roots.append(node)
        for store in stores:
            by_shape[store.node.shape].stores.append(store)
        if reduction:
            by_shape[reduction.node.shape].reduction = reduction
        for each in by_shape.values():
            each.nodes = in_order(each.roots)
        self.overwrites = any(each.target is not None for each in stores)
        """Whether an interruption can destroy the leaves."""
        # Those that overwrite come last, so that they seldom need a detour.
        self._passes = sorted(
            by_shape.values(),
            key=lambda each: (any(s.target is not None for s in each.stores), bool(each.stores)),
        )

    def nodes(self) -> set[Node]:
        return {node for each in self._passes for node in each.nodes}

    def allocate(self, spare: set[Loan]) -> None:
        """The `spare` memory is needed by no other nodes, so results may overwrite it."""
        for number, each in enumerate(self._passes):
            for store in each.stores:
                if store.target is None:
                    store.target = self._memory_for(store, number, spare)
                elif not self._may_overwrite(store.target, number):
                    store.detour = np.empty_like(store.target)

    def _memory_for(self, store: Store, number: int, spare: set[Loan]) -> Array:
        corner = store.buffer.corner if store.buffer else None
        assert corner is not None
        for leaf in self._passes[number].leaves() if spare else ():
            if leaf.loan in spare and leaf.loan and is_own_memory(array := leaf.loan.array):
                is_alike = (array.shape, array.dtype.char) == (store.node.shape, corner.dtype.char)
                if (
                    is_alike
                    and have_same_order(array, corner)
                    and self._may_overwrite(array, number)
                ):
                    spare.remove(leaf.loan)
                    self.overwrites = True
                    return array
        return np.empty_like(corner, shape=store.node.shape)

    def _may_overwrite(self, target: Array, number: int) -> bool:
        return all(
            later == 0 and is_same_memory(leaf.array, target)
            for later, each in enumerate(self._passes[number:])
            for leaf in each.leaves()
            if leaf.array is not None and np.may_share_memory(leaf.array, target)
        )

    def run(self, settings: Settings) -> set[Step]:
        steps = {step for each in self._passes for step in each.run(settings)}
        for store in self.stores:
            if store.detour is not None and store.target is not None:
                np.copyto(store.target, store.detour)
        return steps
