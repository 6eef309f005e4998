"""resume_from(allow_changes=True) with a filter or map that was added, changed or removed."""

from collections import Counter

import pytest

from hf_reshard import StateError, blend
from tests.chain.test_list_model import COUNTABLE, bag, random_chain
from tests.helpers import consume, everything, ids, load, numbered, seeds, stopped, write

pytestmark = pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")
SPAN = 100_000
ONCE = {"stopping_strategy": "all_exhausted_without_replacement"}


@pytest.fixture
def sources(tmp_path):
    return {name: load(write(tmp_path / f"{name}.jsonl", numbered(600, n * SPAN))) for n, name in enumerate("ab")}


def is_good(row):
    return row["id"] % 5 != 2


def tokens(row):
    return {"input_ids": [10 * row["id"] + n for n in range(7)]}


CHAINS = {
    "at the end": lambda d, edit: edit(d),
    "before a shuffle": lambda d, edit: edit(d).shuffle(seed=1),
    "after a shuffle": lambda d, edit: edit(d.shuffle(seed=1, buffer_size=20)),
    "between functions": lambda d, edit: edit(d.filter(lambda row: row["id"] % 7)).map(dict),
    "before a repeat": lambda d, edit: edit(d.shuffle(seed=1)).repeat(2),
    "after a take": lambda d, edit: edit(d.take(500)),
    "in a split": lambda d, edit: edit(d).make_splits("9,1")["train"],
    "before a batched map": lambda d, edit: edit(d).map(dict, batched=True, batch_size=50),
}
EDITS = {
    "filter": lambda d: d.filter(is_good),
    "batched filter": lambda d: d.filter(lambda batch: [n % 5 != 2 for n in batch["id"]], batched=True),
    "map and filter": lambda d: d.map(lambda row: {"is_good": is_good(row)}).filter(lambda row: row["is_good"]),
    "batched map": lambda d: d.map(
        lambda batch: {"id": [n for n in batch["id"] if n % 5 != 2]}, batched=True, batch_size=9, remove_columns="text"
    ),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("chain", CHAINS)
def test_an_added_step_acts_on_all_that_is_unread_and_can_be_removed_again(sources, chain, edit):
    plain, edited = (CHAINS[chain](sources["a"], own) for own in (lambda d: d, EDITS[edit]))
    before, states = stopped(plain, 2, 2, 31)
    with pytest.raises(StateError, match="allow_changes=True"):
        edited.resume_from(states)
    left = Counter(ids(plain)) - Counter(ids(before))
    expected = Counter(n for n in left.elements() if n % 5 != 2)
    resumed = edited.resume_from(states, allow_changes=True)
    assert Counter(ids(everything(resumed, 3))) == expected
    more, states = stopped(resumed, 3, 1, 4)
    assert Counter(ids(more + everything(edited.resume_from(states), 2))) == expected
    if edit != "batched map" and chain != "before a batched map":
        last = ids(more + everything(plain.resume_from(states, allow_changes=True), 2))
        assert not expected - Counter(last) and not Counter(last) - left and len(last) > expected.total()


@pytest.mark.parametrize("seed", seeds(1, 40))
def test_a_filter_after_a_random_chain(tmp_path, seed):
    r, dataset, rows, _ = random_chain(tmp_path, seed + 90_000, COUNTABLE)
    before, states = stopped(dataset, r.randint(1, 3), r.randint(1, 2), r.randint(0, len(rows) // 6 + 1))
    resumed = dataset.filter(is_good).resume_from(states, allow_changes=True)
    assert bag(everything(resumed, r.randint(1, 4))) == bag(filter(is_good, rows)) - bag(before)


def test_a_changed_function_keeps_its_place(sources):
    def chain(bad):
        return sources["a"].filter(lambda row, bad: row["id"] not in bad, fn_kwargs={"bad": bad}).shuffle(seed=1)

    before, states = stopped(chain([]), 2, 1, 100)
    left = sorted(set(range(600)) - set(ids(before)))
    assert sorted(ids(chain(left[:9]).resume_from(states, allow_changes=True))) == left[9:]


@pytest.mark.parametrize("options", [{}, {"seed": 1}], ids=str)
def test_a_filter_on_a_source_of_a_packed_blend_blocks_documents(sources, options):
    def build(edit):
        edited = {"a": edit(sources["a"]).map(tokens), "b": sources["b"].map(tokens)}
        return blend(edited, [2, 1], pack={"seq_len": 16}, **ONCE, **options)

    before, states = stopped(build(lambda d: d), 2, 1, 30)
    after = everything(build(EDITS["filter"]).resume_from(states, allow_changes=True), 1)
    early, late = (Counter(token for row in rows for token in row["input_ids"]) for rows in (before, after))
    blocked = {token for n in range(2, 600, 5) for token in tokens({"id": n})["input_ids"]}
    wanted = {token for source in sources.values() for row in source for token in tokens(row)["input_ids"]} - blocked
    assert set((early + late).values()) == {1} and not blocked & set(late)
    assert len(wanted - set(early + late)) < 2 * 2 * 16  # less than a row at the end of each source's two shares


def test_a_loader_goes_on_with_the_same_batches_up_to_the_blocked_row(sources):
    def loader(edit):
        mix = blend({"a": edit(sources["a"]), "b": sources["b"]}, [1, 1], seed=1).repeat(None)
        return mix.loader(4, collate_fn=ids, allow_changes=True)

    first = loader(lambda d: d)
    batches, states = zip(
        *((batch, first.state_dict()) for _, batch in zip(range(40), first, strict=False)), strict=True
    )
    bad = min(batches[20])
    resumed = loader(lambda d: d.filter(lambda row: row["id"] != bad))
    resumed.load_state_dict(states[9])
    found = [batch for _, batch in zip(range(25), resumed, strict=False)]
    assert found[:10] == list(batches[10:20]) and bad not in sum(found, [])
    assert len(set(sum([*batches[:10], *found], []))) == 35 * 4


def test_a_filter_beneath_a_take_keeps_the_takes_place(sources):
    """The rows of a take are those that it had when the run began, so none that it left out comes in."""
    _, states = stopped(sources["a"].take(100), 1, 1, 30)
    resumed = sources["a"].filter(is_good).take(100).resume_from(states, allow_changes=True)
    assert [n for n in ids(resumed) if n < 100] == [n for n in range(30, 100) if n % 5 != 2]


def test_a_changed_function_that_alters_a_begun_group_is_refused(sources):
    def chain(keep):
        return sources["a"].filter(keep).map(tokens).pack(16, strategy="best_fit")

    _, state = consume(chain(bool), limit=5)
    with pytest.raises(StateError, match="add a filter after them"):
        list(chain(is_good).resume_from([state], allow_changes=True))


def test_a_filter_that_is_added_beneath_best_fit_loses_no_other_document(sources):
    def chain(edit):
        return edit(sources["a"]).map(tokens).pack(16, strategy="best_fit")

    before, states = stopped(chain(lambda d: d), 2, 1, 25)
    after = everything(chain(EDITS["filter"]).resume_from(states, allow_changes=True), 3)
    early, late = ([token // 10 for row in rows for token in row["input_ids"]] for rows in (before, after))
    assert Counter(late) == {n: 7 for n in range(600) if n % 5 != 2 and n not in early}
