import pytest

from hf_reshard import blend
from tests.helpers import load, numbered, write


@pytest.fixture
def sources(tmp_path):
    return {
        "<web>": load(write(tmp_path / "a.jsonl", numbered(1000))),
        "code": load(write(tmp_path / "b.jsonl", numbered(100))),
    }


def test_explain_shows_the_stages_and_how_often_each_source_repeats(sources):
    report = blend(sources, [1, 0], schedule={500: [1, 3]}, sizes=900).explain()
    assert [(stage.row, stage.repeats) for stage in report.stages] == [
        (0, {"<web>": 0.5, "code": 0}),
        (500, {"<web>": 0.1, "code": 3}),
    ]
    assert "paused" in str(report) and "3.00x" in str(report)
    assert "once in 400 rows" in str(blend(sources, [3, 1]).repeat(None).explain())
