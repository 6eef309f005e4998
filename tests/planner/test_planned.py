"""What each rewrite makes of a chain, as `explain()` shows it."""

import pytest
from datasets import concatenate_datasets

import hf_reshard
from hf_reshard.ops.context import ReadContext
from hf_reshard.ops.step import trunk
from hf_reshard.planner import planned, rewrites
from tests.helpers import ids, load, numbered, write


@pytest.fixture
def rows(tmp_path):
    return load(write(tmp_path / "a.jsonl", numbered(300)))


def odd(row):
    return row["id"] % 2


def names(steps):
    return " ".join(step.partition("(")[0] if isinstance(step, str) else step.name for step in steps)


CHAINS = {
    "load filter": lambda d: d.filter(odd),
    "load permute_shards filter map shuffle": lambda d: d.filter(odd).map(dict).shuffle(),
    "load permute_shards shuffle filter shuffle": lambda d: d.shuffle().filter(odd).shuffle(),
    "load permute_shards repeat shuffle": lambda d: d.repeat(2).shuffle(),
    "load permute_shards shuffle take in_first_epoch": lambda d: d.shuffle().take(9),
    "load skip in_first_epoch permute_shards shuffle": lambda d: d.skip(9).shuffle(),
    "load batch permute_shards shuffle": lambda d: d.batch(9).shuffle(),
    "load split_by_node permute_shards shuffle": lambda d: d.split_by_node(0, 2).shuffle(),
    "concatenate permute_shards shuffle": lambda d: concatenate_datasets([d, d]).shuffle(),
    "blend shuffle": lambda d: hf_reshard.blend([d, d]).shuffle(),
    "load filter deal_by_row_number map split_by_node": lambda d: (
        d.filter(odd).shuffle().map(dict).split_by_node(0, 2, even="drop")
    ),
}


@pytest.mark.parametrize("expected", CHAINS)
def test_the_planned_chain(rows, expected):
    assert names(CHAINS[expected](rows).explain().planned) == expected


def test_explain_prints_it_only_where_it_differs(rows):
    assert "planned: load(" in repr(rows.shuffle().explain())
    assert "planned" not in repr(rows.filter(odd).explain())


def test_a_shuffle_reaches_the_files_of_a_blend_with_the_topmost_reshard(rows):
    blend = trunk(planned(hf_reshard.blend([rows.reshard(3), rows]).reshard(7).shuffle()._op).for_reading)[0]
    scatters = [trunk(source.for_reading)[1] for source in blend.sources]
    assert [(one.name, one.request.sharding.num_shards) for one in scatters] == [("permute_shards", 7)] * 2


def test_shuffles_are_dropped_only_above_the_base(rows):
    chain = planned(rows.shuffle(1).batch(2).shuffle(2).filter(bool)._op).parent
    base, *steps = trunk(rewrites.drop_shuffles(chain))[-2:]
    assert (base.name, names(steps)) == ("batch", "filter")
    assert base.parent.shuffle.seed == 1 and rewrites.droppable_shuffle(chain).seed == 2


def test_a_selection_is_pinned_and_later_epochs_reorder_it(rows):
    op = planned(rows.shuffle(buffer_size=20).take(50)._op)
    streams = [op.open(ReadContext(epoch), ()) for epoch in range(3)]
    found = [ids(row for chunk in one.read(*one.span) for row in chunk.dicts()) for one in streams]
    assert len({tuple(one) for one in found}) == 3 and len({frozenset(one) for one in found}) == 1


def test_planning_changes_nothing_that_it_is_given(rows):
    op = hf_reshard.blend([rows.shuffle().skip(1), rows.filter(odd)], sizes=50).shuffle().take(9)._op
    before = [(step, step.inputs, step.settings()) for step in op.walk()]
    assert planned(op).count(ReadContext()) == 9 and planned(op).for_reading and planned(op).for_dealing
    assert [(step, step.inputs, step.settings()) for step in op.walk()] == before
