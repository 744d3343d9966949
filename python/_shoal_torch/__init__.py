"""Registers the backend "shoal" during `import torch`, through an entry point.

It is apart from the package because it must cost nothing and never fail: an error here would make
`import torch` fail for everyone who has shoal installed.
"""

import os
import sys
import weakref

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


def _create(options: object, _backend_options: object) -> object:
    from shoal._c10d.backend import create

    return create(options)


def register() -> None:
    try:
        import torch.distributed as dist

        if dist.is_available():
            dist.Backend.register_backend("shoal", _create, extended_api=True, devices=["cpu"])
    except Exception as error:
        print(f"shoal: this PyTorch does not take the backend: {error!r}", file=sys.stderr)
