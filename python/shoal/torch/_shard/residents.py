"""Keeps a set of the program's tensors in the node's memory, whatever the program does to them.

What a rank sees is the truth, as it would be without shoal. Before each step, the ranks find what
they have changed, check that they have all changed it alike, and write that to the node's copy.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from shoal import _core
from shoal._comm.group import Group
from shoal._errors import Error, MismatchError
from shoal.torch._shard import store

_address_of = torch.Tensor.data_ptr
_is_set_to = torch.Tensor.is_set_to


class Place:
    def __init__(self, view: _core.OwnView, offset: int, own: Any, shared: store.Shared) -> None:
        self.view, self.offset = view, offset
        self.own = own
        """An alias of the program's tensor, as long as that stays here."""
        self.address = _address_of(own)
        self.shared = shared
        self.mirror: Any = None
        """Where the tensor was, if other processes may be reading it there."""

    def hold(self) -> None:
        self.view.hold(self.offset, self.own.nbytes)

    def holds(self, tensor: Any) -> bool:
        return _address_of(tensor) == self.address and bool(_is_set_to(tensor, self.own))

    def take_in(self, tensor: Any) -> None:
        """Its aliases move too, if its memory is PyTorch's own and no NumPy array has seen it."""
        storage = tensor.untyped_storage()
        is_whole = storage.nbytes() == tensor.nbytes and tensor.stride() == self.own.stride()
        if is_whole and storage.resizable() and not storage.is_shared():
            storage._swap_data_ptr_(self.own.untyped_storage())
            self.own = tensor.data
        else:
            self.mirror = tensor.data if storage.is_shared() else None
            tensor.data = self.own


class Residents:
    def __init__(self, node: Group) -> None:
        self._node = node
        self.version = 0
        """Rises when a tensor comes, goes or moves, or the program has written to one."""
        self.tensors: list[Any] = []
        self.places: dict[int, Place] = {}
        """By the tensor's id."""
        self._strays: list[Any] = []
        """Those that are new, or that the program has given other memory."""
        self._changed: list[_core.OwnView] = []
        self._list_places()

    def _list_places(self) -> None:
        self.version += 1
        places = [self.places[id(each)] for each in self.tensors if id(each) in self.places]
        self._views = list(dict.fromkeys(each.view for each in places))
        self._mirrored = [each for each in places if each.mirror is not None]
        shaped = [each for each in self.tensors if id(each) in self.places and each.dim()]
        self._shaped = shaped, [self.places[id(each)].own for each in shaped]
        self._addresses = [each.address for each in places]

    def are_in_place(self, tensors: Sequence[Any]) -> bool:
        """Whether it holds just these. The usual case, so it loops in C alone."""
        return (
            len(tensors) == len(self.tensors)
            and all(map(operator.is_, tensors, self.tensors))
            and list(map(_address_of, tensors)) == self._addresses
            and all(map(_is_set_to, *self._shaped))
        )

    def follow(self, tensors: Sequence[Any]) -> None:
        """From now on it is to hold these."""
        found = ((each, self.places.get(id(each))) for each in tensors)
        self.places = {id(each): place for each, place in found if place and place.holds(each)}
        self.tensors = list(tensors)
        self._strays = list(
            {id(each): each for each in tensors if id(each) not in self.places}.values()
        )
        self._list_places()
        if self._strays and store.overlapping(self.tensors):
            raise Error(
                "shard: two weights, or two of the optimizer's tensors, now use the same memory. "
                "To tie weights, assign the parameter itself, and not its `.data`."
            )

    def find_changes(self) -> int:
        """A digest of what this rank has done to them since the last step."""
        digests = [view.find_changes() if view.look() else 0 for view in self._views]
        self._changed = [view for view, digest in zip(self._views, digests, strict=True) if digest]
        self.version += bool(self._changed)
        if self._strays:
            digests += [id(each) in self.places for each in self.tensors]
            digests += map(store.digest_of, self._strays)
        return hash((len(self.tensors), *digests))

    def resolve_difference(self, describe: Callable[[Any], str]) -> None:
        """Collective, for when the digests differ. They may have come to the same values."""
        digests = self._node.all_gather_object(list(map(store.digest_of, self.tensors)))
        for others in digests[1:]:
            if others != digests[0]:
                triples = zip(self.tensors, others, digests[0], strict=False)
                odd = next((tensor for tensor, one, other in triples if one != other), None)
                raise MismatchError(
                    f"shard: {describe(odd)} differs between ranks. A node has one copy, so every "
                    "rank must make the same changes, and load the same checkpoints."
                )
        self.places.clear()
        self._changed.clear()
        self.follow(self.tensors)

    def bring_in_strays(self) -> None:
        """Collective. It writes only to new memory."""
        if not self._strays:
            return
        forms = list(map(store.form_of, self._strays))
        places = self.make_places(forms)
        for tensor, form, place in zip(self._strays, forms, places, strict=True):
            run = [form.numel() * (self._node.rank + each) // self._node.size for each in (0, 1)]
            store.run_of(place.shared.whole, *run).copy_(
                store.run_of(store.laid_like(tensor, form), *run)
            )
        self._node.barrier()
        for tensor, place in zip(self._strays, places, strict=True):
            place.take_in(tensor)
            self.places[id(tensor)] = place
        self._strays.clear()
        self._list_places()
        _core.release_free_memory()

    def make_places(self, forms: Sequence[Any]) -> list[Place]:
        """Collective."""
        offsets, end = store.lay_out([each.nbytes for each in forms])
        array = _core.NodeArray(self._node._core, end)
        view = _core.OwnView(array)
        own, shared = view.bytes(), array.bytes()
        ranges = [slice(at, at + form.nbytes) for at, form in zip(offsets, forms, strict=True)]
        return [
            Place(
                view, each.start, store.tensor_on(own[each], form), store.Shared(shared[each], form)
            )
            for each, form in zip(ranges, forms, strict=True)
        ]

    def new_tensor_at(self, place: Place) -> Any:
        tensor = place.own.data
        self.tensors.append(tensor)
        self.places[id(tensor)] = place
        return tensor

    def publish(self) -> bool:
        """Writes this rank's part of the changes. Returns whether there are any."""
        for view in self._changed:
            view.publish(self._node.rank, self._node.size)
        return bool(self._changed)

    def refresh(self) -> None:
        """Lets the program see what the ranks have written."""
        for view in self._views:
            view.refresh()
        for place in self._mirrored:
            place.mirror.copy_(place.own)

    def spoil(self) -> None:
        for view in {each.view for each in self.places.values()}:
            view.spoil()
