"""What a function's code shows before it runs."""

from __future__ import annotations

import collections
import dataclasses
import dis
import functools
import itertools
import types
from collections.abc import Iterator


def words(text: str) -> set[str]:
    return set(text.split())


_LOADS_OF_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_METHOD"}
# `is` counts, since it could tell a stand-in from its array.
_EFFECTS = ("STORE_", "DELETE_", "INPLACE_", "SETUP_", "IMPORT_", "IS_OP", "CALL_FUNCTION_EX")
_OPERATORS = ("BINARY_", "INPLACE_", "UNARY_", "COMPARE_OP", "FOR_ITER")
_SYMBOLS = {"+", "*", "&", "|", "^", "-", "/", "//", "<<", ">>"}
_BINARY_BEFORE_3_11 = {
    f"BINARY_{name}"
    for name in words("ADD MULTIPLY AND OR XOR SUBTRACT TRUE_DIVIDE FLOOR_DIVIDE LSHIFT RSHIFT")
}


@dataclasses.dataclass
class Facts:
    """Of a piece of code, with the functions and comprehensions in it."""

    loaded_globals: set[str] = dataclasses.field(default_factory=set)
    loaded_attributes: set[str] = dataclasses.field(default_factory=set)
    stored_globals: set[str] = dataclasses.field(default_factory=set)
    stored_attributes: set[str] = dataclasses.field(default_factory=set)
    imports: set[str] = dataclasses.field(default_factory=set)
    keywords: set[str] = dataclasses.field(default_factory=set)
    operators: int = 0
    """A loop counts as one more."""
    most_arguments: int = 0
    """The positional ones of any call."""
    has_effects: bool = False
    """Whether it changes more than its local variables, or catches exceptions. Calls aside."""
    lookups: set[tuple[object, str]] = dataclasses.field(default_factory=set)
    """Each attribute with the name before it, such as ("np", "exp")."""
    strings: set[str] = dataclasses.field(default_factory=set)
    matches_classes: bool = False
    """Such a pattern reads attributes that the code need not name."""


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _with_inner(each)


def _instructions(code: types.CodeType) -> list[dis.Instruction]:
    return [
        each
        for each in dis.get_instructions(code)
        if each.opname not in ("PRECALL", "EXTENDED_ARG")
    ]


def _has_effect(step: dis.Instruction) -> bool:
    if step.opname == "BINARY_OP":
        return step.argrepr.endswith("=")
    return step.opname.startswith(_EFFECTS) and "FAST" not in step.opname


@functools.lru_cache(1024)
def facts_of(outer: types.CodeType) -> Facts:
    found = Facts()
    by_operation = {
        **dict.fromkeys(_LOADS_OF_ATTRIBUTES, found.loaded_attributes),
        **dict.fromkeys(("LOAD_GLOBAL", "LOAD_NAME"), found.loaded_globals),
        "STORE_GLOBAL": found.stored_globals,
        "STORE_ATTR": found.stored_attributes,
        "IMPORT_NAME": found.imports,
    }
    for code in _with_inner(outer):
        found.has_effects |= bool(getattr(code, "co_exceptiontable", None))
        found.strings.update(each for each in code.co_consts if type(each) is str)
        steps = _instructions(code)
        for before, step in zip([steps[0], *steps], steps, strict=False):
            found.has_effects |= _has_effect(step)
            found.operators += step.opname.startswith(_OPERATORS) and "SUBSCR" not in step.opname
            if step.opname in by_operation:
                by_operation[step.opname].add(step.argval)
            if step.opname in _LOADS_OF_ATTRIBUTES:
                found.lookups.add((before.argval, step.argval))
            found.matches_classes |= step.opname == "MATCH_CLASS"
            if step.opname in _CALLS:
                has_keywords = step.opname.endswith("KW") or before.opname == "KW_NAMES"
                keywords = code.co_consts[before.arg or 0] if has_keywords else ()
                found.keywords.update(keywords)
                found.most_arguments = max(found.most_arguments, (step.arg or 0) - len(keywords))
    found.has_effects |= "out" in found.keywords
    return found


@functools.lru_cache(1024)
def operator_offsets(code: types.CodeType) -> frozenset[int]:
    """Those of the operators that NumPy may compute in place of a temporary."""
    return frozenset(
        step.offset
        for step in _instructions(code)
        if step.opname in _BINARY_BEFORE_3_11
        or (step.opname == "BINARY_OP" and step.argrepr in _SYMBOLS)
    )


@functools.lru_cache(1024)
def uses_of_results(code: types.CodeType) -> dict[int, int]:
    """For each offset whose result goes into a variable, how often the code then reads that."""
    steps, found = list(dis.get_instructions(code)), {}
    reads: collections.Counter[str] = collections.Counter()
    for step, before in itertools.pairwise(reversed(steps)):
        if "FAST" not in step.opname and "DEREF" not in step.opname:
            continue
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if step.opname.startswith("LOAD"):
            reads.update(names)
        elif step.opname.startswith("STORE"):
            reads.update(names[1:] if "LOAD" in step.opname else ())
            # A call that runs may show the offset of the instruction before it, or of its caches.
            start = before.offset - (4 if before.opname == "CALL" else 0)
            found.update(dict.fromkeys(range(start, step.offset, 2), reads.pop(names[0], 0)))
    return found
