"""Objects arrive as pickle would bring them, and one that many items have is stored once."""

import collections
import contextlib
import copyreg
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import io
import itertools
import multiprocessing
import os
import pathlib
import pickle
import random
import re
import threading
import typing
import uuid
import weakref
import zoneinfo

import numpy as np
import pytest
import tqdm

import pools
import shoal
from pools import echo

pytestmark = pytest.mark.usefixtures("leaves_nothing")
MIB = 1 << 20


class Plain:
    def __init__(self, *parts):
        self.parts = parts

    def method(self):
        pass


@dataclasses.dataclass(frozen=True, eq=False)
class Frozen:
    held: object


class Slotted:
    __slots__ = ("__private", "held", "unset")

    def __init__(self, held):
        self.held = self.__private = held


class Both(Slotted):
    def __init__(self, held):
        super().__init__(held)
        self.more = held


class Guarded(Plain):
    """Pickle goes round both of these."""

    parts = property(lambda self: vars(self)["parts"], lambda self, x: vars(self).update(parts=x))

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        vars(self)["sets"] = vars(self).get("sets", 0) + 1


class WithState(Plain):
    def __getstate__(self):
        return [self.parts]

    def __setstate__(self, state):
        (self.parts,) = state


class WithKeywords:
    def __new__(cls, *, held):
        self = super().__new__(cls)
        self.held = held
        return self

    def __getnewargs_ex__(self):
        return (), {"held": self.held}


class Registered(Plain):
    pass


class Listing(list):
    pass


class Table(dict):
    pass


class Number(int):
    pass


class Pair(typing.NamedTuple):
    first: object
    second: object


class Colour(enum.Flag):
    RED = 1
    BLUE = 2


def with_own_state(held):
    made = Plain(held)
    made.__getstate__ = functools.partial(dict, parts=("replaced",))
    return made


def with_attribute(made, held):
    made.held = held
    return made


copyreg.pickle(Registered, lambda each: (Registered, ("registered", *each.parts[-1:])))
TABLE = np.arange(24.0).reshape(4, 6)
LEAVES = [None, True, False, 0, -(2**63), 2**63, -(7**900), -0.0, float("inf"), 2j, ..., range(3)]
LEAVES += ["", "key", "x" * 41, "é\0\ud800", b"", b"\xff" * 300, bytearray(b"ab"), slice(1, 2)]
LEAVES += [Plain, Colour.RED, Colour(3), int, type(None), len, np.add, os.path.join, list[int]]
LEAVES += [datetime.date(2020, 1, 2), datetime.timedelta(3), decimal.Decimal("1.50"), Number(4)]
LEAVES += [datetime.datetime(2020, 1, 2, tzinfo=datetime.timezone.utc), zoneinfo.ZoneInfo("UTC")]
LEAVES += [fractions.Fraction(1, 3), uuid.UUID(int=5), pathlib.Path("a/b"), re.compile("a+")]
LEAVES += [kind(1) for kind in (np.bool_, np.int8, np.uint64, np.float16, np.clongdouble)]
LEAVES += [np.datetime64(1, "s"), np.timedelta64(1, "D"), np.str_("a"), np.dtype("i2,f4")]
LEAVES += [TABLE, TABLE.T, TABLE[::-2, 1], TABLE[:0], np.array(3), TABLE.astype("M8[s]")]
LEAVES += [TABLE.astype(each) for each in ("U3", "i2,f8", object, np.dtype(int, metadata={"a": 1}))]
LEAVES += [np.ma.masked_less(TABLE, 5), np.zeros(3, "V0"), np.arange(10_000.0), io.BytesIO(b"a")]
WRAPPERS = [Plain, Frozen, Slotted, Both, Guarded, WithState, Registered, KeyError, with_own_state]
WRAPPERS += [
    lambda x: [x, x],
    lambda x: (x,),
    lambda x: {"key": x, 1: x, Frozen(x): None},
    lambda x: {Frozen(x)},
    lambda x: frozenset([Frozen(x)]),
    lambda x: Pair(x, [x]),
    lambda x: WithKeywords(held=x),
    lambda x: with_attribute(Listing([x]), x),
    lambda x: with_attribute(Table(key=x), x),
    lambda x: collections.OrderedDict(b=x, a=1),
    lambda x: collections.defaultdict(list, key=x),
    lambda x: collections.deque([x], 3),
    lambda x: functools.partial(echo, x),
    lambda x: Plain(x).method,
]


def draw_graph(source, shared=()):
    """Objects that hold each other, some of them in cycles."""
    lists = [[] for _ in range(3)]
    made = [*source.sample(LEAVES, 4), *lists, *shared]
    for _ in range(source.randrange(12)):
        made.append(source.choice(WRAPPERS)(source.choice(made)))
    for each in lists:
        each += source.sample(made, 2)
    return source.sample(made, 3)


def describe(value, seen):
    """Its contents, and which of its mutable parts are one object."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return kind, [describe(each, seen) for each in value]
    is_lasting = isinstance(value, type | enum.Enum | np.generic | np.dtype | datetime.tzinfo)
    if is_lasting or kind in (type(None), bool, int, float, complex, str, bytes, re.Pattern):
        return kind, repr(value) if kind is not int else value
    if id(value) in seen:
        return seen[id(value)][0]
    seen[id(value)] = (len(seen), value)
    if kind is np.ndarray:
        facts = (value.dtype, value.dtype.metadata, value.shape, value.flags.f_contiguous)
        return kind, facts, value.tolist()
    if kind in (list, set, dict):
        return kind, describe(tuple(value.items() if kind is dict else value), seen)
    if kind in (type(echo), np.ufunc) or isinstance(reduced := value.__reduce_ex__(4), str):
        return value
    parts = [tuple(each) if isinstance(each, typing.Iterator) else each for each in reduced]
    return kind, describe(tuple(parts[1:]), seen)


def described(value):
    return describe(value, {})


def as_by_pickle(value):
    return described(pickle.loads(pickle.dumps(value, 4)))


def survives_pickle(value):
    try:
        return as_by_pickle(value) == as_by_pickle(pickle.loads(pickle.dumps(value, 4)))
    except (AttributeError, RecursionError):  # Such as a cycle through a constructor.
        return False


def test_graphs_of_objects_arrive_as_from_pickle():
    source = random.Random(0)
    graphs = [*LEAVES, *filter(survives_pickle, (draw_graph(source) for _ in range(1500)))]
    assert len(graphs) > 1200
    with shoal.Pool(2) as pool:
        for sent, back in zip(graphs, pool.imap(echo, iter(graphs)), strict=True):
            assert described(back) == as_by_pickle(sent)


def test_graphs_that_have_parts_in_common_keep_them_linked():
    source = random.Random(1)
    with shoal.Pool(2) as pool:
        for _ in range(10):
            shared = [each for _ in range(4) for each in draw_graph(source)]
            graphs = list(filter(survives_pickle, (draw_graph(source, shared) for _ in range(150))))
            for sent, back in zip(graphs, pool.map(echo, graphs), strict=True):
                assert described(back) == as_by_pickle(sent)


class Node:
    def __init__(self, parent):
        self.parent, self.children = parent and weakref.ref(parent), []

    def __getstate__(self):
        return self.parent and self.parent(), self.children

    def __setstate__(self, state):
        self.parent, self.children = state[0] and weakref.ref(state[0]), state[1]


def test_an_object_that_is_also_reached_by_a_weak_reference_stays_one():
    forest = [Node(None)]
    forest[0].children.append(Node(forest[0]))
    with shoal.Pool(1) as pool:
        ((root,),) = pool.map(echo, [forest])
    assert root.children[0].parent() is root


def test_what_is_too_deep_or_breaks_the_protocol_gets_pickles_own_error():
    class Broken:
        def __reduce__(self):
            return len, "no tuple"

    def nested(depth):
        return functools.reduce(lambda inner, _: [inner], range(depth), [])

    with shoal.Pool(1) as pool:
        results = pool.map(echo, [Broken(), nested(10**5), nested(300)], return_exceptions=True)
    assert list(map(type, results)) == [pickle.PicklingError, pickle.PicklingError, list]


class Counted:
    """Counts how often it is taken apart."""

    reductions = 0

    def __init__(self, held):
        self.held = held

    def __reduce__(self):
        Counted.reductions += 1
        return Counted, (self.held,)


@pytest.mark.parametrize("place", [lambda x, i: x, lambda x, i: Plain(i, {"deep": [x]})])
@pytest.mark.parametrize("wrap", [list, Listing, functools.partial(tqdm.tqdm, disable=True)])
def test_an_object_in_every_item_is_stored_once(place, wrap, monkeypatch):
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # That thread would stay.
    table, Counted.reductions = Counted(np.ones(MIB)), 0
    items = [place(table, index) for index in range(500)]
    with shoal.Pool(2) as pool:
        before = pools.shared_bytes()  # For other nodes, it holds this module's arrays.
        used = pool.map(lambda _: pools.shared_bytes(), wrap(items))
    assert Counted.reductions == 2
    assert 8 * MIB <= max(used) - before < 9 * MIB


def test_objects_that_only_neighbours_have_in_common_are_not_kept_to_the_end():
    items = [(array, x) for array in (np.full(MIB // 8, x) for x in range(400)) for x in range(3)]
    with shoal.Pool(2) as pool:
        found = pool.starmap(lambda array, _: (array[-1], pools.shared_bytes()), items, 3)
    assert [first for first, _ in found] == [x // 3 for x in range(1200)]
    assert max(used for _, used in found) < 100 * MIB


def test_a_part_of_a_repeated_object_is_still_found_in_it():
    graph = {Plain(x): x for x in range(1000)}
    with shoal.Pool(2) as pool:
        assert pool.starmap(dict.get, [(graph, node) for node in graph]) == list(range(1000))
        items = [(node, graph) for node in graph]
        assert pool.starmap(lambda node, graph: graph[node], items) == list(range(1000))


def mark(marks, index):
    """Returns the marks of the items before it."""
    if isinstance(marks, np.ndarray):
        found, marks[index] = np.flatnonzero(marks).tolist(), 1
        return found
    if isinstance(marks, Plain):
        found = [int(name) for name in vars(marks) if name != "parts"]
        setattr(marks, str(index), None)
        return found
    held = marks[0][0]
    found = list(held)
    held |= {index: None} if isinstance(held, dict) else {index}
    return found


@pytest.mark.parametrize(
    "marks",
    [np.zeros(1000), np.zeros(MIB), Plain("x" * 5000), [(set(),), "x" * 5000], [[{}], "x" * 5000]],
    ids=["small array", "large array", "instance", "set", "dict"],
)
def test_a_change_to_a_repeated_object_stays_within_the_standard_pools_chunk(marks):
    before, items = pickle.dumps(marks), [(marks, index) for index in range(80)]
    with shoal.Pool(2) as pool, shoal.Pool(2, seed=0) as seeded:
        for chunksize, span in (None, 10), (7, 7), (1, 1):
            for index, found in enumerate(pool.starmap(mark, items, chunksize)):
                assert {each // span for each in found} <= {index // span}
        assert not any(seeded.starmap(mark, items))
        assert not any(pool.imap(lambda item: mark(*item), items))
    assert pickle.dumps(marks) == before


@pytest.mark.parametrize("chunksize", [None, 10])
@pytest.mark.parametrize("size", [1000, MIB // 8])
def test_a_generator_may_yield_one_buffer_again_and_again(chunksize, size):
    def frames(buffer):
        for x in range(60):
            buffer[-1] = x
            yield buffer

    with shoal.Pool(2) as pool:
        for buffer in np.zeros(size), [0] * size:
            assert list(pool.imap(max, frames(buffer), chunksize)) == list(range(60))


def test_an_input_with_a_length_may_refill_one_buffer_too():
    class Frames:
        def __len__(self):
            return 40

        def __iter__(self):
            buffer = np.zeros(MIB // 8)
            return (buffer.fill(x) or buffer for x in range(40))

    with shoal.Pool(2) as pool:
        assert pool.map(np.max, Frames()) == list(range(40))


def test_a_graph_whose_edges_are_tuples_is_stored_once():
    nodes = [Plain() for _ in range(40)]
    for kind, first, second in zip(itertools.cycle([tuple, Pair._make]), nodes, nodes[1:]):
        edge = kind((first, second))
        first.next = second.previous = edge
    nodes[0].table, Counted.reductions = Counted("x" * 5000), 0

    def is_linked(node):
        return node.next[0] is node and node.next[1].previous is node.next

    with shoal.Pool(2) as pool:
        assert all(pool.map(is_linked, nodes[:-1] * 10))
    assert Counted.reductions <= 3


@pytest.mark.own_node
@pytest.mark.parametrize("is_in_settings", [False, True])
def test_a_connection_beside_a_repeated_object_is_sent_once_for_each_item(is_in_settings):
    pipes = [multiprocessing.Pipe(False) for _ in range(1 if is_in_settings else 6)]
    settings = {"text": "x" * 5000, "log": pipes[0][1] if is_in_settings else None}
    with shoal.Pool(2, context=multiprocessing.get_context("forkserver")) as pool:
        items = [(pipes[x % len(pipes)][1], settings, x) for x in range(6)]
        pool.starmap(lambda connection, _, x: connection.send(x), items)
    received = []
    for ours, theirs in pipes:
        theirs.close()
        with contextlib.suppress(EOFError):
            while True:
                assert ours.poll(20), "a copy of its other end is still open"
                received.append(ours.recv())
    assert sorted(received) == list(range(6))


def test_a_task_may_return_one_object_again_and_again():
    total = [0] * 1000

    def add(x):
        total[0] += x
        return total

    with shoal.Pool(1) as pool:
        sums = [each[0] for each in pool.map(add, range(100))]
    assert sums == list(itertools.accumulate(range(100)))


def test_a_class_that_goes_by_value_is_sent_once_with_all_that_it_holds():
    class Local:
        table = Counted(list(range(10_000)))

    Counted.reductions = 0
    with shoal.Pool(2) as pool:
        results = list(pool.imap(echo, (Local() for _ in range(2000))))
    assert ({type(each) for each in results}, Counted.reductions) == ({Local}, 1)


def test_a_repeated_object_that_cannot_be_pickled_fails_each_of_its_items():
    table = ["x" * 5000, threading.Lock()]
    with shoal.Pool(2) as pool:
        results = pool.map(len, [table, "a", table, table], return_exceptions=True)
    assert list(map(type, results)) == [TypeError, int, TypeError, TypeError]
