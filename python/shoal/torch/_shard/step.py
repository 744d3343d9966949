"""One step of a sharded optimizer.

First the ranks compare what they are about to do. That wait may be long, but nobody writes before
all have left it, so a failure there leaves the weights whole. Then each rank runs the plain
optimizer on its pieces, between two barriers.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

import torch

from shoal import _core
from shoal._errors import Error
from shoal.torch._optimizers import bare_step, plain_twin
from shoal.torch._shard import agreement, store
from shoal.torch._shard.mean import take_steps
from shoal.torch._shard.pieces import Cut, Piece, deal
from shoal.torch._shard.state import News, State
from shoal.torch._shard.weights import Weights
from shoal.torch._signals import uninterrupted

_DONE, _HAS_NEWS, _FAILED = range(3)
_NUMBERS = bool, int, float


@functools.cache
def _tile_bytes(threads: int) -> int:
    """A piece, its gradient, its state and its temporaries should stay in a thread's caches."""
    (_, _, inner), _ = _core.propose_tiles(threads)
    return threads * max(inner * 2, 512 << 10)


class Step:
    def __init__(self, optimizer: Any, weights: Weights, state: State, cut: Cut) -> None:
        self._optimizer, self._weights, self._state, self._cut = optimizer, weights, state, cut
        self._node = weights.node
        listed = [each for group in optimizer.param_groups for each in group["params"]]
        self._params = list({id(each): each for each in listed if id(each) in weights.ids}.values())
        self._tables = [optimizer.state.get(each) or {} for each in self._params]
        self._sizes = [len(group["params"]) for group in optimizer.param_groups]
        self._sources: list[store.Shared | None] = []
        """The node's copy of each gradient, where all ranks agree that this is it."""

    def move_in(self) -> None:
        """Collective. Brings the weights and the state into the node's memory."""
        self._agree([])

    def take(self) -> None:
        self._gradients = [each.grad for each in self._params]  # Reading may average them.
        means = self._weights.means
        if means.is_in_step:
            raise Error("shard: the last backward pass has not ended, so there are no gradients.")
        means.look()
        self._sources = list(map(means.shared_side, self._params, self._gradients))
        codes = list(map(_code_of, self._gradients, self._sources))
        own = {
            *self._agree(codes),
            *(at for at, code in enumerate(codes) if code == agreement.OWN_GRADIENT),
        }
        if own:
            agreement.check_own_gradients(self._weights, [self._params[at] for at in sorted(own)])
            for position in own:
                self._sources[position] = None
        self._pieces = self._deal()
        self._scalars = [
            self._state.copy_scalars(each, self._tables[each.position]) for each in self._pieces
        ]
        uninterrupted(self._write_or_give_up, only_for_ctrl_c=True)

    def _agree(self, codes: list[int]) -> list[int]:
        """Returns the positions at which the codes differ."""
        weights, state = self._weights.residents, self._state.residents
        have_moved = not weights.are_in_place(self._weights.params)
        if have_moved:
            weights.follow(self._weights.params)
        self._state.follow(self._params, self._tables, anew=have_moved)
        settings = agreement.settings_of(self._optimizer)
        names = list(map(self._weights.names.__getitem__, map(id, self._params)))
        facts = [
            agreement.digest_of_text((settings, self._sizes, names)),
            weights.find_changes(),
            state.find_changes(),
        ]
        differences = agreement.compare(self._node, facts + codes)
        if 0 in differences:
            agreement.refuse_settings(self._node, settings)
        if 1 in differences:
            weights.resolve_difference(
                lambda each: f'parameter "{self._weights.names.get(id(each))}"'
            )
        if 2 in differences:
            state.resolve_difference(lambda _: "the optimizer's state")
        weights.bring_in_strays()
        state.bring_in_strays()
        return [each - len(facts) for each in differences if each >= len(facts)]

    def _deal(self) -> list[Piece]:
        sizes = tuple(
            (position, param.numel(), param.itemsize)
            for position, param in enumerate(self._params)
            if self._gradients[position] is not None or self._cut is Cut.NONE
        )
        tile_bytes = _tile_bytes(torch.get_num_threads())
        return deal(sizes, self._cut, tile_bytes, self._node.rank, self._node.size)

    def _write_or_give_up(self) -> None:
        try:
            self._write()
        except BaseException:
            self._weights.give_up()
            self._state.residents.spoil()
            raise

    def _write(self) -> None:
        residents = self._weights.residents, self._state.residents
        self._node.barrier()
        if sum(each.publish() for each in residents):
            self._node.barrier()
        try:
            stepped, news, settings = self._step_pieces()
        except Exception as error:
            self._node.all_reduce(_FAILED, "max")
            self._node.all_gather_object(f"{type(error).__name__}: {error}")
            raise
        outcome = self._node.all_reduce(_HAS_NEWS if news or settings else _DONE, "max")
        if outcome == _FAILED:
            failure = next(filter(None, self._node.all_gather_object(None)))
            raise Error(f"shard: the optimizer's step failed on another rank. {failure}")
        if outcome == _HAS_NEWS:
            self._exchange(stepped, news, settings)
        for each in residents:
            each.refresh()
        triples = zip(self._params, self._gradients, self._sources, strict=True)
        if noted := [param for param, gradient, source in triples if source and gradient.noted]:
            self._weights.means.catch_up(noted)
        pairs = zip(self._params, self._gradients, strict=True)
        torch._C._increment_version([param for param, gradient in pairs if gradient is not None])

    def _step_pieces(self) -> tuple[list[tuple[Piece, dict[Any, Any]]], News, Any]:
        if self._cut is Cut.NONE and self._node.rank > 0:
            return [], {}, None
        given = [
            self._state.entries_for(piece, self._tables[piece.position]) | scalars
            for piece, scalars in zip(self._pieces, self._scalars, strict=True)
        ]
        twin = plain_twin(self._optimizer)
        stand_ins = self._whole_stand_ins if self._cut is Cut.NONE else self._cut_stand_ins
        with stand_ins(twin) as params:
            twin.state.update(zip(params, map(dict, given), strict=True))
            bare_step(type(twin))(twin)
        stepped = [
            (piece, twin.state[each]) for piece, each in zip(self._pieces, params, strict=True)
        ]
        news: News = {}
        for (piece, entries), before in zip(stepped, given, strict=True):
            if self._cut is Cut.NONE or not _are_same(entries, before):
                at = piece.position
                report = self._state.report(piece, self._params[at], self._tables[at], entries)
                if report is not None and piece.is_first:
                    news[at] = report
        return stepped, news, self._take_settings(twin) if self._cut is Cut.NONE else None

    def _gradient_for(self, piece: Piece) -> Any:
        gradient, source = self._gradients[piece.position], self._sources[piece.position]
        if source is not None:
            part = source.part(piece.run)
            take_steps(gradient.noted, part)
            return part
        if gradient is None:
            return None
        gradient = store.laid_like(gradient, store.form_of(self._params[piece.position]))
        self._gradients[piece.position] = gradient
        return gradient if piece.run is None else store.run_of(gradient, *piece.run)

    @contextlib.contextmanager
    def _cut_stand_ins(self, twin: Any) -> Iterator[list[Any]]:
        """Gives `twin` this rank's pieces for parameters, beside those that are not shared."""
        places = self._weights.residents.places
        parts: dict[int, list[Any]] = {id(each): [] for each in self._params}
        in_order = []
        for piece in self._pieces:
            key = id(self._params[piece.position])
            part = places[key].shared.part(piece.run)
            part.grad = self._gradient_for(piece)
            parts[key].append(part)
            in_order.append(part)
        own = [
            each for group in twin.param_groups for each in group["params"] if id(each) not in parts
        ]
        twin.state = collections.defaultdict(
            dict, {each: twin.state[each] for each in own if each.grad is not None}
        )
        groups = (
            {
                **group,
                "params": [
                    part for each in group["params"] for part in parts.get(id(each), (each,))
                ],
            }
            for group in twin.param_groups
        )
        twin.param_groups = [each for each in groups if each["params"]]
        yield in_order
        for part in in_order:
            part.grad = None

    @contextlib.contextmanager
    def _whole_stand_ins(self, twin: Any) -> Iterator[list[Any]]:
        """Such an optimizer may know its parameters by identity. So they move for the step."""
        places = [self._weights.residents.places[id(each)] for each in self._params]
        gradients = [each.grad for each in self._params]
        twin.state = collections.defaultdict(dict, twin.state)
        twin._optimizer_step_pre_hooks, twin._optimizer_step_post_hooks = {}, {}
        try:
            for piece, param, place in zip(self._pieces, self._params, places, strict=True):
                param.grad, param.data = self._gradient_for(piece), place.shared.whole
            yield self._params
            for param, place in zip(self._params, places, strict=True):
                if not param.is_set_to(place.shared.whole):
                    place.shared.whole.copy_(param)
        finally:
            for param, place, gradient in zip(self._params, places, gradients, strict=True):
                param.data, param.grad = place.own, gradient

    def _take_settings(self, twin: Any) -> Any:
        """What an unknown optimizer keeps outside its parameters' state, for the other ranks."""
        attributes = {
            name: value
            for name, value in vars(twin).items()
            if name not in ("state", "_optimizer_step_pre_hooks", "_optimizer_step_post_hooks")
        }
        vars(self._optimizer).update(attributes)
        return (
            {name: value for name, value in attributes.items() if type(value) in _NUMBERS},
            {key: value for key, value in twin.state.items() if not torch.is_tensor(key)},
            [{key: each[key] for key in each if key != "params"} for each in twin.param_groups],
        )

    def _exchange(
        self, stepped: list[tuple[Piece, dict[Any, Any]]], news: News, settings: Any
    ) -> None:
        told = self._node.all_gather_object((news, settings))
        told[self._node.rank] = news, settings  # Its own objects, and not their copies.
        news = {position: entries for each, _ in told for position, entries in each.items()}
        tables = {
            position: self._optimizer.state[self._params[position]] for position in sorted(news)
        }
        self._state.take_news(news, tables, stepped)
        if (settings := told[0][1]) is not None:
            attributes, state, groups = settings
            vars(self._optimizer).update(attributes)
            self._optimizer.state.update(state)
            for group, new in zip(self._optimizer.param_groups, groups, strict=True):
                group.update(new)


def _code_of(gradient: Any, source: store.Shared | None) -> int:
    if source is None:
        return agreement.NO_GRADIENT if gradient is None else agreement.OWN_GRADIENT
    return agreement.digest_of_text(gradient.noted) + 2 if gradient.noted else -1


def _are_same(entries: dict[Any, Any], before: dict[Any, Any]) -> bool:
    return len(entries) == len(before) and all(map(operator.is_, entries.values(), before.values()))
