import csv
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import hf_reshard
from hf_reshard.cli import main
from tests.helpers import ids, load, metered, numbered, write
from tests.servers.hub import serve_hub

COMMAND = str(Path(sys.executable).with_name("hf-reshard"))


@pytest.fixture
def pattern(tmp_path):
    write(tmp_path / "a.jsonl", numbered(3000))
    write(tmp_path / "b.parquet", [{"id": 3000, "content": "\x1b[31m\x9b<b>"}])
    return f"{tmp_path}/[ab].*"


def test_inspect(pattern, capsys):
    assert main(["inspect", pattern, "--world-size", "2", "--workers", "2"]) == 0
    text = capsys.readouterr().out
    assert "rows: 3001 (exact)" in text and "rank 1 worker 1" in text and "null where missing" in text
    main(["inspect", pattern, "--world-size", "4", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["rows"], len(report["shares"]), report["files"][1]["name"]) == (3001, 4, "b.parquet")


def test_an_estimate_is_marked(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("hf_reshard.cli.commands.PROBE_BYTES", 0)
    main(["inspect", str(write(tmp_path / "a.jsonl", numbered(9000)))])
    assert "(estimated" in capsys.readouterr().out


def test_sample(pattern, tmp_path, capsys):
    assert main(["sample", pattern, "-n", "5", "--seed", "2"]) == 0
    assert [json.loads(line) for line in capsys.readouterr().out.splitlines()] == list(load(pattern).sample(5, seed=2))
    main(["sample", pattern, "--per-file", "1", "-o", str(tmp_path / "out.jsonl")])
    assert 3000 in ids(load(tmp_path / "out.jsonl"))
    assert main(["sample", pattern, "-o", str(tmp_path / "a.jsonl")]) == 1 and load(pattern).count() == 3001


def test_a_terminal_gets_a_table_without_control_characters(pattern):
    primary, secondary = pty.openpty()
    subprocess.run([COMMAND, "sample", pattern, "--per-file", "1"], stdout=secondary, check=True)
    shown = os.read(primary, 10_000).decode()
    assert "content" in shown and r"\x1b[31m\x9b" in shown and "\x1b" not in shown and "\x9b" not in shown


def test_a_closed_pipe_is_quiet(pattern):
    process = subprocess.Popen(
        [COMMAND, "sample", pattern, "-n", "3000"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.readline()
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_help_does_not_import_datasets():
    done = subprocess.run([sys.executable, "-X", "importtime", COMMAND, "--help"], capture_output=True, text=True)
    assert "examples:" in done.stdout and "argparse" in done.stderr and "datasets" not in done.stderr


def test_an_error_is_one_line(capsys):
    assert main(["inspect", "/nowhere/*.jsonl"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "/nowhere/*.jsonl" in line


def test_index_costs_only_the_added_files(tmp_path, capsys):
    arguments = ["index", f"{tmp_path}/*.csv", "--index-dir", str(tmp_path / "index")]
    write(tmp_path / "a.csv", numbered(100_000))
    assert main([*arguments, "--num-proc", "2"]) == 0 and "100000 rows" in capsys.readouterr().out
    added = write(tmp_path / "b.csv", numbered(5000))
    with metered() as meter:
        main([*arguments, "--num-proc", "1"])
        assert load(tmp_path / "*.csv", index_dir=tmp_path / "index", schema="full").count() == 105_000
    assert meter.bytes < 5 * added.stat().st_size
    assert main(["index", str(added), "--index-dir", str(added)]) == 1


def test_drifting_json_lines_to_packed_mds_in_one_command(tmp_path):
    rows = [{"text": f"Document {i} says hello. " * 40, "meta": {"lang": "en"}} for i in range(200)]
    rows[-1]["meta"]["symlink_target"] = "x"
    path, steps = write(tmp_path / "a.jsonl", rows), ["--tokenizer", "openai-community/gpt2", "--seq-len", "2048"]
    assert (
        main(["export", str(path), "-o", str(tmp_path / "out"), "--format", "mds", "--compression", "zstd", *steps])
        == 0
    )
    expected = list(load(path).pack(2048, tokenizer="openai-community/gpt2"))
    assert list(load(tmp_path / "out" / "index.json")) == expected and 50256 in expected[0]["input_ids"]


def test_push_and_read_by_name(pattern, capsys):
    with serve_hub():
        assert main(["push", pattern, "me/rows", "--rename", "content=text", "--limit", "7"]) == 0
        assert ids(hf_reshard.load_dataset("me/rows", split="train", streaming=True)) == list(range(7))
        capsys.readouterr()
        assert main(["sample", "me/rows", "-n", "9"]) == 0 and len(capsys.readouterr().out.splitlines()) == 7


def test_a_sample_is_written_as_its_suffix_says(pattern, tmp_path):
    expected = list(load(pattern).sample(5))
    for name in ("out.parquet", "out.jsonl.gz", "out.CSV", "out.html"):
        assert main(["sample", pattern, "-n", "5", "-o", str(tmp_path / name)]) == 0
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == list(load(tmp_path / "out.jsonl.gz")) == expected
    assert ids(load(tmp_path / "out.CSV")) == ids(expected)
    assert all(row["text"] in (tmp_path / "out.html").read_text() for row in expected)


def test_no_text_in_a_sampled_csv_is_a_formula(tmp_path):
    texts = ["=1+1", "+1", "-x", "@a", "\t=1", " =1", "a;=1", "plain"]
    path = write(tmp_path / "a.jsonl", [{"n": -n, "=name": text} for n, text in enumerate(texts)])
    main(["sample", str(path), "-o", str(tmp_path / "out.csv")])
    with open(tmp_path / "out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["n", "'=name"] and '"a;=1"' in (tmp_path / "out.csv").read_text()
    assert dict(rows) == {str(-n): "'" * (n < 6) + text for n, text in enumerate(texts)}
    load(path).to_csv(tmp_path / "plain.csv")
    assert list(load(tmp_path / "plain.csv")) == list(load(path))


def test_inspect_prints_a_screenful_of_a_wide_schema_and_its_stats(tmp_path, capsys):
    path = str(write(tmp_path / "a.jsonl", [{f"column {n}": n * row for n in range(500)} for row in range(20)]))
    main(["inspect", path])
    text = capsys.readouterr().out
    assert len(text.splitlines()) < 45 and len(text) < 3000 and "--all" in text
    main(["inspect", path, "--all", "--stats"])
    assert capsys.readouterr().out.count("column 499") == 2
    main(["inspect", path, "--stats", "--json"])
    assert json.loads(capsys.readouterr().out)["stats"]["columns"]["column 2"]["quantiles"]["max"] == 38


def test_sampling_does_not_import_torch(pattern):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, "sample", pattern], capture_output=True, text=True
    )
    assert len(done.stdout.splitlines()) == 10 and re.search(r"\| +datasets$", done.stderr, re.MULTILINE)
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)
