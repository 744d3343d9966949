"""The node's copy of a model's weights, which all of its sharded optimizers have in common."""

from __future__ import annotations

import os
import weakref
from typing import Any

from shoal._comm.group import Group
from shoal._errors import Error
from shoal.torch._census import Census
from shoal.torch._groups import node_of
from shoal.torch._holders import aliases
from shoal.torch._shard import store
from shoal.torch._shard.barring import bar
from shoal.torch._shard.means import Means
from shoal.torch._shard.residents import Residents
from shoal.torch._shard.state import State

_TORN = (
    "shard: a step of the optimizer failed halfway, so some weights are neither those before it "
    "nor those after it. Build the model anew, and load a checkpoint."
)
_FORKED = (
    "shard: this is a forked child, and the ranks may be updating these weights. Give it a "
    "copy.deepcopy of the module, or of its state_dict."
)

_all: weakref.WeakSet[Weights] = weakref.WeakSet()


def _prepare_fork() -> None:
    """A child may save a `state_dict` of the program's, and must find it as it is now."""
    for weights in _all:
        if weights.trouble is None:
            for place in weights.residents.places.values():
                if aliases([place.own]) > 1:  # One is the parameter.
                    place.hold()
            for state in weights.states:
                state.hold_if_lent()


def _bar_in_child() -> None:
    for weights in _all:
        if weights.trouble is None:
            weights.trouble = _FORKED
            bar([each for each in weights.params if each.requires_grad], _FORKED)


os.register_at_fork(before=_prepare_fork, after_in_child=_bar_in_child)


class Weights:
    def __init__(self, group: Group, census: Census) -> None:
        """Collective."""
        self.node = node_of(group)
        self.residents = Residents(self.node)
        self.trouble: str | None = None
        """Why they can no longer be used."""
        self.means: Means
        self.states: weakref.WeakSet[State] = weakref.WeakSet()
        self.version = 0
        self.follow(census)
        _all.add(self)

    def follow(self, census: Census) -> None:
        self.version += 1
        self.params = shareable(census)
        self.names = {id(each): name for name, each in census.params.items()}
        self.ids = frozenset(map(id, self.params))

    def make_means(self, params: list[Any], **options: Any) -> Means:
        self.means = Means(params, **options)
        return self.means

    def check_whole(self) -> None:
        if self.trouble is not None:
            raise Error(self.trouble)

    def give_up(self) -> None:
        """They are half updated. What gets past the parameters, such as an alias, finds NaNs."""
        self.trouble = _TORN
        bar(self.params, _TORN)
        self.residents.spoil()


def shareable(census: Census) -> list[Any]:
    """The parameters that can move to the node's memory. Each rank keeps and steps the others."""
    modules = list(census.module.modules())
    # Such a layer rewrites the rows that its own rank looks up.
    own = {id(getattr(each, "weight", None)) for each in modules if getattr(each, "max_norm", None)}
    attributes = (value for each in modules for value in vars(each).values())
    own |= store.overlapping([*census.module.parameters(), *census.module.buffers(), *attributes])
    return [each for each in census.params.values() if store.is_plain(each) and id(each) not in own]
