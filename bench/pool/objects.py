"""Objects of the kinds that programs give a pool."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


@dataclasses.dataclass
class Point:
    x: int
    y: float


@dataclasses.dataclass(slots=True)
class SlottedPoint:
    x: int
    y: float


class Pair(NamedTuple):
    name: str
    value: int


class Colour(enum.Enum):
    RED = 0
    GREEN = 1
    BLUE = 2


@dataclasses.dataclass
class Record:
    name: str
    tags: list[str]
    colour: Colour
    place: Point


@dataclasses.dataclass
class WithState:
    value: int

    def __getstate__(self) -> tuple[int]:
        return (self.value,)

    def __setstate__(self, state: tuple[int]) -> None:
        (self.value,) = state


DAY = datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone.utc)
# Each makes the item with a given index.
SHORT: dict[str, Callable[[int], Any]] = {
    "Rows of an array": np.arange(800_000.0).reshape(-1, 8).__getitem__,
    "`np.float64`": np.float64,
    "`np.datetime64`": lambda i: np.datetime64(i, "s"),
    "Dataclass": lambda i: Point(i, i / 2),
    "Dataclass with slots": lambda i: SlottedPoint(i, i / 2),
    "Nested dataclass": lambda i: Record(f"item {i}", ["a", "b"], Colour(i % 3), Point(i, 0.5)),
    "Class with `__getstate__`": WithState,
    "Named tuple": lambda i: Pair(f"item {i}", i),
    "Dict with a date": lambda i: {"id": i, "day": datetime.date.fromordinal(1 + i)},
    "`datetime` with a zone": lambda i: DAY + datetime.timedelta(seconds=i),
    "`Decimal`": decimal.Decimal,
    "`Fraction`": lambda i: fractions.Fraction(i, 7),
    "`UUID`": lambda i: uuid.UUID(int=i),
    "`Path`": lambda i: pathlib.Path(f"data/{i}.csv"),
    "`OrderedDict`": lambda i: collections.OrderedDict(a=i, b=2),
    "Enum member": lambda i: Colour(i % 3),
    "Tuple": lambda i: (i, i / 2),
    "String": lambda i: f"item {i}",
}

# Each makes the object, and comes with the number of items that have it.
REPEATED: dict[str, tuple[Callable[[], Any], int]] = {
    "A dict of 5,000 words": (lambda: {f"word{i}": i for i in range(5000)}, 1000),
    "A dict of 20,000 lists": (lambda: {i: [i, i + 1, i + 2] for i in range(20_000)}, 1000),
    "A dict of ten settings": (lambda: {f"setting {i}": i / 2 for i in range(10)}, 100_000),
    "An array of 20 MB": (lambda: np.arange(2_500_000.0), 1000),
    "A DataFrame of 20 MB": (lambda: pd.DataFrame(np.ones((250_000, 10))), 1000),
}


def same(value: Any) -> Any:
    return value


def measure(table: Any, index: int) -> int:
    return len(table) + index
