"""Draws NumPy programs from a seed, and compares `tiled` on them with the direct call.

As a program, it takes a first seed and a count. It needs only NumPy, so that it can run on any.
"""

import collections
import logging
import random
import re
import sys
import warnings

import numpy as np

import shoal

DTYPES = [*"ddddffDF?bBhHiIlLe", ">f8", "q"]
SCALARS = str.split(
    "2 3 -1 0 1 0.5 2.0 -1.5 1e300 1e-50 300 True 1j (0.3-2.1j) np.nan np.inf 2**40"
)
SCALARS += [
    "np.float32(1.1)",
    "np.float64(3)",
    "np.int8(2)",
    "np.array(2.5)",
    "np.complex128(1+2j)",
]
OPERATORS = str.split("+ + + - - * * * * / / // % ** & | ^ << >> < <= == != > >=")
UFUNCS = sorted(
    {each.__name__ for each in vars(np).values() if type(each) is np.ufunc and not each.signature}
    # NumPy's own sign of a NaN depends on the element's place in a vector.
    - {"isnat", "copysign", "signbit"}
)
ELEMENTWISE = """
    -X ; +X ; ~X ; abs(X) ; X**2 ; X**0.5 ; X**-1 ; X.conj() ; X.copy() ; X.astype(T)
    X.astype(T, "F") ; X.astype(T, copy=False) ; np.where(X > 0, Y, Y) ; np.where(X, Y, Y)
    np.clip(X, Y, Y) ; X.clip(0, 2) ; X.clip(max=Y) ; X.clip(Y, None) ; divmod(X, Y)[1]
    np.modf(X)[0] ; X.real ; X.imag ; X[...] ; X[::-1] ; X[:, ...] ; X[None][0] ; X[..., ::-1]
    X[0] ; X[..., :1] ; X[-1:] ; helper(X, Y) ; operator.mul(X, Y * 2)
"""
OPAQUE = """
    np.cumsum(X, 0) ; np.sort(X, -1) ; np.roll(X, 1) ; X.T.T ; np.flip(X) ; np.asarray(X)
    np.array(X) ; X.reshape(-1).reshape(S) ; np.zeros_like(X) ; np.stack([X, X])[1] ; np.round(X)
    X.view() ; np.broadcast_to(X, S) ; np.ones(S, T) ; X[np.arange(len(X))] ; np.nan_to_num(X)
    copy.copy(X) ; np.add(X, Y, dtype=T) ; np.split(X, 1)[0] ; np.ascontiguousarray(X) ; X.max()
    X.min(0) ; np.any(X) ; X.all(axis=-1, keepdims=True) ; np.max(X, axis=(0,), keepdims=True)
    np.minimum.reduce(X) ; (X > 0).sum(-1, keepdims=True) ; np.mean(X > 0)
    np.sum(X.astype("i2"), 0) ; X.tolist()[0] ; np.ones_like(X, T)
    (X > 0).sum(dtype='f4') ; np.clip(X, a_min=Y, a_max=1) ; np.array(X, T) ; np.array(X, order='F')
"""
STATEMENTS = """
    V += Y ; V *= Y ; V -= Y ; V /= Y ; V **= 2 ; V |= Y ; V[...] = Y ; V[1:] = (X)[:-1]
    V[:-1] += V[1:] ; V[::2] *= 2 ; V[V > 1] = 0 ; V[0] = 1 ; V[::-1] = X ; np.add(X, Y, out=V)
    np.negative(X, V) ; np.clip(X, 0, 1, out=V) ; np.exp(X, out=V[::-1]) ; V.fill(2) ; V.sort(0)
    np.copyto(V, Y) ; V.flat[0] = 3 ; np.asarray(V)[...] = 1 ; memoryview(V).nbytes
    np.add.at(V, 0, 1) ; V.T[0] = 0 ; X ; kept.append(X) ; kept.append(V) ; kept.append((X).shape)
    kept.append(isinstance(X, np.ndarray)) ; kept.append(bool(X)) ; kept.append(str(X)[:0])
    kept.append([x for x in V][:2]) ; kept.append((X).flags.f_contiguous)
"""
ENDINGS = """
    X ; X ; X ; X ; V, X ; {"x": X, "v": [V]} ; (X)[1:] - (X)[:-1] ; V[2:] + V[:-2] - 2 * V[1:-1]
    V[..., 1:] * V[..., :-1] ; (X)[::2] + 1 ; V[0] + 1 ; None ; (X).T
"""


def forms(text):
    return [each.strip() for each in re.split(r"[;\n]", text) if each.strip()]


class Author:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = ["a", "b", "c"]
        self.is_pure = self.random.random() < 0.35
        self.bound = self.random.choice([[], [], ["G"]])

    def pick(self, choices):
        return self.random.choice(choices)

    def fill(self, form, depth):
        name = self.pick(self.names + self.bound)
        makers = {
            "X": lambda: self.array(depth),
            "Y": lambda: self.pick(SCALARS) if self.random.random() < 0.4 else self.array(depth),
            "V": lambda: name,
            "T": lambda: repr(self.pick(DTYPES)),
        }
        return re.sub(r"(?<![.\w])[XYVT]\b", lambda found: makers[found[0]](), form)

    def array(self, depth):
        draw = self.random.random()
        if depth == 0 or draw < 0.15:
            return self.pick(self.names[-4:] + self.bound)
        if draw < 0.6:
            form = self.pick(["X {} Y", "(Y) {} X"]).format(
                self.pick(OPERATORS[: self.pick([9, 11, 25])])
            )
        elif draw < 0.72:
            name = self.pick(UFUNCS)
            form = f"np.{name}({', '.join('XY'[: getattr(np, name).nin])})"
            form += "[0]" * (getattr(np, name).nout > 1)
        else:
            form = self.pick(forms(ELEMENTWISE if draw < 0.93 else OPAQUE))
        return f"({self.fill(form, depth - 1)})"

    def statement(self):
        if self.is_pure or self.random.random() < 0.5:
            value = self.array(self.pick([1, 2, 3]))
            self.names.append(name := self.pick([f"v{len(self.names)}", self.pick(self.names)]))
            line = f"{name} = {value}"
        else:
            line = self.fill(self.pick(forms(STATEMENTS)), self.pick([0, 1, 2]))
        draw = 1 if self.is_pure else self.random.random()
        if draw < 0.05:
            return [f"for _ in range({self.pick([2, 3, 40])}):", f"    {line}"]
        if draw < 0.1:
            mode = self.pick(["ignore", "raise", "warn"])
            return [f"with np.errstate(all={mode!r}):", f"    {line}"]
        if draw < 0.5 and not line.startswith("v"):
            return ["try:", f"    {line}", "except Exception as e:", "    kept.append(repr(e))"]
        return [line]

    def source(self):
        lines = [line for _ in range(self.pick([0, 1, 2, 3, 5, 8])) for line in self.statement()]
        lines.append(f"return {self.fill(self.pick(forms(ENDINGS)), 3)}")
        body = "".join(f"    {line}\n" for line in lines)
        return f"def helper(x, y):\n    t = x * y\n    return t + x\ndef f(a, b, c):\n{body}"


def draw_shape(draw):
    kind = draw.random()
    if kind < 0.04:  # NumPy works in place of temporaries from 256 KiB on.
        return draw.choice([(33_001,), (190, 181), (11_000, 3), (5, 70, 100)])
    if kind < 0.07:
        return draw.choice([(), (0,), (4, 0), (1,), (1, 1)])
    return tuple(draw.choice([1, 3, 4, 7, 7, 20, 37]) for _ in range(draw.choice([1, 2, 2, 3])))


def draw_array(draw, shape, dtype):
    if draw.random() < 0.15:
        shape = tuple(draw.choice([1, size]) for size in shape[draw.choice([0, 1]) :])
    steps = [draw.choice([1] * 8 + [2, -1]) for _ in shape]
    order = draw.choice([[*range(len(shape))]] * 2 + [draw.sample(range(len(shape)), len(shape))])
    numbers = np.random.default_rng(draw.randrange(1000))
    sizes = [shape[axis] * abs(steps[axis]) for axis in order]
    values = np.asarray(numbers.normal(1, 3, sizes))
    if np.dtype(dtype).kind == "c":
        values = np.asarray(values + 1j * numbers.normal(0, 3, sizes))
    if np.dtype(dtype).kind in "fc" and values.size and draw.random() < 0.3:
        for special in draw.sample([np.nan, np.inf, -np.inf, 0, 1e30], 2):
            values.flat[draw.randrange(values.size)] = special
    with np.errstate(all="ignore"):
        whole = (np.abs(values) if np.dtype(dtype).kind == "u" else values)[...].astype(dtype)
    return np.asarray(whole).transpose(np.argsort(order))[
        (*(slice(None, None, x) for x in steps), ...)
    ]


def draw_arrays(seed):
    """The three arguments, the global, and an `out` that may be None."""
    draw = random.Random(seed)
    shape, usual = draw_shape(draw), draw.choice(DTYPES)
    arrays = []
    for _ in range(5):
        if arrays and draw.random() < 0.12:
            other = draw.choice(arrays)
            arrays.append(draw.choice([other, other[...], np.flip(other) if other.ndim else other]))
        else:
            arrays.append(draw_array(draw, shape, draw.choice([usual] * 3 + [draw.choice(DTYPES)])))
    if draw.random() < 0.03:
        arrays[1].flags.writeable = False
    if draw.random() < 0.05:
        arrays[2] = 2.5
    return arrays[:4], arrays[4] if draw.random() < 0.15 and arrays[4].flags.writeable else None


def directly(f, *arguments, out):
    result = f(*arguments)
    if out is None:
        return result
    result = result[0] if type(result) is tuple and len(result) == 1 else result
    if not (type(result) is np.ndarray or np.isscalar(result)) or np.shape(result) != out.shape:
        raise Misfit
    if not np.can_cast(np.asarray(result).dtype, out.dtype, "same_kind"):
        raise Misfit
    out[...] = np.array(result)
    return out


class Misfit(Exception):
    """The result does not fit `out`."""


def describe(value, seen):
    """All that a program can tell of it. NaNs count as alike."""
    if isinstance(value, list | tuple):
        return type(value), [describe(each, seen) for each in value]
    if isinstance(value, dict):
        return {key: describe(each, seen) for key, each in value.items()}
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    array = np.array(value)
    for part in (
        (array.real, array.imag) if array.dtype.kind == "c" else [array] * (array.dtype.kind == "f")
    ):
        part[np.isnan(part)] = np.nan
    strides = [
        x for x, size in zip(value.strides, value.shape, strict=True) if size > 1 and value.size
    ]
    shared = [np.shares_memory(value, each) for each in seen] if value.ndim else []
    seen.append(value)
    content = array.tobytes() if array.dtype.char not in "gG" else repr(array.tolist())
    return type(value), value.dtype, value.shape, strides, value.flags.writeable, shared, content


def observe(call, seed, source):
    (*arguments, bound), out = draw_arrays(seed)
    names = {"np": np, "G": bound, "kept": [], "S": arguments[0].shape, "__name__": "drawn"}
    exec(f"import copy, operator\n{source}", names)
    strictness = random.Random(seed).choice([*["warn"] * 7, "ignore", "raise", "error"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error" if strictness == "error" else "always")
        try:
            with np.errstate(all=strictness.replace("error", "warn")):
                result = call(names["f"], *arguments, out=out)
        except Exception as error:
            is_misfit = isinstance(error, Misfit) or str(error).startswith("tiled: ")
            result = "a misfit" if is_misfit else repr(error)
    messages = collections.Counter(
        (str(each.message), each.lineno if each.filename == "<string>" else None) for each in caught
    )
    values = dict(arguments=arguments, bound=bound, out=out, kept=names["kept"], result=result)
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return describe(values, []) | {"warnings": messages}, values


def difference(seed):
    """Nothing if `tiled` does all that the direct call does."""
    draw = random.Random(f"options {seed}")
    is_large = draw_arrays(seed)[0][0].size > 10_000
    options = dict(
        tile_bytes=draw.choice([4096, 50_000] if is_large else [8, 8, 24, 64, 200, 1000]),
        threads=draw.choice([1, 1, 2, 5, "auto"]),
    )
    for attempt in range(draw.choice([1, 6, 6])):  # Many drawn programs fail early.
        source = Author(f"{seed}/{attempt}").source()
        expected, values = observe(directly, seed, source)
        if not isinstance(values["result"], str):
            break
    found, others = observe(lambda *x, out: shoal.tiled(*x, out=out, **options), seed, source)
    if not (keys := [key for key in expected if expected[key] != found[key]]):
        return None
    key = keys[-1]
    pair = (values[key], others[key]) if key in values else (expected[key], found[key])
    layouts = [(x.dtype.str, x.shape, x.strides) for x in draw_arrays(seed)[0] if np.ndim(x)]
    return (
        f"Seed {seed}, {options}, {layouts}, differs in {keys}:\n{source}{pair[0]!r}\n{pair[1]!r}"
    )


class Counter(logging.Handler):
    passes = 0

    def emit(self, record):
        self.passes += record.msg.startswith("fused")


def check(first, count):
    """Returns the differences, and the share of the programs in which something was fused."""
    log, counter, fused, found = logging.getLogger("shoal.tiled"), Counter(), 0, []
    log.addHandler(counter)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        for seed in range(first, first + count):
            counter.passes = 0
            found += filter(None, [difference(seed)])
            fused += counter.passes > 0
    finally:
        log.removeHandler(counter)
        log.setLevel(logging.NOTSET)
        log.propagate = True
    return found, fused / count


if __name__ == "__main__":
    differences, share = check(*map(int, sys.argv[1:]))
    print(*differences, sep="\n\n")
    print(f"NumPy {np.__version__}: {len(differences)} differ; {share:.0%} had fused steps")
    sys.exit(bool(differences) or share < 0.3)
