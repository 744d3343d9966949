"""Registers the backend "shoal" during `import torch`, through an entry point.

It is apart from the package because it must cost nothing and never fail: an error here would make
`import torch` fail for everyone who has shoal installed.
"""

import functools
import os
import sys
import weakref
from typing import Any

from _shoal_torch import frameworks

_VARIABLE = "SHOAL_REPLACE_GLOO"
_OLDEST_RELEASE = (2, 13)
_inherited: weakref.WeakSet[object] = weakref.WeakSet()


def default_group() -> object:
    """That of `torch.distributed`, or None."""
    group = getattr(sys.modules.get("torch.distributed"), "group", None)
    return None if group is None else group.WORLD


def is_inherited(group: object) -> bool:
    """Whether it was the default group of a process from which this one was forked."""
    return group in _inherited


def _note_fork() -> None:
    if (group := default_group()) is not None:
        _inherited.add(group)


# Here, because a DataLoader's worker may be the first to import the package.
os.register_at_fork(after_in_child=_note_fork)


def _check_release() -> None:
    release = sys.modules["torch"].__version__
    if tuple(map(int, release.split(".")[:2])) < _OLDEST_RELEASE:
        from shoal._errors import Error

        raise Error(
            f"shoal's backend needs PyTorch {'.'.join(map(str, _OLDEST_RELEASE))} or later, and "
            f'this is {release}. Upgrade PyTorch, or use "gloo" without {_VARIABLE}.'
        )


def _create(options: object, _backend_options: object) -> object:
    _check_release()
    from shoal._c10d.creation import create

    # The options lack some of what the program has asked for, such as its other backends.
    return create(options, sys._getframe(1).f_locals)


def _replace_gloo(c10d: Any, value: str) -> None:
    helper = c10d._new_process_group_helper

    @functools.wraps(helper)
    def replacement(*arguments: Any, **keywords: Any) -> Any:
        if value != "1":
            raise ValueError(f"{_VARIABLE} must be 0 or 1, not {value!r}.")
        _check_release()
        from shoal._c10d.creation import create_in_place_of_gloo

        return create_in_place_of_gloo(helper, *arguments, **keywords)

    c10d._new_process_group_helper = replacement


def register() -> None:
    try:
        import torch.distributed as dist

        if not dist.is_available():
            return
        dist.Backend.register_backend("shoal", _create, extended_api=True, devices=["cpu"])
        value, c10d = os.environ.get(_VARIABLE, ""), dist.distributed_c10d
        if value not in ("", "0") and not _is_replaced(c10d):
            _replace_gloo(c10d, value)
        frameworks.adapt()
    except Exception as error:
        print(f"shoal: this PyTorch does not take the backend: {error!r}", file=sys.stderr)


def _is_replaced(c10d: Any) -> bool:
    return bool(c10d._new_process_group_helper.__globals__ is globals())
