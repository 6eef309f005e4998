"""The private names of fsspec and huggingface_hub that we use."""

from collections.abc import Callable
from typing import Any


def options_in_url(file_system_class: Any, url: str) -> dict[str, Any]:
    return file_system_class._get_kwargs_from_urls(url)


def path_in_url(file_system_class: Any, url: str) -> str:
    return file_system_class._strip_protocol(url)


def hub_client_factory() -> Callable[[], Any] | None:
    """What the user gave to `huggingface_hub.set_client_factory`, if anything."""
    from huggingface_hub.utils import _http

    return None if _http._GLOBAL_CLIENT_FACTORY is _http.default_client_factory else _http._GLOBAL_CLIENT_FACTORY
