import random
import time
from itertools import islice

import pytest
from datasets import Features, Value

from hf_reshard import blend
from tests.helpers import ids, load, metered, numbered, stopped, write


@pytest.fixture
def sources(tmp_path):
    return {
        "<web>": load(write(tmp_path / "a.jsonl", numbered(1000, 1000, width=1))),
        "code": load(write(tmp_path / "b.jsonl", numbered(100, 100, width=1))),
    }


def test_it_gives_rows_passes_and_shares(sources):
    mix = blend(sources, [1, 1], schedule={200: [1, 3]}).repeat(None)
    report = mix.progress(stopped(mix, 1, 1, 400)[1])
    assert report.to_dict()["rows"] == 400
    assert [line.split() for line in str(report).splitlines() if "%" in line] == [
        ["<web>", "150", "0.15", "37.5%", "25.0%"],
        ["code", "250", "2.49", "62.5%", "75.0%"],
    ]
    assert "&lt;web&gt;" in report._repr_html_() and "<web>" not in report._repr_html_()


def test_it_counts_tokens_and_keeps_a_source_that_was_dropped(tmp_path):
    sources = {name: load(write(tmp_path / f"{name}.jsonl", [{"input_ids": [1] * 40}] * 100)) for name in "ab"}
    _, states = stopped(blend(sources, [1, 1], pack={"seq_len": 10}), 2, 1, 50)
    changed = blend({"a": sources["a"]}, [1], pack={"seq_len": 10})
    _, states = stopped(changed.resume_from(states, allow_changes=True), 3, 1, 10)
    found = changed.progress(states).to_dict()["sources"]
    assert (found["a"]["rows"], found["a"]["tokens"]) == (80, 800)
    assert found["a"]["passes"] == pytest.approx(0.2, abs=0.03)  # bytes tell it to within a document a consumer
    assert (found["b"]["rows"], found["b"]["weight"]) == (50, 0)


CHAINS = {
    "plain": lambda d: d,
    "shuffled": lambda d: d.shuffle(seed=1),
    "filtered": lambda d: d.filter(lambda row: row["id"] % 2),
    "endless": lambda d: d.shuffle(seed=1).repeat(None),
    "split": lambda d: d.make_splits("9,1")["train"],
    "blend": lambda d: blend([d], [1], seed=1, pack={"seq_len": 4}).repeat(None),
}


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.zst", "a.parquet"])
@pytest.mark.parametrize("chain", CHAINS)
def test_it_works_on_any_dataset_and_reads_nothing(tmp_path, chain, name):
    r, calls = random.Random(0), []
    rows = [{"id": n, "input_ids": [r.randrange(1000, 9999) for _ in range(4)]} for n in range(1000, 3000)]
    source = load(write(tmp_path / name, rows, group=100)).map(lambda row: calls.append(1) or row)
    dataset = CHAINS[chain](source)
    loader = dataset.loader(10, collate_fn=list)
    list(islice(loader, 50))
    state, before = loader.state_dict(), len(calls)
    with metered() as meter:
        reports = loader.progress(), dataset.progress(state)
    assert (meter.bytes, len(calls)) == (0, before)
    for report in reports:
        passes = next(iter(report.sources.values()), report).passes
        assert report.rows == 500
        assert passes == pytest.approx({"filtered": 0.5, "split": 0.28}.get(chain, 0.25), abs=0.06)


def test_without_a_state_it_is_about_this_process(sources):
    dataset = sources["code"]
    assert dataset.progress().rows == 0
    list(islice(dataset, 30))
    assert dataset.progress().rows == 30


@pytest.mark.parametrize("is_a_blend", [False, True])
def test_tokens_under_best_fit_are_the_real_ones_also_after_a_resume(tmp_path, is_a_blend):
    source = load(write(tmp_path / "a.jsonl", [{"input_ids": [1] * (9 + n % 5)} for n in range(400)]))
    pack = {"seq_len": 16, "strategy": "best_fit"}
    dataset = blend([source], [1], pack=pack) if is_a_blend else source.pack(**pack)
    first, states = stopped(dataset, 2, 1, 30)
    second, states = stopped(dataset.resume_from(states), 3, 1, 11)
    assert dataset.progress(states).tokens == sum(len(row["input_ids"]) for row in first + second) < 93 * 14


@pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
@pytest.mark.parametrize("workers", [0, 2])
def test_it_counts_bad_rows(tmp_path, workers):
    (tmp_path / "a.jsonl").write_text("".join(f'{{"id": {n}}}\n' if n % 50 else "{broken\n" for n in range(1, 320)))
    loader = load(tmp_path / "a.jsonl", on_bad_rows="skip").loader(8, num_workers=workers, collate_fn=ids)
    assert len(sum(loader, [])) == loader.progress().rows == 313 and loader.progress().bad_rows == 6


@pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
@pytest.mark.parametrize(("good", "drop_last"), [(16, False), (19, True), (0, False)])
def test_it_counts_the_bad_rows_after_a_workers_last_batch(tmp_path, good, drop_last):
    (tmp_path / "a.jsonl").write_text('{"id": 1}\n' * good + "{broken\n" * 2)
    dataset = load(tmp_path / "a.jsonl", on_bad_rows="skip", features=Features(id=Value("int64")))
    loader = dataset.loader(8, num_workers=1, drop_last=drop_last, collate_fn=ids)
    assert len(list(loader)) == good // 8 and loader.progress().bad_rows == 2


@pytest.mark.parametrize("workers", [0, 1])
def test_it_says_where_the_time_went(tmp_path, workers):
    def slow(row):
        time.sleep(0.002)
        return row

    source = load(write(tmp_path / "a.jsonl.gz", numbered(100))).filter(lambda row: True).map(slow)
    loader = source.pack(4, tokenizer="openai-community/gpt2").loader(8, num_workers=workers)
    list(loader)
    seconds = loader.progress().seconds
    assert {"reading", "decompressing", "decoding", "tokenising", "slow()"} < set(seconds)
    assert seconds["slow()"] >= 0.2 and sum(name.startswith("lambda at test_progress.py:") for name in seconds) == 1


def test_waiting_share_is_the_time_spent_inside_the_loader(sources):
    loader, began, waited = sources["code"].map(lambda row: time.sleep(0.001) or row).loader(10), time.perf_counter(), 0
    batches = iter(loader)
    for _ in range(8):
        asked = time.perf_counter()
        next(batches)
        waited += time.perf_counter() - asked
        time.sleep(0.03)
    share = loader.progress().to_dict()["waiting_share"]
    assert share == pytest.approx(waited / (time.perf_counter() - began), abs=0.1) and 0 < share < 1


def test_explain_lists_the_packing_that_it_does(tmp_path):
    source = load(write(tmp_path / "a.jsonl", [{"input_ids": [1] * 40}] * 100))
    assert "packs up to" in str(blend([source], [1], pack={"seq_len": 10}).repeat(None).explain())
