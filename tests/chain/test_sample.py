import random
import statistics

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hf_reshard
from hf_reshard import DataError
from tests.helpers import everything, ids, load, metered, write
from tests.servers.http import serve_files


def corpus(folder, suffix, group=None):
    """200 sorted files of uneven size; long rows come in clusters."""
    r, rows, paths = random.Random(0), [], []
    for number in range(200):
        count = r.choice([100, 200, 600])
        sizes = [r.randint(500, 1500) if (len(rows) + i) // 40 % 8 == 0 else r.randint(5, 60) for i in range(count)]
        own = [
            {"id": len(rows) + i, "file": number, "big": count == 600, "text": r.randbytes(size).hex()}
            for i, size in enumerate(sizes)
        ]
        paths.append(write(folder / f"{number:03}.{suffix}", own, group))
        rows += own
    return paths, rows, sum(path.stat().st_size for path in paths)


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("lines"), "jsonl")


def biases(samples, rows):
    """The measures whose mean over the samples lies more than four standard errors from the truth."""
    measures = {
        "position": lambda row: row["id"],
        "file size": lambda row: row["big"],
        "length": lambda row: len(row["text"]),
    }
    found = []
    for name, measure in measures.items():
        means = [statistics.fmean(map(measure, sample)) for sample in samples]
        if (
            abs(statistics.fmean(means) - statistics.fmean(map(measure, rows)))
            > 4 * statistics.stdev(means) / len(means) ** 0.5
        ):
            found.append(name)
    return found


def test_the_check_fails_on_biased_samplers(lines):
    _, rows, _ = lines
    r, by_file = random.Random(1), {}
    for row in rows:
        by_file.setdefault(row["file"], []).append(row)
    lengths = np.cumsum([len(row["text"]) + 50 for row in rows])
    next_line = [
        [rows[(np.searchsorted(lengths, r.randrange(lengths[-1])) + 1) % len(rows)] for _ in range(300)]
        for _ in range(12)
    ]
    assert "length" in biases(next_line, rows)
    assert "file size" in biases([[r.choice(by_file[r.randrange(200)]) for _ in range(300)] for _ in range(12)], rows)
    assert "position" in biases([r.sample(rows[:-5000], 300) for _ in range(12)], rows)


@pytest.mark.filterwarnings("ignore:max_bytes")
@pytest.mark.parametrize(("suffix", "group"), [("jsonl", None), ("csv", None), ("parquet", 50), ("jsonl.gz", None)])
@pytest.mark.release
def test_a_budgeted_sample_is_fair_and_within_its_budget(lines, tmp_path, suffix, group):
    paths, rows, size = lines if suffix == "jsonl" else corpus(tmp_path, suffix, group)
    dataset, samples = load(paths), []
    dataset.count()
    for seed in range(12):
        drawn = dataset.sample(1000, seed=seed, max_bytes=size // 6)
        with metered() as meter:
            samples.append(list(drawn))
        assert len(set(ids(samples[-1]))) == 1000 and all(rows[row["id"]] == row for row in samples[-1])
        if suffix == "jsonl" or seed > 1:
            assert meter.bytes <= size / 6
    report = drawn.explain().sample
    assert report.files == len({row["file"] for row in samples[-1]}) >= {"jsonl.gz": 15, "parquet": 35}.get(suffix, 90)
    assert report.bytes_read <= meter.bytes and not biases(samples, rows)


def test_an_exact_sample(lines):
    paths, rows, _ = lines
    dataset = load(paths)
    drawn = dataset.sample(1000, seed=3)
    found = list(drawn)
    assert len({row["file"] for row in found}) >= 175 and ids(found) != sorted(ids(found))
    assert everything(load(paths).sample(1000, seed=3), 3) == found and "exactly uniform" in str(drawn.explain())
    assert not biases([list(dataset.sample(300, seed=seed)) for seed in range(8)], rows)
    assert sorted(ids(dataset.take(20).sample(50))) == list(range(20))


def test_parquet_reads_only_the_chosen_row_groups(tmp_path):
    paths, _, size = corpus(tmp_path, "parquet", 100)
    drawn = load(paths).sample(10, max_bytes=size // 3)
    assert len(list(drawn)) == 10 and "by row number" in drawn.explain().sample.method
    assert drawn.explain().sample.bytes_read < size / 3


@pytest.mark.filterwarnings("ignore:max_bytes=.* reaches only")
@pytest.mark.parametrize("remote", [False, True])
def test_parquet_as_pyarrow_writes_it_is_sampled_at_every_depth(tmp_path, remote):
    r = random.Random(0)
    for n in range(10):
        rows = [{"id": 20_000 * n + i, "label": i // 2000, "text": r.randbytes(250).hex()} for i in range(20_000)]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"{n}.parquet")
    with serve_files(tmp_path) as server:
        dataset = load([f"{server.url if remote else tmp_path}/{n}.parquet" for n in range(10)])
        with metered() as meter:
            found = list(dataset.sample(1000, max_bytes="50MB"))
    assert len(set(ids(found))) == 1000 and meter.bytes <= 50e6
    assert {row["label"] for row in found} == set(range(10))


def test_a_budget_that_cannot_reach_a_files_last_rows_is_refused_for_every_seed(tmp_path):
    r = random.Random(0)
    path = write(tmp_path / "a.jsonl.gz", [{"id": i, "text": r.randbytes(50).hex()} for i in range(20_000)])
    for seed in range(5):
        with pytest.raises(DataError, match="can't give every row a chance"):
            list(load(path).sample(10, seed=seed, max_bytes=path.stat().st_size // 2))


def test_filters_splits_and_blends(lines):
    paths, _, size = lines
    dataset, budget = load(paths), size // 6
    assert {i % 10 for i in ids(dataset.filter(lambda row: row["id"] % 10 == 3).sample(200, max_bytes=budget))} == {3}
    with pytest.raises(DataError, match="too rare"):
        list(dataset.filter(lambda row: row["id"] % 5000 == 0).sample(10, max_bytes=budget))
    test = dataset.train_test_split(0.4)["test"]
    assert set(ids(test.sample(200, max_bytes=budget))) <= set(ids(test))
    for sizes in (None, 5000):
        mixed = hf_reshard.blend([load(paths[:100]), load(paths[100:])], [1, 4], sizes=sizes, source_column="s")
        assert [row["s"] for row in mixed.sample(200, max_bytes=budget)].count("0") == 40


def test_per_file(lines):
    paths, _, size = lines
    dataset = load(paths)
    with metered() as meter:
        found = list(dataset.sample(per_file=2))
    assert sorted(row["file"] for row in found) == sorted([*range(200)] * 2) and meter.bytes < size / 6
