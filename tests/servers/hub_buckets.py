"""The stand-in Hub's buckets: flat, without history, and listed by prefix."""

import json

from tests.servers.base import Response, json_response
from tests.servers.repos import Blob

_BUCKET = r"(?P<bucket>[^/]+/[^/]+)"
BUCKET_ROUTES = [
    ("GET", f"/api/buckets/{_BUCKET}", "bucket_info"),
    ("GET", f"/api/buckets/{_BUCKET}/tree(?:/(?P<prefix>.*))?", "bucket_tree"),
    ("POST", f"/api/buckets/{_BUCKET}/paths-info", "bucket_paths_info"),
    ("GET HEAD", f"/buckets/{_BUCKET}/resolve/(?P<path>.+)", "bucket_resolve"),
]
_WHEN = "2026-01-01T00:00:00.000Z"


def _entry(path, blob):
    return {"type": "file", "path": path, "size": len(blob.data), "xetHash": blob.sha256, "uploadedAt": _WHEN}


class Buckets:
    """A part of `Hub`. Without `tells_xet_hash` it answers as a mirror that leaves that header out."""

    tells_xet_hash = True

    def put(self, bucket, files):
        """Add or overwrite `files`, making the bucket if need be."""
        for path, data in files.items():
            self.buckets.setdefault(bucket, {})[path] = blob = Blob(data, True)
            self.objects[blob.sha256] = data

    def _bucket_info(self, request, bucket):
        return json_response({"id": bucket, "private": False, "createdAt": _WHEN, "size": 0, "totalFiles": 0})

    def _bucket_tree(self, request, bucket, prefix=""):
        deep, entries = request.query.get("recursive", "").lower() == "true", {}
        for path, blob in sorted(self.buckets[bucket].items()):
            if path.startswith(prefix):
                cut = -1 if deep else path.find("/", len(prefix) + 1)
                folder = {"type": "directory", "path": path[:cut], "uploadedAt": _WHEN}
                entries[path if cut < 0 else path[:cut]] = _entry(path, blob) if cut < 0 else folder
        return self._page(request, list(entries.values()))

    def _bucket_paths_info(self, request, bucket):
        files = self.buckets[bucket]
        return json_response([_entry(path, files[path]) for path in json.loads(request.body)["paths"] if path in files])

    def _bucket_resolve(self, request, bucket, path):
        if (blob := self.buckets[bucket].get(path)) is None:
            return Response(404, b"", {"X-Error-Code": "EntryNotFound"})
        return self._redirect(request, blob, {"X-Xet-Hash": blob.sha256} if self.tells_xet_hash else {})
