import shutil

import pytest

from tests.examples.running import EXAMPLES
from tests.helpers import numbered, write


@pytest.fixture
def folder(tmp_path):
    """With the example's mix, and the files that it names."""
    for n in range(2):
        write(
            tmp_path / f"data/web/{n}.jsonl.zst", [{"content": f"web {row['text']}"} for row in numbered(900, 900 * n)]
        )
    licenses = ["mit", "unknown"]
    code = [{"text": f"def f{n}(): return {n}", "license": licenses[n % 2]} for n in range(2000)]
    write(tmp_path / "data/code/0.parquet", code, group=100)
    write(tmp_path / "data/math/0.jsonl", [{"text": f"{n} + {n} = {2 * n}"} for n in range(2000)])
    shutil.copy(EXAMPLES / "mix.yaml", tmp_path)
    return tmp_path
