"""Tells what a signal handler has raised from the errors of the code that it interrupted."""

from __future__ import annotations

import contextlib
import signal
import threading
import traceback
import types
from collections.abc import Iterator


def is_interruption(error: BaseException) -> bool:
    """If so, it belongs to the caller, and not to the item that was being pickled or unpickled."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if not isinstance(error, Exception):
        return True
    return any(_is_handler(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


@contextlib.contextmanager
def ignoring_errors() -> Iterator[None]:
    """Like `contextlib.suppress(Exception)`, but an interruption passes."""
    try:
        yield
    except Exception as error:
        if is_interruption(error):
            raise


def _is_handler(frame: types.FrameType) -> bool:
    """A handler is given the frame that it interrupts. One that has deleted that is still set."""
    code = frame.f_code
    count = code.co_argcount + code.co_kwonlyargcount
    given = [frame.f_locals.get(name) for name in code.co_varnames[: count + 1]]
    if given and type(given[-1]) is tuple:
        given += given[-1][-2:]
    if frame.f_back is not None and any(each is frame.f_back for each in given):
        return True
    if code.co_argcount < 2 or code.co_varnames[code.co_argcount - 1] in frame.f_locals:
        return False
    handlers = map(signal.getsignal, signal.valid_signals())
    return any(getattr(each, "__code__", None) is code for each in handlers)
