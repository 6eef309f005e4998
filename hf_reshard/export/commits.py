"""Making a commit exactly once. One whose answer was lost may have been applied all the same."""

import hashlib
import time
from dataclasses import replace
from typing import Any

from huggingface_hub import CommitInfo, CommitOperationAdd, HfApi
from huggingface_hub.errors import HfHubHTTPError

from hf_reshard.export.repository import Repository, passing, quota_wait
from hf_reshard.storage.retry import Backoff

# After a gateway's timeout the Hub may still be at work. A second try then would open a second pull request.
SETTLING_SECONDS = 5.0


def commit_once(repository: Repository, operations: list[Any], message: str, **options: Any) -> CommitInfo:
    """`options` are those of `HfApi.create_commit`."""
    backoff = Backoff(repository.id, patient=True)
    in_doubt = False
    is_pull_request = bool(options.get("create_pr"))
    arguments = {"commit_message": message, "revision": repository.revision, "repo_type": "dataset", **options}
    while True:
        try:
            return repository.api.create_commit(repository.id, operations, **arguments)
        except Exception as error:
            if (seconds := quota_wait(error, repository.id)) is not None:
                time.sleep(seconds + 1)
                continue
            if fault := passing(error, repository.id):
                is_refusal = isinstance(error, HfHubHTTPError) and error.response.status_code == 429
                in_doubt = in_doubt or not is_refusal
                backoff.wait(fault)
                time.sleep(SETTLING_SECONDS if is_pull_request and not is_refusal else 0)
            # Any error may come from the earlier try's late arrival: a parent that has moved, or a file that is gone.
            if in_doubt and (info := _find(repository, operations, message, is_pull_request)):
                return info
            if not fault:
                raise


def _find(repository: Repository, operations: list[Any], message: str, is_pull_request: bool) -> CommitInfo | None:
    """The head of the branch, or of the open pull request, that has these changes."""
    places: dict[str | None, str | None] = {repository.revision: None}
    if is_pull_request:
        wanted = {"discussion_type": "pull_request", "discussion_status": "open"}
        requests = repository.call(HfApi.get_repo_discussions, **wanted)
        places = {request.git_reference: request.url for request in requests if request.title == message}
    for revision, pull_request in places.items():
        head = replace(repository, revision=revision).head()
        if _holds(repository, head, operations):
            url = f"{repository.endpoint}/datasets/{repository.id}/commit/{head}"
            return CommitInfo(url, message, "", head, repository.endpoint, pull_request)
    return None


def _holds(repository: Repository, commit: str, operations: list[Any]) -> bool:
    paths = [operation.path_in_repo for operation in operations]
    files = repository.call(HfApi.get_paths_info, paths, revision=commit)
    found = {file.path: file for file in files}
    return all(
        operation.path_in_repo in found and _is_same(operation, found[operation.path_in_repo])
        if isinstance(operation, CommitOperationAdd)
        else operation.path_in_repo not in found
        for operation in operations
    )


def _is_same(addition: CommitOperationAdd, file: Any) -> bool:
    if file.lfs:
        return file.lfs.sha256 == addition.upload_info.sha256.hex()
    with addition.as_file() as stream:
        content = stream.read()
    return file.blob_id == hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()
