"""One rank's part of a step: the plain optimizer, run on that rank's pieces.

It stays valid for as long as the parameters, their state and their gradients stay where they are.
"""

from __future__ import annotations

import collections
import dataclasses
import operator
from typing import Any, NamedTuple

import torch

from shoal._errors import Error
from shoal.torch._holders import aliases
from shoal.torch._optimizers import bare_step, plain_twin
from shoal.torch._shard import store, unknown
from shoal.torch._shard.mean import take_steps
from shoal.torch._shard.pieces import Piece
from shoal.torch._shard.residents import Place
from shoal.torch._shard.state import News, State, values_in

_HOOKS = "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks"


@dataclasses.dataclass
class Inputs:
    """Each by the parameter's position."""

    params: list[Any]
    places: list[Place]
    tables: list[dict[Any, Any]]
    sources: list[store.Shared | None]
    """The node's copy of the gradient, where all ranks agree that this is it."""


class Work:
    """For an optimizer that treats each parameter by itself. It is given stand-ins for them."""

    def __init__(self, optimizer: Any, inputs: Inputs, state: State, pieces: list[Piece]) -> None:
        self._inputs, self._state, self.pieces = inputs, state, pieces
        self.entries = [state.entries_for(each, inputs.tables[each.position]) for each in pieces]
        """The optimizer's state for each piece."""
        self._values = values_in(self.entries)
        self._parts = [inputs.places[each.position].shared.part(each.run) for each in pieces]
        self._shared_gradients = [
            source and source.part(each.run)
            for each, source in ((each, inputs.sources[each.position]) for each in pieces)
        ]
        parts: dict[int, list[Any]] = {id(each): [] for each in inputs.params}
        for piece, part in zip(pieces, self._parts, strict=True):
            parts[id(inputs.params[piece.position])].append(part)
        self._groups = [
            [part for each in group["params"] for part in parts.get(id(each), ())]
            for group in optimizer.param_groups
        ]
        self._tables = collections.defaultdict(dict, zip(self._parts, self.entries, strict=True))

    def _gradients_from(self, gradients: list[Any]) -> list[Any]:
        """One for each piece, after the steps that were noted."""
        found, dense = list(self._shared_gradients), {}
        for at, (position, run) in enumerate(self.pieces):
            gradient = gradients[position]
            if found[at] is not None:
                if gradient.noted:
                    take_steps(gradient.noted, found[at])
            else:
                if position not in dense:
                    dense[position] = store.laid_like(gradient, self._inputs.places[position].own)
                found[at] = dense[position] if run is None else store.run_of(dense[position], *run)
        return found

    def run(self, optimizer: Any, gradients: list[Any]) -> tuple[News, Any]:
        """Returns what the other ranks must learn: of the parameters' state, and of the rest."""
        twin = plain_twin(optimizer)
        twin.state = self._tables
        pairs = zip(optimizer.param_groups, self._groups, strict=True)
        twin.param_groups = [{**group, "params": parts} for group, parts in pairs if parts]
        for part, gradient in zip(self._parts, self._gradients_from(gradients), strict=True):
            part.grad = gradient
        bare_step(type(twin))(twin)
        for part, shared in zip(self._parts, self._shared_gradients, strict=True):
            if shared is None:
                part.grad = None
        values = values_in(self.entries)
        is_same = len(values) == len(self._values) and all(map(operator.is_, values, self._values))
        return {} if is_same else self._report(), None

    def _report(self) -> News:
        news: News = {}
        for piece, entries in zip(self.pieces, self.entries, strict=True):
            param, table = self._inputs.params[piece.position], self._inputs.tables[piece.position]
            report = self._state.report(piece, param, table, entries)
            if report is not None and piece.is_first:
                news[piece.position] = report
        self._state.residents.version += 1
        return news


class WholeWork(Work):
    """For any other optimizer. That may know its parameters by identity, so they are the real ones,
    which move to the writable side of the node's memory for the step."""

    def run(self, optimizer: Any, gradients: list[Any]) -> tuple[News, Any]:
        if not self.pieces:
            return {}, None
        params, places = self._inputs.params, self._inputs.places
        twin = plain_twin(optimizer)
        twin.state = collections.defaultdict(dict, twin.state)
        twin.state.update(zip(params, map(dict, self.entries), strict=True))
        vars(twin).update({name: {} for name in _HOOKS})
        before = unknown.copy_attributes(twin)
        holders = [aliases([each.shared.whole]) for each in places]
        try:
            for param, place in zip(params, places, strict=True):
                param.data = place.shared.whole
            bare_step(type(twin))(twin)
            self.entries = [twin.state[each] for each in params]
            self._copy_aliases_in_state()
            self._store_new_weights(holders)
        finally:
            for param, place in zip(params, places, strict=True):
                param.data = place.own
        attributes = {
            name: each for name, each in vars(twin).items() if name not in ("state", *_HOOKS)
        }
        vars(optimizer).update(attributes)
        return self._report(), Rest(
            unknown.pack_attributes(twin, before, params),
            {key: each for key, each in twin.state.items() if not torch.is_tensor(key)},
            [{key: group[key] for key in group if key != "params"} for group in twin.param_groups],
            {at: each.grad is None for at, each in enumerate(params) if _is_cleared(each.grad)},
        )

    def _copy_aliases_in_state(self) -> None:
        """After `state["old"] = state["new"]`, say, an entry lies where another is to be stored."""
        for table, entries in zip(self._inputs.tables, self.entries, strict=True):
            for key, value in entries.items():
                place = self._state.residents.places.get(id(table.get(key)))
                is_mapped = store.is_plain(value) and not value.untyped_storage().resizable()
                if is_mapped and not (place and value.is_set_to(place.shared.whole)):
                    entries[key] = value.clone()

    def _store_new_weights(self, holders: list[int]) -> None:
        inputs = self._inputs
        for param, place, before in zip(inputs.params, inputs.places, holders, strict=True):
            if not param.is_set_to(place.shared.whole):
                if aliases([place.shared.whole]) > before:
                    raise Error("shard: the optimizer replaces a weight, and keeps the old tensor.")
                place.shared.whole.copy_(param)


class Rest(NamedTuple):
    """What a `WholeWork` has done beside the weights and their state."""

    attributes: bytes
    state: dict[Any, Any]
    groups: list[dict[str, Any]]
    cleared: dict[int, bool]
    """By the parameter's position: whether its gradient is None, rather than zero."""

    def repeat_on(self, optimizer: Any, params: list[Any]) -> None:
        vars(optimizer).update(unknown.unpack_attributes(self.attributes, params))
        optimizer.state.update(self.state)
        for group, new in zip(optimizer.param_groups, self.groups, strict=True):
            group.update(new)
        for position, is_none in self.cleared.items():
            param = params[position]
            param.grad = None if is_none or param.grad is None else param.grad.zero_()


def _is_cleared(gradient: Any) -> bool:
    if gradient is None:
        return True
    return gradient.layout is torch.strided and not (
        gradient[(0,) * gradient.dim()] or gradient.any()
    )


def step_alone(optimizer: Any, shared: frozenset[int]) -> None:
    """For the parameters that are not among these ids."""
    twin = plain_twin(optimizer)
    twin.param_groups = [
        {**group, "params": own}
        for group in optimizer.param_groups
        if (own := [each for each in group["params"] if id(each) not in shared])
    ]
    bare_step(type(twin))(twin)
