"""An optimizer's state in the node's memory.

The program's optimizer holds whole tensors, as a plain one does. A step works on parts of them. It
may also make new entries, which only the rank that has made them knows until it tells the others.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from shoal import _core
from shoal._comm.group import Group
from shoal.torch._holders import holders, references
from shoal.torch._shard import store
from shoal.torch._shard.pieces import Cut, Piece
from shoal.torch._shard.residents import Residents

_IMMUTABLE = frozenset([bool, int, float, str, type(None)])


class _Tensor(NamedTuple):
    """Stands for a tensor in the news."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Kept(NamedTuple):
    """Stands for an entry that is where it was."""


News = dict[int, dict[Any, Any]]
"""By the parameter's position: all entries, if any is new."""


class State:
    def __init__(self, node: Group, cut: Cut) -> None:
        self._node = node
        self._cut = cut
        self.residents = Residents(node)
        self._values: list[Any] = []
        self._tensors: list[Any] = []
        self._lent: list[dict[Any, Any]] = []
        self._own_holders: int | None = None
        """Of the tables and tensors, before the first `state_dict` since the last step."""

    def lend(self, tables: list[dict[Any, Any]]) -> None:
        if self._own_holders is None:
            self._lent = tables
            self._own_holders = self._count_holders()

    def hold_if_lent(self) -> None:
        if self._own_holders is not None and self._count_holders() > self._own_holders:
            for place in self.residents.places.values():
                place.hold()

    def _count_holders(self) -> int:
        return references(self._lent) + holders(self.residents.tensors)

    def follow(
        self, params: Sequence[Any], tables: Sequence[dict[Any, Any]], *, anew: bool
    ) -> None:
        """`tables` has each parameter's entries. With `anew`, the parameters may have changed."""
        self._lent, self._own_holders = [], None
        values = values_in(tables)
        is_same = len(values) == len(self._values) and all(map(operator.is_, values, self._values))
        if not is_same:
            self.residents.version += 1
            self._values = values
            self._tensors = list(filter(store.is_plain, values))
        if anew or not self.residents.are_in_place(self._tensors):
            if self._cut is Cut.ELEMENTS:
                for param, table in zip(params, tables, strict=True):
                    _lay_like(param, table)
            self.residents.follow(self._tensors)

    def entries_for(self, piece: Piece, table: dict[Any, Any]) -> dict[Any, Any]:
        """What the optimizer is given for a piece. No rank may be writing."""
        entries = {}
        for key, value in table.items():
            if (place := self.residents.places.get(id(value))) is None:
                entries[key] = value
            elif self._cut is Cut.NONE:
                entries[key] = place.shared.whole.detach()  # Its `.data` may be replaced.
            elif value.dim():
                entries[key] = place.shared.part(piece.run)
            else:  # Each piece counts its own steps. The first one's count is the parameter's.
                entries[key] = place.shared.whole if piece.is_first else value.clone()
        return entries

    def report(
        self, piece: Piece, param: Any, table: dict[Any, Any], entries: dict[Any, Any]
    ) -> dict[Any, Any] | None:
        """After a step on `entries`: stores what fits its old place, and describes any news."""
        news: dict[Any, Any] = {}
        for key, value in entries.items():
            place = self.residents.places.get(id(table.get(key)))
            if not store.is_plain(value):
                is_same = type(value) in _IMMUTABLE and key in table and table[key] is value
                news[key] = _Kept() if is_same else value
                continue
            form = value if piece.run is None or not value.dim() else param
            if place and (place.own.dtype, place.own.shape) == (value.dtype, form.shape):
                _store(place.shared, piece, value)
                news[key] = _Kept()
            else:
                news[key] = _Tensor(value.dtype, tuple(form.shape), store.form_of(form).stride())
        is_old = len(news) == len(table) and all(type(each) is _Kept for each in news.values())
        return None if is_old else news

    def take_news(
        self,
        news: News,
        tables: dict[int, dict[Any, Any]],
        stepped: Sequence[tuple[Piece, dict[Any, Any]]],
    ) -> None:
        """Collective. `tables` has the entries of the parameters that the news is about."""
        new = [
            (position, key, value)
            for position, entries in sorted(news.items())
            for key, value in entries.items()
            if type(value) is _Tensor
        ]
        forms = [
            torch.empty_strided(each.shape, each.strides, dtype=each.dtype, device="meta")
            for _, _, each in new
        ]
        made = self.residents.make_places(forms) if new else []
        places = {
            (position, key): place for (position, key, _), place in zip(new, made, strict=True)
        }
        for piece, entries in stepped:
            for key in list(entries):
                if place := places.get((piece.position, key)):
                    _store(place.shared, piece, entries.pop(key))
        self._node.barrier()
        for position, entries in news.items():
            table = tables[position]
            for key in table.keys() - entries.keys():
                del table[key]
            for key, value in entries.items():
                if type(value) is _Tensor:
                    table[key] = self.residents.new_tensor_at(places[position, key])
                elif type(value) is not _Kept:
                    table[key] = value
        if new:
            _core.release_free_memory()


def values_in(tables: Sequence[dict[Any, Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(map(dict.values, tables)))


def _store(shared: store.Shared, piece: Piece, value: Any) -> None:
    if value.dim() or piece.is_first:
        target = shared.part(piece.run if value.dim() else None)
        if not value.is_set_to(target):
            target.copy_(value)


def _lay_like(param: Any, table: dict[Any, Any]) -> None:
    """A run of the state must belong to the same run of the parameter."""
    strides = store.form_of(param).stride()
    for key, value in table.items():
        if not store.is_plain(value) or not value.dim():
            continue
        if value.shape != param.shape:
            raise ValueError(
                f"shard: the optimizer has {key!r} of shape {tuple(value.shape)} for a parameter "
                f"of shape {tuple(param.shape)}."
            )
        if value.stride() != strides:
            value.data = torch.empty_strided(param.shape, strides, dtype=value.dtype).copy_(value)
