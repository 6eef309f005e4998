"""A small stand-in for the Hugging Face Hub: enough for the real clients to list, read and push datasets."""

import base64
import hashlib
import json
import re
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from urllib.parse import parse_qs, quote, unquote, urlencode

import yaml

from tests.servers.base import Response, Server, environment, json_response, ranged
from tests.servers.hub_buckets import BUCKET_ROUTES, Buckets
from tests.servers.repos import Blob, Repo, goes_to_lfs

TOKEN = "hf_loopback"
_REPO = r"(?P<repo>[^/]+/[^/]+)"
_REVISION = r"(?P<revision>refs/pr/\d+|[^/]+)"
_ROUTES = [
    ("POST", "/api/repos/create", "create"),
    ("POST", "/api/validate-yaml", "validate"),
    ("GET", "/api/whoami-v2", "whoami"),
    ("GET", f"/api/datasets/{_REPO}(?:/revision/{_REVISION})?", "info"),
    ("GET", "/api/datasets/(?P<repo>[^/]+)", "info"),
    ("GET", f"/api/datasets/{_REPO}/refs", "refs"),
    ("GET", f"/api/datasets/{_REPO}/commits/{_REVISION}", "history"),
    ("GET", f"/api/datasets/{_REPO}/tree/{_REVISION}(?:/(?P<path>.*))?", "tree"),
    ("POST", f"/api/datasets/{_REPO}/paths-info/{_REVISION}", "paths_info"),
    ("POST", f"/api/datasets/{_REPO}/branch/(?P<branch>.+)", "branch"),
    ("POST", f"/api/datasets/{_REPO}/preupload/{_REVISION}", "preupload"),
    ("POST", f"/api/datasets/{_REPO}/commit/{_REVISION}", "commit"),
    ("POST", rf"/datasets/{_REPO}\.git/info/lfs/objects/batch", "lfs_batch"),
    ("GET HEAD", f"/datasets/{_REPO}/resolve/{_REVISION}/(?P<path>.+)", "resolve"),
    ("GET HEAD", f"/{_REPO}/resolve/{_REVISION}/(?P<path>.+)", "resolve"),  # a model's
    ("GET", f"/api/datasets/{_REPO}/discussions", "discussions"),
]
_WRITES = ("create", "branch", "preupload", "commit", "lfs_batch")


@contextmanager
def serve_hub(latency=0.0, faults=None, page_size=1000, point_clients=True):
    """Gives a Hub. Unless `point_clients` is false, this process and its children talk to it until it closes."""
    with ExitStack() as stack:
        hub = stack.enter_context(Hub(latency, faults, page_size))
        stack.enter_context(hub.cdn)
        if point_clients:
            stack.enter_context(pointed_at(hub))
        yield hub


@contextmanager
def pointed_at(hub):
    """Point huggingface_hub and datasets at `hub`, logged in with its token and with an empty download cache."""
    import datasets
    from huggingface_hub import HfFileSystem, constants, hf_api

    with ExitStack() as stack:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        variables = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        stack.enter_context(environment(HF_ENDPOINT=hub.url, HF_TOKEN=hub.token, HF_HUB_CACHE=cache, **variables))
        for owner, name, value in [
            (constants, "ENDPOINT", hub.url),
            (constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.url + "/{repo_id}/resolve/{revision}/{filename}"),
            (constants, "HF_HUB_CACHE", cache),
            (constants, "HF_HUB_DISABLE_TELEMETRY", True),
            (constants, "HF_HUB_DISABLE_XET", True),
            (hf_api.api, "endpoint", hub.url),
            (datasets.config, "HF_ENDPOINT", hub.url),
            (datasets.config, "HUB_DATASETS_URL", hub.url + "/datasets/{repo_id}/resolve/{revision}/{path}"),
            (datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False),
            (datasets.config, "USE_PARQUET_EXPORT", False),
        ]:
            stack.enter_context(patch.object(owner, name, value))
        HfFileSystem.clear_instance_cache()
        stack.callback(HfFileSystem.clear_instance_cache)
        yield


def _error(status, code, message=""):
    return json_response({"error": message or code}, status, {"X-Error-Code": code, "X-Error-Message": message or code})


class Hub(Buckets, Server):
    """Large files are read from, and uploaded to, a second server, `cdn`, which has its own log and faults.

    A link that was asked for with a `Range` is signed for that range alone.
    """

    def __init__(self, latency, faults, page_size):
        super().__init__(self._route, latency, faults)
        self.cdn = Server(self._cdn, latency)
        self.token, self.page_size = TOKEN, page_size
        self.repos, self.buckets, self.objects = {}, {}, {}
        self._signature = 0
        self._lock = threading.Lock()

    def add(self, repo_id, files, *, branch="main", private=False, gated=False, tokens=(TOKEN,)):
        """Commit `files` (None deletes one), making the repository if need be. Returns the commit."""
        repo = self.repos.setdefault(repo_id, Repo(repo_id, private, gated, tuple(tokens)))
        tree = dict(repo.tree(branch if branch in repo.refs else "main"))
        for path, data in files.items():
            if data is None:
                del tree[path]
            else:
                tree[path] = blob = Blob(data, goes_to_lfs(path, len(data)))
                if blob.lfs:
                    self.objects[blob.sha256] = data
        return repo.commit(branch, tree)

    def files(self, repo_id, revision="main"):
        return {path: blob.data for path, blob in self.repos[repo_id].tree(revision).items()}

    @property
    def api_calls(self):
        return [request.target for request in self.log if request.path.startswith("/api/")]

    @property
    def resolver_requests(self):
        return [request for request in self.log if "/resolve/" in request.path]

    def expire_links(self):
        self._signature += 1

    def _route(self, request):
        for methods, pattern, name in [*BUCKET_ROUTES, *_ROUTES]:
            if request.method in methods and (match := re.fullmatch(pattern, request.path)):
                arguments = {key: unquote(value) for key, value in match.groupdict().items() if value}
                with self._lock:
                    return self._refusal(request, name, arguments) or getattr(self, f"_{name}")(request, **arguments)
        return _error(404, "NotImplemented", f"The stand-in Hub has no {request.method} {request.path}")

    def _refusal(self, request, name, arguments):
        """An error if the request may not go on. Otherwise, replaces the name in `arguments` by the repository."""
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if name in _WRITES and not token:
            return _error(401, "Unauthorized", "Invalid username or password.")
        if "bucket" in arguments and arguments["bucket"] not in self.buckets:
            return _error(404, "RepoNotFound")
        if "repo" not in arguments:
            return None
        repo = arguments["repo"] = self.repos.get(arguments["repo"])
        if repo is None or (repo.private and token not in repo.tokens):
            return _error(404 if token else 401, "RepoNotFound")
        if repo.gated and name == "resolve" and token not in repo.tokens:
            return _error(403 if token else 401, "GatedRepo")
        if name in _WRITES and token not in repo.tokens:
            return _error(403, "Forbidden")
        return None if repo.sha(arguments.get("revision", "main")) else _error(404, "RevisionNotFound")

    def _whoami(self, request):
        return json_response({"type": "user", "name": "me", "orgs": [], "auth": {"accessToken": {"role": "write"}}})

    def _info(self, request, repo, revision="main"):
        siblings = [{"rfilename": path} for path in repo.tree(revision)]
        info = {"id": repo.id, "sha": repo.sha(revision), "private": repo.private, "gated": repo.gated and "manual"}
        return json_response({**info, "siblings": siblings, "tags": []})

    def _refs(self, request, repo):
        refs = [{"name": name, "ref": f"refs/heads/{name}", "targetCommit": sha} for name, sha in repo.refs.items()]
        branches = [ref for ref in refs if not ref["name"].startswith("refs/")]
        return json_response({"branches": branches, "tags": [], "converts": []})

    def _discussions(self, request, repo):
        common = {"status": "open", "isPullRequest": True, "createdAt": "2026-01-01T00:00:00.000Z"}
        found = [
            {"num": number, "title": title, "repo": {"name": repo.id, "type": "dataset"}, **common}
            for number, title in repo.pull_requests.items()
        ]
        return json_response({"discussions": found, "count": len(found), "start": 0})

    def _history(self, request, repo, revision):
        commit = {"id": repo.sha(revision), "authors": [], "date": "2026-01-01T00:00:00.000Z"}
        return json_response([{**commit, "title": "", "message": ""}])

    def _tree(self, request, repo, revision, path=""):
        entries, prefix = repo.entries(revision), f"{path}/" if path else ""
        if path and entries.get(path, {}).get("type") != "directory":
            return _error(404, "EntryNotFound")
        deep = request.query.get("recursive", "").lower() in ("true", "1")
        found = [
            e for name, e in entries.items() if name.startswith(prefix) and (deep or "/" not in name[len(prefix) :])
        ]
        return self._page(request, found)

    def _page(self, request, found):
        start = int(request.query.get("cursor", 0))
        stop = start + self.page_size
        link = f'<{self.url}{request.path}?{urlencode({**request.query, "cursor": stop})}>; rel="next"'
        return json_response(found[start:stop], headers={"Link": link} if stop < len(found) else {})

    def _paths_info(self, request, repo, revision):
        is_json = "json" in request.headers.get("Content-Type", "")
        form = json.loads(request.body) if is_json else parse_qs(request.body.decode())
        entries = repo.entries(revision)
        return json_response([entries[path] for path in form.get("paths", ()) if path in entries])

    def _resolve(self, request, repo, revision, path):
        blob, commit = repo.tree(revision).get(path), {"X-Repo-Commit": repo.sha(revision)}
        if blob is None:
            missing = _error(404, "EntryNotFound")
            return Response(404, missing.body, missing.headers | commit)
        if not blob.lfs:
            return ranged(request, len(blob.data), lambda a, b: blob.data[a:b], {"ETag": f'"{blob.oid}"', **commit})
        return self._redirect(request, blob, {"X-Linked-Etag": f'"{blob.sha256}"', **commit})

    def _redirect(self, request, blob, headers):
        link = self._link(blob.sha256, request.headers.get("Range"))
        return Response(302, b"", {"Location": link, "X-Linked-Size": len(blob.data), **headers})

    def _link(self, oid, only_range=None):
        signed = {"Signature": f"signed-{self._signature}"} | ({"Range": only_range} if only_range else {})
        return f"{self.cdn.url}/{oid}?{urlencode(signed)}"

    def _cdn(self, request):
        oid, asked = request.path.lstrip("/"), request.headers.get("Range")
        if request.query.get("Signature") != f"signed-{self._signature}" or request.query.get("Range", asked) != asked:
            return Response(403)
        if request.method != "PUT":
            return ranged(request, len(self.objects[oid]), lambda a, b: self.objects[oid][a:b], {"ETag": f'"{oid}"'})
        if hashlib.sha256(request.body).hexdigest() != oid:
            return Response(400)
        self.objects[oid] = request.body
        return Response(200)

    def _create(self, request):
        form = json.loads(request.body)
        repo_id = f"{form.get('organization') or 'me'}/{form['name']}"
        answer = {"url": f"{self.url}/datasets/{repo_id}"}
        if repo_id in self.repos:
            return json_response({"error": "You already created this dataset repo", **answer}, 409)
        private = bool(form.get("private")) or form.get("visibility") == "private"
        self.add(repo_id, {}, private=private, tokens=[request.headers["Authorization"].removeprefix("Bearer ")])
        return json_response(answer)

    def _validate(self, request):
        header = re.match(r"---\n(.*?)\n---", json.loads(request.body)["content"], re.DOTALL)
        try:
            yaml.safe_load(header[1] if header else "")
        except yaml.YAMLError as error:
            return json_response({"errors": [{"message": str(error)}], "warnings": []}, 400)
        return json_response({"errors": [], "warnings": []})

    def _branch(self, request, repo, branch):
        if branch in repo.refs:
            return _error(409, "Conflict", "Reference already exists")
        repo.refs[branch] = repo.sha(json.loads(request.body or "{}").get("startingPoint", "main"))
        return json_response({})

    def _preupload(self, request, repo, revision):
        def describe(path, size, **_):
            old = repo.tree(revision).get(path)
            mode = "lfs" if goes_to_lfs(path, size) else "regular"
            oid = old and (old.sha256 if old.lfs else old.oid)
            return {"path": path, "uploadMode": mode, "shouldIgnore": False, "oid": oid}

        return json_response({"files": [describe(**file) for file in json.loads(request.body)["files"]]})

    def _lfs_batch(self, request, repo):
        objects = [
            item if item["oid"] in self.objects else {**item, "actions": {"upload": {"href": self._link(item["oid"])}}}
            for item in json.loads(request.body)["objects"]
        ]
        return json_response({"transfer": "basic", "objects": objects})

    def _commit(self, request, repo, revision):
        tree = dict(repo.tree(revision))
        for line in map(json.loads, request.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header":
                title = value["summary"]
                if not repo.sha(revision).startswith(value.get("parentCommit", "")):
                    return _error(412, "PreconditionFailed", "A commit has happened since. Please refresh and retry.")
            elif key == "file":
                tree[value["path"]] = Blob(base64.b64decode(value["content"]), False)
            elif key == "lfsFile" and value["oid"] in self.objects:
                tree[value["path"]] = Blob(self.objects[value["oid"]], True)
            elif key == "deletedFile" and value["path"] in tree:
                del tree[value["path"]]
            elif key == "deletedFolder":
                tree = {
                    path: blob for path, blob in tree.items() if not path.startswith(value["path"].rstrip("/") + "/")
                }
            else:
                return _error(404, "EntryNotFound", f"{key}: {quote(value['path'])} doesn't exist")
        page, pull_request = f"{self.url}/datasets/{repo.id}", None
        if request.query.get("create_pr"):
            number = 1 + sum(ref.startswith("refs/pr/") for ref in repo.refs)
            revision, pull_request = f"refs/pr/{number}", f"{page}/discussions/{number}"
            repo.pull_requests[number] = title
        elif revision not in repo.refs:
            return _error(400, "BadRequest", "Commits go to a branch")
        sha = repo.commit(revision, tree)
        return json_response({"commitOid": sha, "commitUrl": f"{page}/commit/{sha}", "pullRequestUrl": pull_request})
