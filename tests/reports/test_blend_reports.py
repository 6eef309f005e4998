import pytest

from hf_reshard import blend
from tests.helpers import load, numbered, stopped, write


@pytest.fixture
def sources(tmp_path):
    return {
        "<web>": load(write(tmp_path / "a.jsonl", numbered(1000))),
        "code": load(write(tmp_path / "b.jsonl", numbered(100))),
    }


def test_progress_gives_rows_passes_and_shares(sources):
    mix = blend(sources, [1, 1], schedule={200: [1, 3]}).repeat(None)
    report = mix.progress(stopped(mix, 1, 1, 400)[1])
    assert report.to_dict()["rows"] == 400
    assert [line.split() for line in str(report).splitlines() if "%" in line] == [
        ["<web>", "150", "0.15", "37.5%", "25.0%"],
        ["code", "250", "2.50", "62.5%", "75.0%"],
    ]
    assert "&lt;web&gt;" in report._repr_html_() and "<web>" not in report._repr_html_()


def test_progress_counts_tokens_and_keeps_a_source_that_was_dropped(tmp_path):
    sources = {name: load(write(tmp_path / f"{name}.jsonl", [{"input_ids": [1] * 40}] * 100)) for name in "ab"}
    _, states = stopped(blend(sources, [1, 1], pack={"seq_len": 10}), 2, 1, 50)
    changed = blend({"a": sources["a"]}, [1], pack={"seq_len": 10})
    _, states = stopped(changed.resume_from(states, allow_changes=True), 3, 1, 10)
    found = changed.progress(states).to_dict()["sources"]
    assert (found["a"]["rows"], found["a"]["tokens"], found["a"]["passes"]) == (80, 800, 0.2)
    assert (found["b"]["rows"], found["b"]["weight"]) == (50, 0)


def test_progress_needs_a_blend(sources):
    with pytest.raises(ValueError, match="isn't one"):
        sources["code"].progress([sources["code"].state_dict()])


def test_explain_shows_the_stages_and_how_often_each_source_repeats(sources):
    report = blend(sources, [1, 0], schedule={500: [1, 3]}, sizes=900).explain()
    assert [(stage.row, stage.repeats) for stage in report.stages] == [
        (0, {"<web>": 0.5, "code": 0}),
        (500, {"<web>": 0.1, "code": 3}),
    ]
    assert "paused" in str(report) and "3.00x" in str(report)
    assert "once in 400 rows" in str(blend(sources, [3, 1]).repeat(None).explain())
