"""The saved state as a document: its checksum, its identity, and what it keeps for later releases."""

import json
import subprocess
import sys
from unittest import mock

import pytest
from datasets import concatenate_datasets

import hf_reshard
from hf_reshard import StateError
from hf_reshard.ops.shuffle import operation, shards
from hf_reshard.resume import state as states
from tests.helpers import consume, ids, load, numbered, write


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.jsonl", numbered(3000))


def saved(dataset, rows=700):
    return consume(dataset, limit=rows)[1]


def test_every_edit_of_one_character_is_refused(path):
    dataset = hf_reshard.blend([load(path).shuffle().skip(5), load(path)], [1, 2])
    state = saved(dataset)
    text, tried = json.dumps(state), 0
    for at, old in enumerate(text):
        for new in ("", "1" if old == "0" else "0", old + "7"):
            try:
                edited = json.loads(text[:at] + new + text[at + 1 :])
            except ValueError:
                continue
            if edited != state:
                tried += 1
                with pytest.raises(StateError):
                    dataset.load_state_dict(edited)
    assert tried > 2 * len(state["position"])


def test_a_state_survives_tools_that_sort_keys_and_hold_numbers_as_floats(path):
    dataset = hf_reshard.blend([load(path), load(path)], [1, 0.3], seed=2**62).shuffle(2**60 + 1)
    state = saved(dataset)
    moved = json.loads(json.dumps({**state, "step": 12}, sort_keys=True), parse_int=lambda text: int(float(text)))
    assert consume(dataset, state=moved)[0] == list(dataset)[700:]


def with_kwargs(path, **kwargs):
    return load(path).map(lambda row, **_: row, fn_kwargs=kwargs)


def among(path, middle):
    return load(path, filters=[("id", "in", [*range(20), middle, *range(100, 900)])])


def two(path, weights=(1, 2), seed=0, count=2):
    return hf_reshard.blend([load(path)] * (count - 1) + [load(path).shuffle(seed)], weights)


@pytest.mark.parametrize(
    ("build", "one", "other", "message"),
    [
        (lambda path, x: with_kwargs(path, language=x), "en", "de", r"step 2, map\(\), fn_kwargs is .*language"),
        (lambda path, x: with_kwargs(path, words=[{"a": x}]), "en", "de", "fn_kwargs is"),
        (lambda path, x: load(write(path.with_suffix(".csv"), numbered(900)), quotechar=x), '"', None, "quotechar is"),
        (
            lambda path, x: load(path, format=x),
            "jsonl",
            "text",
            r"formats is \[.jsonl.\] in the state, against \[.text",
        ),
        (among, 50, 51, r"load\(\), filters is"),
        (two, (1, 3), (1, 1), r"blend\(\), weights is \[0.25, 0.75\] in the state, against \[0.5, 0.5\] here"),
        (lambda path, x: two(path, seed=x), 1, 2, r"source 1 of step 1, blend.*shuffle\(\), seed is 1 in the state"),
        (lambda path, x: two(path, None, x, 9), 1, 2, "source 8 of step 1, blend.*its steps differ"),
        (lambda path, x: load(path).take(x) if x else load(path), 900, 0, "load.take in the state, against load here"),
        (lambda path, x: hf_reshard.ShardedDataset.from_list(numbered(900, x)), 0, 1, "ends is"),
    ],
)
def test_a_refusal_says_what_differs(path, build, one, other, message):
    state = saved(build(path, one))
    build(path, one).load_state_dict(state)
    for use in (build(path, other).load_state_dict, build(path, other).resume_from):
        with pytest.raises(StateError, match=message):
            use(state)


def test_text_given_to_a_function_stays_out_of_states_and_reports(path):
    dataset = with_kwargs(path, api_key="hunter2", client=object(), seen=[])
    assert "hunter2" not in json.dumps(saved(dataset)) + repr(dataset.explain())
    with_kwargs(path, api_key="hunter2", client=object(), seen=[]).load_state_dict(saved(dataset))


def test_sets_give_one_identity_in_every_process(path):
    script = (
        "import hf_reshard, sys; words = set('abcdefgh');"
        "d = hf_reshard.load_dataset('reshard', data_files=sys.argv[1], split='train', streaming=True,"
        " filters=[('text', 'in', words)]); print(d.map(dict, fn_kwargs={'w': words}).state_dict()['checksum'])"
    )
    with mock.patch.dict("os.environ", PYTHONHASHSEED="random"):
        runs = [subprocess.Popen([sys.executable, "-c", script, path], stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (run.communicate()[0] for run in runs)
    assert first and first == second


def test_a_run_keeps_its_shuffle_when_constants_are_retuned(path, monkeypatch):
    dataset = load(path).shuffle(buffer_size=500)
    head, state = consume(dataset, limit=700)
    whole = list(dataset)
    monkeypatch.setattr(shards, "ENOUGH_SHARDS", 50)
    monkeypatch.setattr(shards, "FEWEST_OPEN_SHARDS", 7)
    monkeypatch.setattr(operation, "WINDOW_BYTES", 9000)
    monkeypatch.setattr(operation, "SMALLEST_WINDOW_BYTES", 9000)
    more, state = consume(dataset, limit=700, state=state)
    assert list(dataset) != whole and head + more + list(dataset.resume_from([state])) == whole


def test_a_run_keeps_the_versions_that_it_began_with_and_newer_ones_are_refused(path):
    dataset = load(path).shuffle()
    old = saved(dataset)
    with mock.patch.dict(states.ALGORITHMS, shuffle=2):
        new = saved(dataset)
        assert new["algorithms"]["shuffle"] == 2
        assert consume(dataset, limit=9, state=old)[1]["algorithms"] == saved(dataset.resume_from(old))["algorithms"]
        assert consume(dataset, limit=9, state=old)[1]["algorithms"]["shuffle"] == 1
    with pytest.raises(StateError, match="version 2 of 'shuffle'; upgrade"):
        dataset.load_state_dict(new)


def test_a_state_of_many_sources_stays_small(path):
    assert len(json.dumps(saved(concatenate_datasets([load(path).take(20)] * 200)))) < 5000


def test_a_run_that_met_a_bad_row_goes_on_skipping_it_but_never_from_inside_its_window(path):
    path.write_bytes(path.read_bytes().replace(b'"id": 1500,', b'"id": oops,'))
    dataset, given, kept = load(path).shuffle(buffer_size=200), [], []
    with pytest.raises(hf_reshard.DataError):
        for row in dataset:
            given.append(row)
            kept.append(dataset.state_dict())
    skipping, before = load(path, on_bad_rows="skip").shuffle(buffer_size=200), len(given) // 200 * 200
    with pytest.warns(hf_reshard.ReshardWarning, match="skipped 1"):
        rest = consume(skipping, state=kept[before - 1])[0]
    assert sorted(ids(given[:before] + rest)) == [number for number in range(3000) if number != 1500]
    with pytest.raises(StateError, match="resume from an earlier state"):
        consume(skipping, state=kept[-1])
