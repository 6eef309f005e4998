import json
import random

import pytest

from hf_reshard.schema.convert import to_rows, to_table
from hf_reshard.schema.shape import Shape, merged
from hf_reshard.schema.unify import unify
from tests.formats.test_cases import without_nulls
from tests.helpers import everything, load, write

SCALARS = [None, 0, -7, 2**53 + 1, 2**63, 2**70, 0.5, 1e300, True, "", "42", "é\n", "2020-01-01"]


def value(r, kinds, depth=0):
    kind = r.choice(kinds)
    if kind == "list" and depth < 3:
        return [value(r, kinds, depth + 1) for _ in range(r.randint(0, 2))]
    if kind == "object" and depth < 3:
        return {key: value(r, kinds, depth + 1) for key in r.sample("abc", r.randint(0, 3))}
    return None if kind in ("list", "object") else kind


def records(r):
    kinds = {key: r.sample([*SCALARS, *["list", "object"] * 3], r.randint(1, 3)) for key in "wxyz"}
    return [{key: value(r, kinds[key]) for key in r.sample("wxyz", r.randint(1, 4))} for _ in range(r.randint(1, 30))]


def shape_of(rows):
    shape = Shape()
    for row in rows:
        shape.observe(row)
    return shape


@pytest.mark.parametrize("seed", range(200))
def test_unification_is_commutative_and_associative(seed):
    r = random.Random(seed)
    groups = [records(r) for _ in range(3)]
    a, b, c = map(shape_of, groups)
    whole = unify(shape_of(sum(groups, [])))
    assert unify(merged([merged([a, b]), c])) == unify(merged([c, merged([b, a])])) == whole


def kinds_of(item):
    """Apart from integers that become floats, no value may change its type."""
    if isinstance(item, dict | list):
        return {key: kinds_of(inner) for key, inner in (item.items() if isinstance(item, dict) else enumerate(item))}
    return "number" if type(item) in (int, float) else type(item)


@pytest.mark.parametrize("seed", range(150))
def test_drifting_records_come_back_equal(tmp_path, seed):
    r = random.Random(seed)
    groups = [records(r) for _ in range(r.randint(1, 3))]
    paths = [write(tmp_path / f"{n}.{r.choice(['jsonl', 'json'])}", rows) for n, rows in enumerate(groups)]
    rows, dataset = sum(groups, []), load(paths)
    assert dataset.features == load(paths[::-1]).features == unify(shape_of(rows))
    tables = list(dataset.with_format("arrow").iter(7))
    assert all(table.schema == dataset.features.arrow_schema for table in tables)
    inferred = to_rows(to_table(json.loads(json.dumps(rows)), None))
    widened = to_rows(to_table(json.loads(json.dumps(rows)), unify(shape_of(rows[:1]))))
    for found in (everything(dataset, r.randint(1, 9)), [x for t in tables for x in to_rows(t)], inferred, widened):
        assert without_nulls(found) == without_nulls(rows)
        assert kinds_of(without_nulls(found)) == kinds_of(without_nulls(rows))
