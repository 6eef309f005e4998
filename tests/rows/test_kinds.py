"""Every kind of rows does what a list would, through any slices, takes, joins and edits."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest
from datasets import Features, List, Value

from hf_reshard.formats.json.rows import JsonDecoder
from hf_reshard.formats.problems import ProblemLog
from hf_reshard.rows import ArrowRows, Buffer, DictRows, Edit, EncodedRows, Types, concat, handfuls, interleave
from hf_reshard.schema.conform import Schema

FEATURES = Features(id=Value("int64"), text=Value("string"), tags=List(Value("int64")))
TYPES = Types(FEATURES)
DECODER = JsonDecoder(Schema(FEATURES), ProblemLog())
NEGATE = Edit(
    lambda rows: [{**row, "id": -row["id"]} for row in rows],
    lambda table: table.set_column(0, "id", pa.compute.negate(table["id"])),
    TYPES,
)


def as_lines(rows):
    lines = [json.dumps(row).encode() + b"\n" for row in rows]
    edges = np.cumsum([0, *map(len, lines)])
    return EncodedRows.of(DECODER, Buffer(memoryview(b"".join(lines)), str), edges[:-1], edges[1:], True)


def as_table(rows):
    return pa.Table.from_pylist(rows, FEATURES.arrow_schema)


KINDS = [
    DictRows,
    lambda rows: DictRows(rows, shelvable=True).shelved(),
    as_lines,
    lambda rows: ArrowRows(as_table(rows)),
    lambda rows: ArrowRows(as_table(rows).set_column(1, "text", as_table(rows)["text"].dictionary_encode())),
]


def grown(r, depth):
    """Some rows, and the list that they should equal."""
    if not depth:
        count = r.choice([1, 5, 300])
        rows = [
            {"id": r.randrange(999), "text": r.choice("aé") * 9, "tags": [7] * r.randrange(3)} for _ in range(count)
        ]
        return r.choice(KINDS)(json.loads(json.dumps(rows))), rows
    (rows, model), how = grown(r, depth - 1), r.randrange(6)
    if how == 0:
        start = r.randrange(len(model))
        stop = r.randint(start + 1, len(model))
        return rows.slice(start, stop), model[start:stop]
    if how == 1:
        numbers = r.sample(range(len(model)), r.randint(1, len(model)))
        return rows.take(np.array(numbers)), [model[number] for number in numbers]
    if how == 2:
        return rows.edited(NEGATE), NEGATE.on_dicts(model)
    if how == 5:
        return r.choice([rows.compacted, rows.copied])(), model
    parts, models = zip((rows, model), *(grown(r, r.randrange(depth)) for _ in range(r.randint(1, 3))), strict=True)
    if how == 3:
        return concat(parts), sum(models, [])
    order = [number for number, own in enumerate(models) for _ in own]
    r.shuffle(order)
    turns = list(map(iter, models))
    return interleave(parts, np.array(order)), [next(turns[number]) for number in order]


@pytest.mark.parametrize("seed", range(150))
def test_rows_behave_as_a_list(seed):
    rows, model = grown(random.Random(seed), 1 + seed % 5)
    assert len(rows) == len(model) and rows.handful >= 1
    assert list(rows.dicts()) == model
    assert [row["id"] for row in rows.narrowed(("id",)).dicts()] == [row["id"] for row in model]
    assert [list(row["tags"]) for row in rows.dicts(arrays=True)] == [row["tags"] for row in model]
    table = rows.arrow(TYPES)
    assert table.schema == FEATURES.arrow_schema and table.to_pylist() == model


def test_a_large_window_of_tables_is_permuted_in_parts():
    parts = [ArrowRows(pa.table({"id": [2 * n, 2 * n + 1], "text": ["x" * 2**20] * 2})) for n in range(12)]
    window = concat(parts)
    assert len(window.strands()[0]) > 2
    numbers = np.random.default_rng(0).permutation(24)
    assert [row["id"] for row in window.take(numbers).dicts()] == numbers.tolist()


def test_wide_rows_are_shelved_without_their_nulls():
    rows = [dict.fromkeys(map(str, range(400))) | {str(number): number} for number in range(50)]
    rows[7]["unforeseen"] = None
    shelved = DictRows(rows, shelvable=True).shelved()
    assert shelved.mean_bytes < 20
    assert [list(row.items()) for row in shelved.dicts()] == [list(row.items()) for row in rows]


@pytest.mark.parametrize("value", [2**70, "\ud800"], ids=["long integer", "surrogate"])
def test_values_that_do_not_pack_stay_dicts(value):
    assert list(DictRows([{"v": [value]}], shelvable=True).shelved().dicts()) == [{"v": [value]}]


def test_handfuls_give_the_rows_before_an_error():
    found = []
    with pytest.raises(ZeroDivisionError):
        found.extend(handfuls((6 // number for number in (1, 2, 3, 0)), 2))
    assert found == [[6, 3], [2]]
