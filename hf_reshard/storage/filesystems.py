"""fsspec file systems, opened once in each process."""

import os
from typing import Any

import fsspec

from hf_reshard.storage._compat import options_in_url, path_in_url
from hf_reshard.storage.files import Access, is_remote, location_of
from hf_reshard.storage.threads import PerProcess

CHECK_VERSION = "check_version"
_ALIASES = {"s3a": "s3", "gcs": "gs", "https": "http"}
_OBJECT_STORES = ("s3", "gs", "hf", "abfs", "abfss", "az", "oss", "oci", "cos", "tos")
_EXTRAS = {"s3": "s3", "gs": "gcs"}
_instances = PerProcess()


def protocol_of(url: str) -> str:
    """The protocol of `url`, under one name where it has several; "file" for a path."""
    protocol = url.partition("://")[0].partition("::")[0].lower() if is_remote(url) else "file"
    return _ALIASES.get(protocol, protocol)


def local_path(url: str) -> str:
    return os.path.abspath(os.path.expanduser(url.removeprefix("file://")))


def options_for(url: str, access: Access) -> dict[str, Any]:
    """The storage options that apply to `url`, whether they were given flat or keyed by protocol."""
    flat, keyed = {}, {}
    for key, value in (access.storage_options or {}).items():
        if not isinstance(value, dict) or key not in (*fsspec.available_protocols(), *fsspec.registry):
            flat[key] = value
        elif _ALIASES.get(key, key) == protocol_of(url):
            keyed.update(value)
    return flat | keyed


def checks_version(url: str, access: Access) -> bool:
    return bool(options_for(url, access).get(CHECK_VERSION, True))


def for_clients(options: dict[str, Any]) -> dict[str, Any]:
    """Storage options, flat or keyed by protocol, without the one that only we know."""
    return {
        key: for_clients(value) if isinstance(value, dict) and CHECK_VERSION in value else value
        for key, value in options.items()
        if key != CHECK_VERSION
    }


def hub_endpoint(options: dict[str, Any]) -> str:
    from datasets import config

    return str(options.get("endpoint") or config.HF_ENDPOINT).rstrip("/")


def filesystem(url: str, access: Access, **overrides: Any) -> tuple[Any, str]:
    """This process's file system for `url`, and the path within it."""
    protocol = protocol_of(url)
    if protocol == "file":
        return fsspec.filesystem("file"), local_path(url)
    try:
        if "::" in url:
            return _instances.get((url, repr(access.storage_options)), lambda: _chained(url, access))
        cls = _class_for(url)
        options = options_in_url(cls, url) | for_clients(options_for(url, access))
        if protocol == "hf":
            options = {"token": access.token, **options, "endpoint": hub_endpoint(options)}
        # Cached listings would hide files that other ranks write, and versions that have changed.
        options = {"use_listings_cache": False, "skip_instance_cache": True} | options | overrides
        return _instances.get((cls, repr(options)), lambda: cls(**options)), path_in_url(cls, url)
    except ImportError as error:
        remedy = f'pip install "hf_reshard[{_EXTRAS[protocol]}]"' if protocol in _EXTRAS else str(error)
        raise ImportError(f"{location_of(url)} needs a package that isn't installed: {remedy}") from error


def make_folder(url: str, access: Access) -> None:
    """Make the folder where folders exist. A bucket is never made, since its name may be mistyped."""
    if protocol_of(url) not in _OBJECT_STORES:
        fs, path = filesystem(url, access)
        fs.makedirs(path, exist_ok=True)


def _class_for(url: str) -> Any:
    if protocol_of(url) == "gs":
        # The default class also talks gRPC, which doesn't survive a fork.
        from gcsfs.core import GCSFileSystem

        return GCSFileSystem
    return fsspec.get_filesystem_class(protocol_of(url))


def _chained(url: str, access: Access) -> tuple[Any, str]:
    return fsspec.core.url_to_fs(url, **for_clients(access.storage_options or {}))
