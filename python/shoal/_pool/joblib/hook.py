"""Makes "shoal" known to joblib, whether that is imported before or after. It has no plug-ins."""

from shoal._pool.joblib.imports import on_import


def _make_backend(**settings: object) -> object:
    from shoal._pool.joblib.backend import ShoalBackend

    return ShoalBackend(**settings)


on_import(lambda module: module.register_parallel_backend("shoal", _make_backend))
