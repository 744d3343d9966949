"""Registers the backend "shoal" during `import torch`, through an entry point.

It is apart from the package because it must cost nothing and never fail: an error here would make
`import torch` fail for everyone who has shoal installed.
"""

import sys


def _create(options: object, _backend_options: object) -> object:
    from shoal.torch._backend import create

    # PyTorch does not pass on which other backends the group was to have.
    return create(options, sys._getframe(1).f_locals.get("backend_config"))


def register() -> None:
    try:
        import torch.distributed as dist

        if dist.is_available():
            dist.Backend.register_backend("shoal", _create, extended_api=True, devices=["cpu"])
    except Exception as error:
        print(f"shoal: this PyTorch does not take the backend: {error!r}", file=sys.stderr)
