"""A function cannot tell stand-ins from arrays. drawn_programs.py tries many more."""

import copy
import dataclasses
import functools
import io
import itertools
import pickle
import types
import warnings
import weakref

import numpy as np
import pytest
from fusing import assert_same, logged, noise, passes_of

import shoal

SMALL = dict(tile_bytes=64)


@pytest.mark.parametrize(
    "f",
    [
        lambda a: (a - a.mean(0)) / a.std(0),
        lambda a: a / a.max() + 1,
        lambda a: np.gradient(a * a, axis=0) * 2,
        lambda a: np.minimum(a, np.percentile(a, 99.9)) * 2,
        lambda a: a[::-1] * np.fft.rfft(a, axis=0)[0].real,
        lambda a: (a * 2) @ a[0] + 1,
    ],
)
def test_functions_that_mix_rows_give_numpys_result(f):
    a = noise((250_000, 4))
    assert_same(shoal.tiled(f, a), f(a))


def test_f_runs_once_and_what_it_keeps_or_returns_is_a_true_array():
    @dataclasses.dataclass
    class Result:
        value: object

    def f(a, label, factors):
        t = a * factors[0]
        kept.extend([label, t, t[1:]])
        t += 1
        return {"result": Result(t * t), "view": (a * 2).T}

    kept, a = [], noise()
    found, passes = passes_of(f, a, "label", [3])
    expected = a * 3 + 1
    a[...] = 0
    assert passes
    assert kept[0] == "label"
    assert_same(tuple(kept[1:]), (expected, expected[1:]))
    assert_same(found["result"].value, expected * expected)
    assert kept[1].flags.owndata
    assert kept[2].base is kept[1]
    assert type(found["view"]) is np.ndarray


def test_nothing_outlives_the_call():
    a = noise()
    result = shoal.tiled(lambda x: np.sort(x * 2)[1:] + 1, a)
    references = [weakref.ref(a), weakref.ref(result)]
    del a, result
    assert [each() for each in references] == [None, None]


class Holder:
    def __init__(self, array):
        self.array = array

    def clear(self):
        self.array[...] = 0

    def __setattr__(self, name, value):
        if name == "level":
            self.array.fill(value)
        super().__setattr__(name, value)


def clear_matched(holder):
    match holder:
        case Holder(array=found):
            found.fill(0)


def clear_by_setting(holder):
    holder.level = 0


@pytest.mark.parametrize(
    "writer",
    [
        lambda a: lambda: a.fill(0),
        lambda a: lambda: np.multiply(a, 0, a),
        lambda a: lambda views={"all": [a[::-1]]}: views["all"][0].fill(0),
        lambda a: Holder(a).clear,
        lambda a: a.sort,
        lambda a: functools.partial(functools.singledispatch(lambda _: a.fill(0)), 1),
        lambda a: functools.lru_cache(lambda: a.fill(0)),
        lambda a: functools.partial(clear_matched, Holder(a)),
        lambda a: functools.partial(clear_by_setting, Holder(a)),
        lambda a: functools.partial(lambda name, x: getattr(x, name).fill(0), "array", Holder(a)),
        lambda a: functools.partial(lambda rows: next(rows).fill(0), iter(a)),
        lambda a: functools.partial(io.BytesIO(bytes(800)).readinto, memoryview(a).cast("B")),
    ],
)
@pytest.mark.parametrize("is_argument", [True, False])
def test_a_step_sees_its_operands_as_they_were_whoever_writes_to_them(writer, is_argument):
    def outcome(call):
        def f(x):
            before = x * 2 if is_argument else x * a
            write()
            return before + x

        a = noise((40, 50))
        write = writer(a)
        return call(f, a if is_argument else noise((40, 50), 1))

    assert_same(outcome(lambda f, x: shoal.tiled(f, x, **SMALL)), outcome(lambda f, x: f(x)))


def test_an_object_that_holds_the_argument_sees_changes_at_once():
    def f(a):
        a += 1
        a *= 2
        return copy.deepcopy(state), a

    state = types.SimpleNamespace(u=np.ones(100))
    snapshot, result = shoal.tiled(f, state.u, **SMALL)
    assert result is state.u
    assert (snapshot.u == 4).all()


def test_compiled_code_and_checks_of_the_type_get_true_arrays():
    import torch

    def shuffled(a):
        np.random.default_rng(0).shuffle(t := a * 2)
        return t

    a = noise((40, 50))
    for f, named in [
        (lambda a: a * (type(a * 2) is np.ndarray), "type"),
        (lambda a: np.ndarray.cumsum(a * 2), "ndarray"),
        (lambda a: pickle.loads(pickle.dumps(a * 2)), "pickle"),
        (shuffled, "shuffle"),
        *[(lambda a: torch.from_numpy(a * 2).numpy(), "torch")] * (np.__version__ >= "2"),
    ]:
        with logged() as lines:
            assert_same(shoal.tiled(f, a, **SMALL), f(a))
        assert named in lines[0]


def test_conversions_give_the_array_itself_or_its_bytes():
    def f(a):
        file, (t, u, v) = io.BytesIO(), (a * k for k in (2, 3, 4))
        file.write(t)
        return np.frombuffer(file.getvalue()), np.frombuffer(u), np.array(memoryview(v))

    a = noise((40, 50))
    assert_same(shoal.tiled(f, a, **SMALL), f(a))
    assert shoal.tiled(lambda x: np.asarray(x, float) is x, a, **SMALL)
    assert shoal.tiled(lambda x: {"x": x}, a, **SMALL)["x"] is a
    assert shoal.tiled(lambda x: np.asarray(t := x * 2) is t, a, **SMALL)
    assert shoal.tiled(lambda x: (x * 2).__array_interface__["shape"], a, **SMALL) == a.shape


def test_subclasses_and_other_values_pass_through(tmp_path):
    a = noise((40, 50))
    mapped = np.memmap(tmp_path / "file", "f8", "w+", shape=a.shape)
    for other in (np.ma.masked_less(a, 0.5), mapped, a.astype(object), [1, 2], None, np.array(2)):
        assert shoal.tiled(lambda x, y: (x * 2, y), a, other, **SMALL)[1] is other
    assert shoal.tiled(lambda x, y: x * 2 + y, a, np.ma.masked_less(a, 0.5), **SMALL).mask.any()
    assert shoal.tiled(lambda: 3) == 3


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_products_and_memory_orders_follow_numpys_reuse_of_temporaries(dtype):
    a, b = (noise((300, 400), seed).view(complex).astype(dtype) for seed in range(2))
    bound, scalar = np.asfortranarray(b), a[0, 0]
    functions = [
        lambda x, y: x * y.conj(),
        lambda x, y: bound * (x + y),
        lambda x, y: x * (bound + 1),
        lambda x, y: scalar * (x + y),
        lambda x, y: (0.3 + 2j) * (x + y),
        lambda x, y: np.multiply(x, y + 1),
        lambda x, y: (t := y + 1, x * t, x.__mul__(t), t.__add__(x)),
    ]
    for f, other in itertools.product(functions, [b, bound]):
        assert_same(shoal.tiled(f, a, other, tile_bytes=4096), f(a, other))


def test_an_error_comes_at_its_step_and_earlier_changes_stay():
    def f(a):
        a -= 1
        events.append("before")
        try:
            np.log(a)
        except FloatingPointError as error:
            events.append(str(error))
        a *= 2
        return a + np.ones(3)

    a, events = np.ones((40, 50)), []
    with np.errstate(divide="raise"), pytest.raises(ValueError, match="could not be broadcast"):
        shoal.tiled(f, a, **SMALL)
    assert events == ["before", "divide by zero encountered in log"]
    a[...] = 3
    with pytest.raises(ValueError, match="could not be broadcast"):
        shoal.tiled(f, a, **SMALL)
    assert (a == 4).all()


def test_a_pure_function_is_fused_even_if_warnings_are_errors():
    a = noise()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(passes_of(lambda x: np.log(x) * 2 + 1, a)[1]) == 1
        with pytest.raises(RuntimeWarning, match="invalid value encountered in sqrt"):
            shoal.tiled(lambda x: (np.sqrt(-x), (1 / (x - x)).sum(), x + "text"), a)


def test_a_handler_of_floating_point_errors_is_called_at_the_step():
    events = []
    with np.errstate(all="call", call=lambda kind, _: events.append(kind)):
        shoal.tiled(lambda x: (1 / x, events.append("after")), np.zeros(100), **SMALL)
    assert events == ["divide by zero", "after"]
