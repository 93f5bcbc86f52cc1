"""Every private use of joblib. pyproject.toml caps it at the versions tested."""

from typing import Any, NamedTuple

from joblib.parallel import get_active_backend


class DaskBackend(NamedTuple):
    client: Any
    submit_options: dict[str, Any]


def is_in_worker() -> bool:
    return bool(get_active_backend()[0].nesting_level)


def active_dask_backend() -> DaskBackend | None:
    backend = get_active_backend()[0]
    is_dask = type(backend).__name__ == "DaskDistributedBackend"  # importing the class would import Dask
    return DaskBackend(backend.client, backend.submit_kwargs) if is_dask else None
