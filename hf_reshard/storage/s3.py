"""Objects in S3, through the client that s3fs sets up.

Its `cat_file` isn't used: that retries at three levels, starts a range over, and doesn't say which version it read.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from fsspec.asyn import sync

from hf_reshard.storage.files import Access, File, changed, location_of
from hf_reshard.storage.filesystems import filesystem, options_for
from hf_reshard.storage.listing_memory import Entry, Scope
from hf_reshard.storage.remote import Store
from hf_reshard.storage.retry import Pace, Transient, failure, retrying
from hf_reshard.storage.validators import same_tag

_LOGIN = (
    'set AWS credentials, or pass storage_options={"key": ..., "secret": ...} ({"anon": True} for a public bucket, '
    '{"requester_pays": True} where the reader pays)'
)
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # how their names end, and those of their access points
_PAGE = 1000


def open_store(url: str, access: Access) -> Store:
    return S3Store(url, access)


@contextmanager
def _translated(url: str) -> Iterator[None]:
    from aiohttp import ClientError as TransportError
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        metadata, said = error.response["ResponseMetadata"], error.response.get("Error", {})
        code = said.get("Code") or ""  # only the status again, where the answer had no body
        reason = "" if code.isdecimal() else ": ".join(filter(None, (code, said.get("Message"))))
        if code == "RequestTimeout":
            raise Transient(code) from None
        status = {"ExpiredToken": 403, "InvalidToken": 403, "InvalidRange": 404}.get(code, metadata["HTTPStatusCode"])
        raise failure(location_of(url), status, metadata.get("HTTPHeaders", {}), _LOGIN, reason) from None
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise PermissionError(f"{location_of(url)}: no credentials were found; {_LOGIN}") from None
    except (exceptions.CredentialRetrievalError, exceptions.MetadataRetrievalError):
        raise Transient("the credentials could not be refreshed", unreachable=True) from None
    except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError):
        raise Transient("can't connect", unreachable=True) from None
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
        TransportError,
        ConnectionError,
        TimeoutError,
    ) as error:
        raise Transient(type(error).__name__) from None


class S3Store:
    def __init__(self, url: str, access: Access) -> None:
        config = {"max_pool_connections": 32} | (options_for(url, access).get("config_kwargs") or {})
        self._fs = filesystem(url, access, config_kwargs=config | {"retries": {"total_max_attempts": 1}})[0]
        self._access = access

    async def _call(self, method: str, **parameters: Any) -> dict[str, Any]:
        await self._fs.set_session()
        client = await self._fs.get_s3(parameters["Bucket"])
        payer = {name: value for name, value in self._fs.req_kw.items() if value}
        return await getattr(client, method)(**payer, **parameters)

    def _object(self, url: str) -> dict[str, Any]:
        bucket, key, version = self._fs.split_path(url)
        encryption = {name: value for name, value in self._fs.s3_additional_kwargs.items() if "SSECustomer" in name}
        return {"Bucket": bucket, "Key": key, **encryption, **({"VersionId": version} if version else {})}

    def stat(self, url: str) -> Entry | None:
        parameters = self._object(url)
        if not parameters["Key"] or url.endswith("/"):
            return None
        try:
            with _translated(url):
                head = sync(self._fs.loop, partial(self._call, "head_object", **parameters))
        except FileNotFoundError:
            return None
        return Entry("", head["ContentLength"], head.get("ETag", "").strip('"'))

    def widened(self, url: str, scope: Scope) -> Scope:
        """A directory bucket takes only prefixes that end in a slash."""
        by_folder = self._fs.split_path(url)[0].endswith(_DIRECTORY_BUCKETS)
        return Scope(
            1 if scope.depth == 1 else None, scope.prefix[: scope.prefix.rfind("/") + 1] if by_folder else scope.prefix
        )

    def walk(self, url: str, scope: Scope) -> Iterator[Entry]:
        bucket, key, _ = self._fs.split_path(url)  # the bucket may be an access point, whose name holds a slash
        folder = f"{key.rstrip('/')}/" if key.strip("/") else ""
        query = {
            "Bucket": bucket,
            "Prefix": folder + scope.prefix,
            "MaxKeys": _PAGE,
            **({"Delimiter": "/"} if scope.depth == 1 else {}),
        }

        def next_page() -> dict[str, Any]:
            with _translated(url):
                return sync(self._fs.loop, partial(self._call, "list_objects_v2", **query))

        while True:
            page = retrying(location_of(url), next_page, self._access.patient)
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield Entry(item["Key"][len(folder) :], item["Size"], item.get("ETag", "").strip('"'))
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def fetch(self, file: File, start: int, stop: int) -> Iterator[bytes]:
        parts: list[bytes] = []
        try:
            with _translated(file.url):
                sync(self._fs.loop, self._receive, file, start, stop, parts)
        except Transient:
            yield from parts
            raise
        yield from parts

    async def _receive(self, file: File, start: int, stop: int, parts: list[bytes]) -> None:
        response = await self._call("get_object", Range=f"bytes={start}-{stop - 1}", **self._object(file.url))
        try:
            whole = f"bytes 0-{response.get('ContentLength', 0) - 1}/{response.get('ContentLength')}"
            if response.get("ContentRange", whole) != f"bytes {start}-{stop - 1}/{file.size}":
                raise changed(file)
            if file.version and not same_tag(response.get("ETag", file.version), file.version):
                raise changed(file)
            pace = Pace(self._fs.config_kwargs.get("read_timeout") or self._fs.read_timeout)
            while part := await response["Body"].read(1 << 20):
                parts.append(part)
                pace.received(len(part))
        finally:
            response["Body"].close()
