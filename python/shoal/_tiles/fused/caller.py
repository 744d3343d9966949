"""The line of the program that is taking a step. Warnings name it, and are filtered by it."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

_OWN_PACKAGES = (__package__, "shoal._tiles")


def calling_frame() -> types.FrameType:
    frame = sys._getframe(1)
    while frame.f_globals.get("__package__") in _OWN_PACKAGES and frame.f_back:
        frame = frame.f_back
    return frame


class Line(NamedTuple):
    code: types.CodeType
    number: int
    names: dict[str, Any]

    @classmethod
    def of(cls, frame: types.FrameType) -> Line:
        return cls(frame.f_code, frame.f_lineno or 0, frame.f_globals)

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Calls from a frame that looks like this line's."""
        code = _code_at(self.code.co_filename, self.code.co_name, self.number)
        return types.FunctionType(code, self.names)(function, arguments, keywords)


_CALL = compile("lambda f, a, k: f(*a, **k)", "", "eval").co_consts[0]


@functools.lru_cache(1024)
def _code_at(file: str, name: str, line: int) -> types.CodeType:
    return _CALL.replace(co_filename=file, co_name=name, co_firstlineno=line)  # type: ignore[no-any-return]
