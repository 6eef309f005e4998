"""The saved state as a document: its checksum, its identity, and what it keeps for later releases."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from datasets import concatenate_datasets

import hf_reshard
from hf_reshard import StateError
from hf_reshard.work import units
from tests.helpers import consume, everything, ids, load, numbered, stopped, write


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
    assert tried > 2 * len(json.dumps(state["work"]))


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


@pytest.mark.release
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
    for name, value in {
        "_FEWEST_UNITS": 50,
        "_JOB_PLACES": 7,
        "POOL_BYTES": 9000,
        "_SMALLEST_POOL_BYTES": 9000,
    }.items():
        monkeypatch.setattr(units, name, value)
    more, state = consume(dataset, limit=700, state=state)
    assert list(dataset) != whole and head + more + list(dataset.resume_from([state])) == whole


def test_a_state_of_a_later_release_is_refused(path):
    with pytest.raises(StateError, match="version 4; upgrade"):
        load(path).load_state_dict({**saved(load(path)), "hf_reshard_state": 4})


def test_a_state_says_in_words_what_is_left(path):
    left = len("".join(path.read_text().splitlines(keepends=True)[:699]))
    assert saved(load(path))["work"] == [{"kind": "stretches", "intervals": [f"{left}.00000001-{path.stat().st_size}"]}]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.arrow"])
@pytest.mark.parametrize("shuffles", [False, True])
def test_a_file_rewritten_at_the_same_size_is_refused_and_a_copy_is_not(tmp_path, name, shuffles):
    def build(folder):
        return load(tmp_path / folder / name).shuffle() if shuffles else load(tmp_path / folder / name)

    path = write(tmp_path / "first" / name, numbered(3000))
    given, states = stopped(build("first"), 2, 1, 300)
    shutil.copytree(path.parent, tmp_path / "copy")
    size = path.stat().st_size
    assert write(path, numbered(3000)[::-1]).stat().st_size == size
    assert sorted(ids(given + list(build("copy").resume_from(states)))) == list(range(3000))
    with pytest.raises(StateError, match="rewritten"):
        build("first").resume_from(states)
    with pytest.raises(StateError, match="rewritten"):
        build("first").split_by_node(0, 2).load_state_dict(states[0])


@pytest.mark.parametrize("options", [{}, {"seed": 0}, {"seed": 0, "pack": {"seq_len": 8}}], ids=str)
@pytest.mark.release
def test_states_stay_small_through_changes_of_layout(tmp_path, options):
    def source(number):
        rows = [{"input_ids": [number, i] * 6} for i in range(20_000)]
        return load(write(tmp_path / f"{number}.jsonl", rows))

    mix = current = hf_reshard.blend(list(map(source, range(3))), [5, 3, 2], **options).repeat(None)
    for change in range(17):
        _, states = stopped(current, 8 - change * 5 % 6 * (change < 16), 1, 101)
        current = mix.resume_from(states)
    assert len(json.dumps(states)) < 40_000


def test_a_state_of_many_sources_stays_small(path):
    assert len(json.dumps(saved(concatenate_datasets([load(path).take(20)] * 200)))) < 200 * 160


def test_a_run_that_met_a_bad_row_goes_on_skipping_it(path):
    path.write_bytes(path.read_bytes().replace(b'"id": 1500,', b'"id": oops,'))
    dataset, given = load(path).shuffle(buffer_size=200), []
    with pytest.raises(hf_reshard.DataError):
        given.extend(dataset)
    skipping = load(path, on_bad_rows="skip").shuffle(buffer_size=200).resume_from([dataset.state_dict()])
    with pytest.warns(hf_reshard.ReshardWarning, match="skipped 1"):
        rest = everything(skipping, 2)
    assert sorted(ids(given + rest)) == [number for number in range(3000) if number != 1500]
