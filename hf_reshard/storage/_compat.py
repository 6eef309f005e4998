"""The private names of fsspec that we use."""

from typing import Any


def options_in_url(file_system_class: Any, url: str) -> dict[str, Any]:
    return file_system_class._get_kwargs_from_urls(url)


def path_in_url(file_system_class: Any, url: str) -> str:
    return file_system_class._strip_protocol(url)
