"""The state of a whole job, as a loader saves it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import xxhash

from hf_reshard.errors import StateError

JOB_KEY, JOB_VERSION = "hf_reshard_loader", 1


class JobOptions(NamedTuple):
    """Those of the loader that decide its steps. `replay` needs them."""

    even: str | bool = "rebalance"
    lanes: int | None = None
    drop_last: bool = False
    length_column: str | None = None
    most_rows: int | None = None  # in a batch by length
    max_tokens: int | None = None


class JobState(NamedTuple):
    """It is saved as one text under one key. `torch.distributed.checkpoint` flattens dicts, and loads only the keys
    that a new loader has.
    """

    consumers: list[dict[str, Any]]  # each one's `State`, by rank and worker
    batch_size: int | None
    steps: int = 0  # that the epoch has had
    next_workers: list[int] | None = None  # for each rank, whose batch is due; None before an epoch has begun
    skipped: int = 0  # steps of the whole run that `skip` passed over
    options: JobOptions = JobOptions()

    def dump(self) -> dict[str, str]:
        fields = {"version": JOB_VERSION, **self._asdict(), "options": self.options._asdict()}
        return {JOB_KEY: json.dumps({**fields, "checksum": _checksum(fields)}, separators=(",", ":"))}

    @staticmethod
    def load(saved: Mapping[str, Any]) -> JobState:
        try:
            fields = json.loads(saved[JOB_KEY])
            checksum, version = fields.pop("checksum"), fields["version"]
            if version == JOB_VERSION:
                if checksum != _checksum(fields):
                    raise ValueError("its checksum doesn't match")
                del fields["version"]
                return JobState(**{**fields, "options": JobOptions(**fields.get("options", {}))})
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise StateError(f"this loader state is damaged ({type(error).__name__}: {error})") from None
        raise StateError(f"this loader state has format version {version!r}; upgrade hf_reshard to read it")


def _checksum(fields: dict[str, Any]) -> str:
    return xxhash.xxh64_hexdigest(json.dumps(fields, sort_keys=True).encode())
