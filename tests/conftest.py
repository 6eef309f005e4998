import gc
import os
import tempfile

# Set before `datasets` is imported, and inherited by every process that a test starts.
_HOME = tempfile.TemporaryDirectory(prefix="hf-reshard-tests-")
os.environ.update(
    HF_DATASETS_CACHE=os.path.join(_HOME.name, "datasets"),
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_XET="1",
    HF_RESHARD_RETRY_SECONDS="60",  # so that a test whose server has gone ends
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    AWS_EC2_METADATA_DISABLED="true",
    OMP_NUM_THREADS="1",
    TOKENIZERS_PARALLELISM="false",
)

import datasets  # noqa: E402

datasets.config.USE_PARQUET_EXPORT = False
datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0.1  # stock code waits five seconds when a reading is dropped
datasets.disable_progress_bars()


def pytest_collection_finish():
    """With torch and transformers imported, each full pass of the garbage collector takes a fifth of a second."""
    gc.freeze()
