"""A program that ends in the middle of a pass ends quietly."""

import subprocess
import sys

import pytest

from tests.helpers import numbered, write

PROGRAM = """
import sys
import hf_reshard

sources = [hf_reshard.load_dataset("reshard", data_files=path, split="train", streaming=True) for path in sys.argv[1:]]
chains = [*sources, *(source.shuffle(seed=0, buffer_size=10) for source in sources), hf_reshard.blend(sources)]
passes = [iter(chain) for chain in chains]
print(len([next(rows) for rows in passes]))
hf_reshard.unfinished = passes  # outlives the modules that its generators belong to
"""


@pytest.mark.release
def test_unfinished_passes_print_nothing_at_exit(tmp_path):
    names = ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet"]
    paths = [str(write(tmp_path / name, numbered(20_000))) for name in names]
    done = subprocess.run([sys.executable, "-c", PROGRAM, *paths], capture_output=True, text=True, check=True)
    assert done.stdout == "9\n"
    assert "Exception ignored" not in done.stderr
