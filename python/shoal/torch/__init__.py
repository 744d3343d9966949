"""shoal for PyTorch. Importing this registers the backend, as `import torch` usually has."""

from _shoal_torch import register as _register
from shoal.torch._batch_norm import SyncBatchNorm
from shoal.torch._data_parallel import DataParallel
from shoal.torch._share import share

_register()

__all__ = ["DataParallel", "SyncBatchNorm", "share"]
