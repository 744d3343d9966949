"""shoal for PyTorch. Importing this registers the backend, as `import torch` usually has."""

from _shoal_torch import register as _register
from shoal.torch._data_parallel import DataParallel

_register()

__all__ = ["DataParallel"]
