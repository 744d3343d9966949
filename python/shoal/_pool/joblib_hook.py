"""Makes "shoal" known to joblib, whether that is imported before or after. It has no plug-ins."""

from shoal._pool import joblib_import


def _make_backend(**settings: object) -> object:
    from shoal._pool.joblib_backend import ShoalBackend

    return ShoalBackend(**settings)


joblib_import.on_import(lambda module: module.register_parallel_backend("shoal", _make_backend))
