"""The package and its core import most modules by name, which PyInstaller cannot follow."""

import importlib
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

hiddenimports = [
    ".".join(("shoal", *path.relative_to(_PACKAGE).with_suffix("").parts)).removesuffix(".__init__")
    for path in sorted(_PACKAGE.rglob("*.py"))
    if path.parent.name != "_pyinstaller"
]
# In an editable install, the core is not beside the other modules.
binaries = [(importlib.import_module("shoal._core").__file__, "shoal")]
# An app gets these only if it imports them itself.
excludedimports = ["IPython", "joblib", "ml_dtypes", "mpi4py", "torch"]
