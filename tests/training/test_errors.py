"""A loader whose caller catches an error, and then goes on or saves."""

import pytest

from hf_reshard import DataError, ReshardWarning
from tests.helpers import ids, load, numbered, write

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:skipped .* bad row")
ROWS, BAD = 3000, (100, 101, 2500)


@pytest.fixture
def source(tmp_path):
    return load(write(tmp_path / "data.jsonl", numbered(ROWS)))


def picky(row):
    if row["id"] in BAD:
        raise KeyError("bad")
    return row


def picky_collate(rows):
    return ids(map(picky, rows))


def going_on(batches, most=ROWS):
    """The rows, and the errors."""
    seen, errors = [], []
    while len(seen) < most and len(errors) < 50:
        try:
            seen += next(batches)
        except StopIteration:
            break
        except (KeyError, DataError, KeyboardInterrupt) as error:
            errors.append(error)
    return seen, errors


@pytest.mark.parametrize("workers", [0, 2])
def test_an_error_in_collate_fn_costs_that_batch(source, workers):
    seen, errors = going_on(iter(source.loader(10, num_workers=workers, collate_fn=picky_collate)))
    assert len(errors) == 2 and len(set(seen)) == len(seen) == ROWS - 20


def test_an_endless_loader_goes_on_in_the_next_loop(source):
    loader = source.repeat(None).loader(10, collate_fn=picky_collate)
    with pytest.raises(KeyError):
        list(loader)
    assert next(iter(loader)) == list(range(110, 120))


CHAINS = {
    "map": lambda d: d.map(picky),
    "filter": lambda d: d.filter(picky),
    "beneath a shuffle": lambda d: d.map(picky).shuffle(buffer_size=300),
    "above a shuffle": lambda d: d.shuffle(buffer_size=300).map(picky),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("chain", CHAINS)
def test_an_error_in_a_function_costs_that_row(source, chain, workers):
    seen, errors = going_on(iter(CHAINS[chain](source).loader(10, num_workers=workers, collate_fn=ids)))
    assert sorted(seen) == [i for i in range(ROWS) if i not in BAD] and len(errors) == 3


def test_an_error_in_a_batched_map_costs_its_batch(source):
    dataset = source.map(lambda batch: picky({"id": batch["id"][0]}) and None, batched=True, batch_size=100)
    seen, errors = going_on(iter(dataset.loader(10, collate_fn=ids)))
    assert len(errors) == 2 and len(set(seen)) == len(seen) == ROWS - 200


@pytest.mark.parametrize("then", [lambda d: d, lambda d: d.shuffle(buffer_size=300), lambda d: d.map(dict)])
def test_a_bad_line_costs_at_most_its_batch(source, tmp_path, then):
    lines = (tmp_path / "data.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "bad.jsonl").write_text("".join([*lines[:1234], "{broken\n", *lines[1234:]]))
    dataset = then(load(tmp_path / "bad.jsonl", features=source.features))
    seen, errors = going_on(iter(dataset.loader(10, collate_fn=ids)))
    assert len(errors) == 1 and ROWS - 10 < len(set(seen)) == len(seen)


def test_no_row_is_passed_over_where_take_would_then_reach_further(source):
    with pytest.warns(ReshardWarning, match="can't get past"):
        seen, errors = going_on(iter(source.map(picky).take(200).loader(10, collate_fn=ids)))
    assert errors and seen == list(range(len(seen)))


@pytest.mark.parametrize(("error", "workers"), [(KeyError, 0), (KeyError, 2), (KeyboardInterrupt, 0)])
@pytest.mark.parametrize("place", ["map", "collate_fn"])
@pytest.mark.release
def test_a_state_after_an_error_holds_the_batch_that_was_being_made(source, error, workers, place):
    def loader_that_fails_at(bad):
        def check(row):
            if row["id"] == bad:
                raise error
            return row

        dataset = source.shuffle(buffer_size=300).map(check if place == "map" else dict)
        return dataset.loader(32, num_workers=workers, collate_fn=lambda rows: ids(map(check, rows)))

    loader, seen = loader_that_fails_at(1234), []
    with pytest.raises(error):
        for batch in loader:
            seen += batch
    resumed = loader_that_fails_at(None)
    resumed.load_state_dict(loader.state_dict())
    assert sorted(sum(resumed, seen)) == list(range(ROWS))


@pytest.mark.parametrize("place", ["map", "collate_fn"])
def test_going_on_after_ctrl_c_loses_nothing(source, place):
    due = [KeyboardInterrupt]

    def once(row):
        if row["id"] == 1234 and due:
            raise due.pop()
        return row

    dataset = source.map(once if place == "map" else dict)
    seen, errors = going_on(iter(dataset.loader(32, collate_fn=lambda rows: ids(map(once, rows)))))
    assert seen == list(range(ROWS)) and len(errors) == 1
