"""A blend's sources as dicts of arguments, as a YAML file gives them."""

import pytest
import yaml

from hf_reshard import DataError, blend
from hf_reshard.cli import main
from tests.helpers import ids, load, numbered, write, write_tar

MIX = """
sources:
  web:
    data_files: web/*.jsonl
    rename: {content: text}
  code:
    data_files: code.parquet
    filters: [[id, ">=", 1100], [lang, in, [en, de]]]
    columns: [id, text]
  books: books.csv
weights: {web: 2, code: 1, books: 1}
schedule:
  100: {web: 1, code: 2, books: 1}
ramp: true
splits: 90,10
sizes: [200, 12]
seed: 0
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "web/a.jsonl", [{"id": row["id"], "content": row["text"]} for row in numbered(300)])
    write(tmp_path / "code.parquet", [{**row, "lang": ["en", "fr"][row["id"] % 2]} for row in numbered(400, 1000)])
    write(tmp_path / "books.csv", numbered(200, 2000))
    (tmp_path / "mix.yaml").write_text(MIX)


def test_a_file_describes_the_same_blend_as_datasets_do():
    mix = yaml.safe_load(MIX)
    web = load("web/*.jsonl", rename={"content": "text"})
    code = load("code.parquet", filters=[("id", ">=", 1100), ("lang", "in", ["en", "de"])], columns=["id", "text"])
    expected = blend(**mix | {"sources": {"web": web, "code": code, "books": load("books.csv")}})
    for name, split in blend(**mix).items():
        rows = list(split)
        assert rows == list(expected[name]) and all(row["text"].startswith(f"row {row['id']} ") for row in rows)
    assert all(n >= 1100 and n % 2 == 0 for n in ids(expected["train"]) if 1000 <= n < 2000)


def test_a_source_may_name_a_stock_builder_or_a_folder():
    sources = [{"path": "csv", "data_files": "books.csv"}, {"path": "web"}]
    assert sorted(ids(blend(sources))) == [*range(300), *range(2000, 2200)]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"data_files": "web/*.jsonl"}, "no column 'text'.*give this source a rename"),
        ("web/*.jsonl", "no column 'text'.*give this source a rename"),
        ("missing/*.jsonl", "missing"),
        ({"data_files": "missing.jsonl"}, "missing.jsonl"),
        ({"data_files": "books.csv", "filters": "id > 3"}, "filters='id > 3' must be a list of conditions"),
        ({"data_files": "books.csv", "filters": [["id", "~", 3]]}, "the operators are"),
        ({"data_files": "books.csv", "filters": [["lang", "==", "en"]]}, "filters: no column 'lang'"),
        ({"data_files": "books.csv", "filters": [["id", "==", "one"]]}, "needs values of its columns' types"),
        ({"data_files": "books.csv", "renam": {}}, "renam"),
        ({"data_files": "books.csv", "weight": 3}, "goes in the blend's weights="),
        (7j, "a dict of arguments"),
    ],
)
def test_an_error_names_its_source(source, cause):
    with pytest.raises(Exception, match=f"blend source 'odd': .*{cause}") as caught:
        pack = {"seq_len": 8, "tokenizer": "openai-community/gpt2"}
        next(iter(blend({"odd": source, "good": "books.csv"}, [1, 1], pack=pack)))
    assert "pass column=" not in str(caught.value) and "pyarrow." not in str(caught.value)


def test_an_error_in_mid_read_names_its_source(tmp_path):
    path = write(tmp_path / "cut.jsonl.gz", numbered(200_000))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DataError, match="blend source 'odd': .*cut.jsonl.gz"):
        list(blend({"good": "books.csv", "odd": "cut.jsonl.gz"}))


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("name", ["bad.jsonl", "bad.csv", "bad.tar"])
def test_a_bad_row_that_is_decoded_late_names_its_source(tmp_path, name, seed):
    lines = [f'{{"id": {n}}}' if n != 150 else "{broken" for n in range(300)]
    (tmp_path / "bad.jsonl").write_text("\n".join(lines))
    (tmp_path / "bad.csv").write_text("id,text\n" + "".join(f"{n},a{',b' * (n == 150)}\n" for n in range(300)))
    write_tar(tmp_path / "bad.tar", [(f"{n}.json", line.encode()) for n, line in enumerate(lines)])
    mix = blend({"good": "books.csv", "odd": name}, seed=seed, stopping_strategy="all_exhausted")
    with pytest.raises(DataError, match=f"^blend source 'odd': [^']*{name}"):
        list(mix)


def test_the_command_takes_the_file(capsys):
    assert main(["inspect", "mix.yaml"]) == 0
    assert {"web", "code", "books"} < set(capsys.readouterr().out.split())
    assert main(["sample", "mix.yaml", "-n", "50", "--split", "validation", "-o", "out.jsonl"]) == 0
    assert sorted(ids(load("out.jsonl"))) == sorted(ids(blend(**yaml.safe_load(MIX))["validation"]))
    capsys.readouterr()
    assert main(["index", "mix.yaml", "--num-proc", "1"]) == 0
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()] == ["300", "400", "200"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a\n- b", "must hold the arguments of blend()"),
        ("sources: [books.csv]\nweight: [1]", "takes no 'weight'"),
        ("sources: [books.csv\n", "mix.yaml"),
        ("sources: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
    ],
)
def test_a_file_that_is_no_mix(tmp_path, capsys, text, cause):
    (tmp_path / "mix.yaml").write_text(text)
    assert main(["inspect", "mix.yaml"]) == 1
    assert cause in capsys.readouterr().err
