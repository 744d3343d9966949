"""shoal for PyTorch. Importing this registers the backend, as `import torch` usually has."""

from _shoal_torch import register as _register

_register()

__all__: list[str] = []
