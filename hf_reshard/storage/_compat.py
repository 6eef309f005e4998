"""The private names of fsspec and huggingface_hub that we use, and what differs between their versions."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

# huggingface_hub 2 brings httpx2, and 1 brings httpx. They have the same interface.
httpx: Any = import_module("httpx2" if find_spec("httpx2") else "httpx")


def options_in_url(file_system_class: Any, url: str) -> dict[str, Any]:
    return file_system_class._get_kwargs_from_urls(url)


def path_in_url(file_system_class: Any, url: str) -> str:
    return file_system_class._strip_protocol(url)


def hub_client_factory() -> Callable[[], Any] | None:
    """What the user gave to `huggingface_hub.set_client_factory`, if anything."""
    from huggingface_hub.utils import _http

    return None if _http._GLOBAL_CLIENT_FACTORY is _http.default_client_factory else _http._GLOBAL_CLIENT_FACTORY
