"""The recipes in docs/contributing.md are true: its format and its operation work with nothing but their one line."""

import pytest

from hf_reshard.formats import table
from tests.helpers import consume, everything, ids, load, numbered, write
from tests.test_docs import ROOT, examples


@pytest.fixture(scope="module")
def recipes():
    names = {"__name__": __name__}
    for example in examples(ROOT / "docs" / "contributing.md"):
        exec(example["code"], names)
    return names


def behaves_as(dataset, rows):
    assert list(dataset) == everything(dataset, 3, 2) == rows and dataset.count() == len(rows)
    shuffled = dataset.shuffle(buffer_size=50)
    head, state = consume(shuffled, limit=123)
    assert sorted(ids(head + everything(shuffled.resume_from([state]), 2))) == sorted(ids(rows))
    assert len(everything(shuffled, 7, even="drop")) == len(rows) // 7 * 7
    assert len(list(dataset.sample(20))) == 20
    return state


def test_the_format(recipes, tmp_path, monkeypatch):
    monkeypatch.setitem(table.FORMATS, "pairs", table.Format(recipes["PairsReader"], (".pairs",)))
    monkeypatch.setitem(table.SUFFIXES, ".pairs", "pairs")
    (tmp_path / "a.pairs").write_text("".join(f"id={n}" + " level=warn" * (n % 2) + "\n\n" for n in range(900)))
    behaves_as(load(tmp_path / "a.pairs"), [{"id": n, "level": "warn" if n % 2 else None} for n in range(900)])


def test_the_operation(recipes, tmp_path):
    source, rows = load(write(tmp_path / "a.jsonl", numbered(900))), numbered(900)

    def at_least(length):
        return source._then(recipes["AtLeast"](source._op, "text", length))

    state = behaves_as(at_least(15), [row for row in rows if len(row["text"]) >= 15])
    with pytest.raises(ValueError, match="length is 15 in the state, against 16"):
        at_least(16).shuffle(buffer_size=50).load_state_dict(state)
