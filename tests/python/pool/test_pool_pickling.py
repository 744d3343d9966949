"""What must not be lost on its way to a worker, or back."""

import math
import multiprocessing
import multiprocessing.pool
import sys
import threading

import pytest

import pools
import shoal
from jobs import output_of


def test_an_open_file_is_refused(tmp_path):
    (path := tmp_path / "file").touch()
    with shoal.Pool(1) as pool, open(path, "r+") as file:
        with pytest.raises(TypeError, match="TextIOWrapper"):
            pool.apply(print, ["lost"], {"file": file})
        with pytest.raises(multiprocessing.pool.MaybeEncodingError, match="TextIOWrapper"):
            pool.apply(open, [path])
        with pytest.raises(TypeError, match="memoryview"):
            pool.apply(list, [memoryview(bytes(8)).cast("d")])
        assert pool.apply(list, [memoryview(b"ab")]) == [97, 98]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_lambda_writes_to_the_workers_own_files(script, tmp_path, method):
    program = script("""
        import multiprocessing, numpy as np, shoal
        log, table = open("log", "a+", buffering=1), np.memmap("table", "u1", "r+")
        if __name__ == "__main__":
            with shoal.Pool(1, context=multiprocessing.get_context(sys.argv[1])) as pool:
                pool.apply(lambda: log.write("logged\\n") and table.fill(7))
                pool.apply(print, [open("log").read().strip(), table[0]], {"file": sys.stdout})
    """)
    (tmp_path / "table").write_bytes(b"\0")
    assert output_of(sys.executable, program, method, cwd=tmp_path) == "logged 7\n"


def fail(*_):
    raise SystemExit


class Unprintable(Exception):
    __str__ = __repr__ = fail


class BadNotes(Exception):
    __notes__ = property(fail)


class BadState(Exception):
    __reduce__ = __reduce_ex__ = fail


class Unsendable:
    __repr__ = fail

    def __reduce__(self):
        raise Unprintable


def nested(wrap, value=None):
    for _ in range(5000):
        value = wrap(value)
    return value


def caused_by(cause):
    error = KeyError()
    error.__cause__ = cause
    return error


def test_describing_an_error_never_kills_a_worker():
    def throw(make):
        raise make()

    errors = [
        (SyntaxError, lambda: SyntaxError("bad token", ("query", 1, 2, b"select"))),
        (ValueError, lambda: ValueError(math.factorial(2000), threading.Lock())),
        (ValueError, lambda: ValueError("\ud800")),
        (ValueError, lambda: ValueError(nested(lambda inner: [inner]))),
        (KeyError, lambda: nested(caused_by)),
        *((kind, kind) for kind in (Unprintable, BadNotes, BadState)),
    ]
    results = [lambda: [math.factorial(2000), threading.Lock()], Unsendable]
    with shoal.Pool(1) as pool:
        worker = pool.apply(pools.pid_of)
        for kind, make in errors:
            (error,) = pool.map(throw, [make], return_exceptions=True)
            assert type(error) is kind
            assert "in throw" in str(error.__cause__)
        for make in results:
            with pytest.raises(multiprocessing.pool.MaybeEncodingError):
                pool.apply(make)
        assert pool.apply(pools.pid_of) == worker


NOTEBOOK = """
import dataclasses, functools, multiprocessing, sys, typing, shoal
@functools.lru_cache(50, typed=True)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
Id = typing.NewType("Id", int)
class Plain:
    x: int
def identify(x: Id):
    return Id(fib(x)), fib.cache_parameters()
pool = shoal.Pool(1, context=multiprocessing.get_context("forkserver"))
assert pool.map(identify, [30]) == [(832040, {"maxsize": 50, "typed": True})]
assert pool.map(fib, [10]) == [55]
assert pool.apply(typing.get_type_hints, [Plain]) == {"x": int}
"""
FROM_3_12 = """
type Tree = list[Tree | float]
type Pair[T] = tuple[T, T]
def total[T, **P](tree: Tree, pair: Pair[T] = (), call: typing.Callable[P, T] = None):
    return sum(tree), Tree.__value__ == list[Tree | float], Pair.__name__
assert pool.map(total, [[1.0, 2.0]]) == [(3.0, True, "Pair")]
"""
FROM_3_14 = """
if typing.TYPE_CHECKING:
    from decimal import Decimal
@dataclasses.dataclass
class Price:
    amount: Decimal
    def doubled(self) -> Decimal:
        return Price(2 * self.amount)
@functools.cache
def cached(price: Decimal):
    return price.doubled()
def wrap(function):
    return functools.wraps(function)(lambda price: function(price))
@wrap
def double(price: Decimal) -> Price:
    return dataclasses.replace(cached.__wrapped__(price))
assert pool.map(double, [Price(2)]) == [Price(4)]
"""


def test_definitions_that_pickle_finds_by_name_go_by_value_from_a_notebook():
    later = {(3, 12): FROM_3_12, (3, 14): FROM_3_14}
    cells = [NOTEBOOK, *(cell for since, cell in later.items() if sys.version_info >= since)]
    assert output_of(sys.executable, "-", stdin="".join([*cells, "print('done')"])) == "done\n"
