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


def is_hub_host(url: str) -> bool:
    """Whether huggingface_hub would send the login there, after a mirror's redirect."""
    from huggingface_hub import constants
    from huggingface_hub.utils import _http

    # Older releases compare no port or scheme, and would take any server on the endpoint's host for the Hub.
    is_exact = hasattr(_http, "_HUB_ORIGINS")
    return (is_exact or url.startswith("https://")) and _http._is_same_or_hub_host(constants.ENDPOINT, url)


def hub_client_factory() -> Callable[[], Any] | None:
    """What the user gave to `huggingface_hub.set_client_factory`, if anything."""
    from huggingface_hub.utils import _http

    return None if _http._GLOBAL_CLIENT_FACTORY is _http.default_client_factory else _http._GLOBAL_CLIENT_FACTORY
