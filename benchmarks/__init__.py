"""Benchmarks of hf_reshard against its targets. Run `python -m benchmarks --help` from the repository's root."""

import os
from pathlib import Path

DATA = Path(__file__).parent / ".data"
QUICK = bool(os.environ.get("BENCHMARKS_QUICK"))

# Libraries read these when imported, and every child process inherits them.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    SCARF_NO_ANALYTICS="true",
    DAFT_ANALYTICS_ENABLED="0",
    DAFT_PROGRESS_BAR="0",
    TOKENIZERS_PARALLELISM="false",
)
