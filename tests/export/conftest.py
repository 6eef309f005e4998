import pytest

from tests.helpers import load, numbered, write


@pytest.fixture
def corpus(tmp_path):
    """3,000 numbered rows in three files."""
    return load([write(tmp_path / "in" / f"{i}.jsonl", numbered(1000, 1000 * i)) for i in range(3)])
