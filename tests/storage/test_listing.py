import os
import zipfile

import fsspec
import pytest
from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from hf_reshard.errors import DataError, ReshardWarning
from hf_reshard.storage.files import Access
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.reading import read

DATA = ["a.jsonl", "b [1].jsonl", "b 1.jsonl", "x1/d.jsonl", "x1/y/e.csv", "x[1]/c.jsonl"]
OTHER = ["README.md", "x1/_SUCCESS", ".a.jsonl", ".git/f.jsonl", "__pycache__/g.jsonl"]


@pytest.fixture(params=["local", "memory"])
def root(request, tmp_path):
    root = str(tmp_path) if request.param == "local" else f"memory://{tmp_path.name}"
    fs = fsspec.filesystem("file", auto_mkdir=True) if request.param == "local" else fsspec.filesystem("memory")
    for path in DATA + OTHER:
        fs.pipe_file(f"{root}/{path}", path.encode())
    return root


def contents(*patterns, base=None):
    return [read(file, 0, 99).decode() for file in list_files(patterns, Access(), base)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.jsonl", ["a.jsonl", "b 1.jsonl", "b [1].jsonl"]),
        ("b [1].jsonl", ["b [1].jsonl"]),
        ("b [0-9].jsonl", ["b 1.jsonl"]),
        ("x[1]/*.jsonl", ["x[1]/c.jsonl"]),
        ("x[0-9]/*.jsonl", ["x1/d.jsonl"]),
        ("*/*.jsonl", ["x1/d.jsonl", "x[1]/c.jsonl"]),
        ("x1", ["x1/d.jsonl", "x1/y/e.csv"]),
        ("**", sorted(DATA)),
        ("**.csv", ["x1/y/e.csv"]),
        ("README.md", ["README.md"]),
        (".*", [".a.jsonl"]),
        ("__*/*", ["__pycache__/g.jsonl"]),
        (".git/*", [".git/f.jsonl"]),
    ],
)
def test_what_a_pattern_matches(root, pattern, expected):
    assert contents(pattern, base=root) == expected


def test_patterns_keep_their_order_and_each_must_match(root):
    assert contents(f"{root}/x1/*", f"{root}/a.jsonl") == ["x1/d.jsonl", "a.jsonl"]
    with pytest.raises(FileNotFoundError, match=r"\*\.parquet"):
        contents("a.jsonl", "*.parquet", base=root)


def test_links_are_followed_but_not_in_circles(tmp_path, monkeypatch):
    for folder in ("data", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "elsewhere/a").write_text("a")
    for name, target in [("link", "elsewhere"), ("loop", "data"), ("z", "elsewhere/a"), ("broken", "gone")]:
        (tmp_path / "data" / name).symlink_to(tmp_path / target)
    monkeypatch.chdir(tmp_path)
    with pytest.warns(ReshardWarning, match="broken"):
        files = list_files(["data"], Access())
    assert [(file.url, file.size) for file in files] == [(f"{tmp_path}/data/link/a", 1), (f"{tmp_path}/data/z", 1)]
    assert contents(f"file://{tmp_path}/data/z") == ["a"]


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DataError, match="save it to a file"):
        contents(str(tmp_path / "pipe"))


def test_a_chained_url(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in ("a.txt", "b.txt", "c.csv"):
            archive.writestr(name, name)
    assert contents(f"zip://*.txt::{tmp_path}/data.zip") == ["a.txt", "b.txt"]


def test_a_registered_protocol_is_read_without_reading_ahead():
    ranges = []

    class Zeros(AbstractBufferedFile):
        def _fetch_range(self, start, end):
            ranges.append((start, end))
            return bytes(end - start)

    class ZerosFileSystem(AbstractFileSystem):
        protocol = "zeros"

        def info(self, path, **options):
            return {"name": path, "size": 10**8, "type": "file"}

        def _open(self, path, **options):
            return Zeros(self, path, **options)

    fsspec.register_implementation("zeros", ZerosFileSystem, clobber=True)
    assert read(list_files(["zeros://a"], Access())[0], 5, 9) == bytes(4)
    assert ranges == [(5, 9)]
