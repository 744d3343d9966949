"""The steps of a sharded optimizer.

First the ranks compare what they are about to do. That wait may be long, but nobody writes before
all have left it, so a failure there leaves the weights whole. Then each rank does its work, between
two barriers.
"""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

import numpy as np
import torch

from shoal import _core
from shoal._errors import Error
from shoal.torch._optimizers import params_of
from shoal.torch._shard import agreement
from shoal.torch._shard.pieces import Cut, deal
from shoal.torch._shard.state import News, State
from shoal.torch._shard.weights import Weights
from shoal.torch._shard.work import Inputs, WholeWork, Work, step_alone
from shoal.torch._signals import uninterrupted

_DONE, _HAS_NEWS, _FAILED = range(3)
_NO_ENTRIES: dict[Any, Any] = {}
_grad_of = operator.attrgetter("grad")


@functools.cache
def _tile_bytes(threads: int, is_fused: bool) -> int:
    """With its gradient, its state and its temporaries, a piece should stay in the caches."""
    (proposed, _, _), _ = _core.propose_tiles(threads)
    # A fused step makes one pass. Pieces then only serve to divide the work.
    return threads * max(proposed // 4, 512 << 10) * (16 if is_fused else 1)


class Stepper:
    """It does not hold the optimizer, which holds it."""

    def __init__(self, weights: Weights, cut: Cut) -> None:
        self.weights, self.cut = weights, cut
        self._node = weights.node
        self.state = State(weights.node, cut)
        weights.states.add(self.state)
        self._outcome = np.zeros(1, np.int32)
        self._listed: list[Any] = []  # Keeps the ids in the listing valid.
        self._listing: Any = None
        self._work: tuple[Any, Work] | None = None
        """With all that it depends on."""

    def move_in(self, optimizer: Any) -> None:
        """Collective. Brings the weights and the state into the node's memory."""
        self._list_params(optimizer)
        self._agree(optimizer, [])

    def step(self, optimizer: Any) -> None:
        self._list_params(optimizer)
        gradients = list(map(_grad_of, self._params))  # Reading them may average them.
        if self.weights.means.is_in_step:
            raise Error("shard: the last backward pass has not ended, so there are no gradients.")
        sources = self.weights.means.find_sources(self._params, gradients)
        codes = agreement.codes_of(gradients, sources)
        own = self._agree(optimizer, codes)
        if agreement.OWN_GRADIENT in codes:
            own |= {at for at, code in enumerate(codes) if code == agreement.OWN_GRADIENT}
        if own:
            agreement.check_own_gradients(self.weights, [self._params[at] for at in sorted(own)])
            for position in own:
                sources[position] = None
        work = self._find_work(optimizer, codes, sources)
        uninterrupted(
            self._write_or_give_up, optimizer, work, gradients, sources, only_for_ctrl_c=True
        )

    def _list_params(self, optimizer: Any) -> None:
        listed = params_of(optimizer)
        sizes = [len(group["params"]) for group in optimizer.param_groups]
        listing = self.weights.version, sizes, list(map(id, listed))
        if listing != self._listing:
            self._listed, self._listing, self._work = listed, listing, None
            self._params = list(
                {id(each): each for each in listed if id(each) in self.weights.ids}.values()
            )
            self._names_digest = agreement.digest_of_text(
                (sizes, [self.weights.names[id(each)] for each in self._params])
            )

    def _agree(self, optimizer: Any, codes: list[int]) -> set[int]:
        """Returns the positions at which the codes differ."""
        weights, state = self.weights.residents, self.state.residents
        if have_moved := not weights.are_in_place(self.weights.params):
            weights.follow(self.weights.params)
        # By identity, since hashing a tensor is a call into Python.
        tables = dict(zip(map(id, optimizer.state), optimizer.state.values(), strict=True))
        self._tables = list(map(tables.get, map(id, self._params), itertools.repeat(_NO_ENTRIES)))
        self.state.follow(self._params, self._tables, anew=have_moved)
        settings = agreement.settings_of(optimizer)
        is_fused = all(group.get("fused") for group in optimizer.param_groups)
        self._tile_bytes = _tile_bytes(torch.get_num_threads(), is_fused)
        facts = [
            self._names_digest ^ agreement.digest_of_text(settings),
            weights.find_changes(),
            state.find_changes(),
            self._tile_bytes,
        ]
        differences = agreement.compare(self._node, facts + codes)
        if 0 in differences:
            agreement.refuse_settings(self._node, settings)
        if 1 in differences:
            weights.resolve_difference(
                lambda each: f'parameter "{self.weights.names.get(id(each))}"'
            )
        if 2 in differences:
            state.resolve_difference(lambda _: "the optimizer's state")
        if 3 in differences:  # Each rank deals the pieces by itself, so all need the same size.
            self._tile_bytes = int(self._node.all_reduce(self._tile_bytes, "max"))
        weights.bring_in_strays()
        state.bring_in_strays()
        return {each - len(facts) for each in differences if each >= len(facts)}

    def _find_work(self, optimizer: Any, codes: list[int], sources: list[Any]) -> Work:
        tile_bytes, is_used = self._tile_bytes, list(map(bool, codes))
        residents = self.weights.residents
        key = residents.version, self.state.residents.version, tile_bytes, is_used, sources
        if self._work is None or self._work[0] != key:
            sizes = tuple(
                (position, param.numel(), param.itemsize)
                for position, param in enumerate(self._params)
                if is_used[position] or self.cut is Cut.NONE
            )
            pieces = deal(sizes, self.cut, tile_bytes, self._node.rank, self._node.size)
            places = [residents.places[id(each)] for each in self._params]
            inputs = Inputs(self._params, places, self._tables, sources)
            kind = WholeWork if self.cut is Cut.NONE else Work
            self._work = key, kind(optimizer, inputs, self.state, pieces)
        return self._work[1]

    def _write_or_give_up(
        self, optimizer: Any, work: Work, gradients: list[Any], sources: list[Any]
    ) -> None:
        try:
            self._write(optimizer, work, gradients)
        except BaseException:
            self.weights.give_up()
            self.state.residents.spoil()
            raise
        if self.cut is not Cut.NONE:
            triples = zip(self._params, gradients, sources, strict=True)
            if noted := [param for param, gradient, source in triples if source and gradient.noted]:
                self.weights.means.catch_up(noted)
            # Last, since one that has ceased to be shared may still lie in the node's memory.
            if len(self._listed) > len(self._params):
                step_alone(optimizer, self.weights.ids)
        pairs = zip(self._params, gradients, strict=True)
        torch._C._increment_version([param for param, gradient in pairs if gradient is not None])

    def _write(self, optimizer: Any, work: Work, gradients: list[Any]) -> None:
        weights, state = self.weights.residents, self.state.residents
        self._node.barrier()
        if weights.publish() | state.publish():
            self._node.barrier()
        try:
            news, rest = work.run(optimizer, gradients)
        except Exception as error:
            self._meet(_FAILED)
            self._node.all_gather_object(f"{type(error).__name__}: {error}")
            raise
        outcome = self._meet(_HAS_NEWS if news or rest else _DONE)
        if outcome == _FAILED:
            failure = next(filter(None, self._node.all_gather_object(None)))
            raise Error(f"shard: the optimizer's step failed on another rank. {failure}")
        if outcome == _HAS_NEWS:
            self._exchange(optimizer, work, news, rest)
        weights.refresh()
        state.refresh()

    def _meet(self, outcome: int) -> int:
        self._outcome[0] = outcome
        return int(self._node.all_reduce(self._outcome, "max")[0])

    def _exchange(self, optimizer: Any, work: Work, news: News, rest: Any) -> None:
        told = self._node.all_gather_object((news, rest))
        told[self._node.rank] = news, rest  # Its own objects, and not their copies.
        news = {position: entries for each, _ in told for position, entries in each.items()}
        tables = {position: optimizer.state[self._params[position]] for position in sorted(news)}
        self._work = None
        self.state.take_news(news, tables, list(zip(work.pieces, work.entries, strict=True)))
        if (rest := told[0][1]) is not None:
            rest.repeat_on(optimizer, self._params)
