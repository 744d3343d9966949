"""Makes workers on other nodes log what forked ones would, to the same places."""

from __future__ import annotations

import fcntl
import functools
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from shoal._pool.inherited.places import is_own


class _Logger(NamedTuple):
    level: int
    propagate: bool
    disabled: bool
    handlers: list[tuple[type, dict[str, Any]]] | None
    """None for a package's logger, to which its import gives them."""


def read() -> Callable[[], None]:
    """Returns a call that repeats today's settings."""
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    copies = {
        name: _Logger(each.level, each.propagate, each.disabled, _read_handlers(name, each))
        for name, each in loggers.items()
        if isinstance(each, logging.Logger)
    }
    return functools.partial(_restore, logging.root.manager.disable, copies)


def _read_handlers(name: str, logger: logging.Logger) -> list[tuple[type, dict[str, Any]]] | None:
    package = sys.modules.get(name.partition(".")[0])
    if package is not None and name != "__main__" and not is_own(package):
        return None
    return [(type(each), _read_handler(each)) for each in logger.handlers]


def _read_handler(handler: logging.Handler) -> dict[str, Any]:
    state = {name: value for name, value in vars(handler).items() if name != "lock"}
    if not isinstance(handler, logging.FileHandler):
        return state
    # Forked workers share one position in the file. Others could write over the program's lines.
    if stream := handler.stream:
        fcntl.fcntl(stream, fcntl.F_SETFL, fcntl.fcntl(stream, fcntl.F_GETFL) | os.O_APPEND)
    return state | {"stream": None, "mode": "a", "delay": True}


def _restore(disabled_level: int, copies: dict[str, _Logger]) -> None:
    logging.disable(disabled_level)
    for name, copy in copies.items():
        logger = logging.getLogger(name)
        logger.setLevel(copy.level)
        logger.propagate, logger.disabled = copy.propagate, copy.disabled
        if copy.handlers is not None:
            logger.handlers[:] = [_make_handler(*each) for each in copy.handlers]


def _make_handler(kind: Any, state: dict[str, Any]) -> logging.Handler:
    handler: logging.Handler = kind.__new__(kind)
    logging.Handler.__init__(handler)
    vars(handler).update(state)
    return handler
