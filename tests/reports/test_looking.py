"""Rows and their statistics, as people see them."""

import datetime
import io
import json
from html.parser import HTMLParser

import PIL.Image
import pytest
from datasets import ClassLabel, Dataset, Features, Image, Json, List, Value

from hf_reshard.reports.preview import Preview, stored_rows
from tests.helpers import load, metered, numbered, write

HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(1)">\x1b[31m'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture
def mixed(tmp_path):
    PIL.Image.new("RGB", (400, 200), "red").save(picture := io.BytesIO(), "JPEG")
    chat = [{"role": "user", "content": HOSTILE}, {"role": HOSTILE, "content": None, "tool_calls": [{"name": "add"}]}]
    columns = {
        "image": [{"bytes": picture.getvalue(), "path": "red.jpg"}, {"bytes": HOSTILE.encode(), "path": HOSTILE}],
        "label": [1, 0],
        "chat": [chat, None],
        HOSTILE: ["word " * 5000, HOSTILE],
    }
    kinds = [Image(), ClassLabel(names=[HOSTILE, "dog"]), List(Json()), Value("string")]
    Dataset.from_dict(columns, Features(zip(columns, kinds, strict=True))).to_parquet(tmp_path / "a.parquet")
    return load(tmp_path / "a.parquet")


def test_a_sample_shows_its_rows(mixed):
    html = mixed.sample(5).with_format("torch")._repr_html_()
    page = Page(html)
    assert len(page.all("tr")) == 3 and len(html) < 20_000
    [image] = page.all("img")
    assert image["title"] == "400 x 200" and image["src"].startswith("data:image/png;base64,")
    assert all(part in page.text for part in ("2 rows of a sample", "dog", "25,000 characters", 'tool_calls: [{"name"'))
    assert page.all("details") and "<b>user</b>" in html


def test_data_stays_text_in_every_display(mixed):
    preview = Preview(stored_rows(mixed._plan, 0), mixed.features)
    splits = mixed.make_splits({HOSTILE: 1, "b": 1})
    twice = mixed.repeat(2).describe()
    for html in (mixed.take(2)._repr_html_(), preview.page(HOSTILE), splits._repr_html_(), twice._repr_html_()):
        page = Page(html)
        assert "<script>alert(1)" in page.text and "\x1b" not in html and not page.all("script")
        assert not any("onerror" in attributes for _, attributes in page.tags)
    assert "\x1b" not in preview.text(80) + preview.text(1000) + str(twice)


def test_other_datasets_read_rows_only_on_request(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", numbered(500)))
    with metered() as meter:
        assert "take(10)" in dataset._repr_html_() + dataset.take(400)._repr_html_()
        assert "validation" in dataset.make_splits("8,1,1")._repr_html_()
    assert meter.bytes == 0
    assert "row 2 " in dataset.take(3)._repr_html_() and "row 3 " not in dataset.take(3)._repr_html_()
    assert "The first 100 rows" in dataset.sample(300)._repr_html_() and "0 rows" in dataset.take(0)._repr_html_()


def test_a_terminal_gets_blocks_where_a_table_would_be_too_narrow(mixed):
    text = Preview(stored_rows(mixed._plan, 0), mixed.features).text(80)
    assert max(map(len, text.splitlines())) <= 80 and len(text.splitlines()) < 30
    assert "<image, red.jpg, " in text and "user: <script>" in text and "word " * 8 in text
    assert Preview(numbered(2), Features()).text(80).splitlines()[0].split() == ["id", "text"]


def test_describe_estimates_from_a_fair_sample(tmp_path):
    rows = [{"n": n, "text": None if n < 5000 else "x" * (n % 100), "kind": "aaab"[n % 4]} for n in range(20_000)]
    dataset = load(write(tmp_path / "a.jsonl", rows))
    report = dataset.describe()
    n, text, kind = json.loads(json.dumps(report.to_dict()))["columns"].values()
    assert text["null_share"] == pytest.approx(0.25, abs=0.04) and n["null_share"] == n["duplicate_share"] == 0
    assert n["quantiles"]["50%"] == pytest.approx(10_000, abs=1000) and sum(n["histogram"]) == 1000
    assert (text["measure"], text["quantiles"]["max"]) == ("characters", 99) and text["duplicate_share"] > 0.8
    assert kind["commonest"][0] == ["a", pytest.approx(0.75, abs=0.04)] and not n["commonest"]
    assert "These are estimates" in str(report) and "These are estimates" in report._repr_html_()
    own = dataset.sample(7, seed=3)
    assert own.describe().columns["n"].quantiles["max"] == max(row["n"] for row in own)
    assert not dataset.take(50).describe().is_estimate


def test_describe_takes_odd_values(tmp_path, mixed):
    times = [datetime.datetime(2020, 1, day) for day in (1, 2, 9)]
    columns = {"f": [float("nan"), float("inf"), 1.5], "none": [None] * 3, "t": times, "ids": [[1], [], [1, 2]]}
    dataset = load(
        write(
            tmp_path / "b.parquet",
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        )
    )
    report = dataset.map(lambda row: {"any": row["ids"] or 10**400}).describe()
    found = json.loads(json.dumps(report.to_dict(), allow_nan=False))["columns"]
    assert found["f"]["quantiles"]["max"] == 1.5 and found["none"]["null_share"] == 1
    assert found["t"]["quantiles"]["50%"] == "2020-01-02T00:00:00" and found["ids"]["histogram"] == [1, 1, 1]
    assert "2020-01-09" in str(report) and "From all 0 rows" in str(dataset.take(0).describe())
    assert ("dog", 0.5) in mixed.repeat(2).describe().columns["label"].commonest
