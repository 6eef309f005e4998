"""Quotes, escapes and comments in CSV, and what is said when a file may not mean what it reads as."""

import csv
import io
import random

import pytest
from datasets import Features, Value

import hf_reshard
from hf_reshard import DataError, ReshardWarning
from hf_reshard.formats.csv.syntax import Syntax
from tests.helpers import everything, ids, load

pytestmark = pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning")


def saved(folder, text, name="a.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def written(r, comments, **dialect):
    pieces = ["a", "é", ",", '"', "\\", "\n", " ", "#" * (dialect.get("quoting") == csv.QUOTE_ALL)]
    rows = [{name: "x" + "".join(r.choices(pieces, k=r.choice([1, 9, 200]))) for name in "abc"} for _ in range(200)]
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list("abc"), lineterminator="\n", **dialect)
    writer.writeheader()
    for row in rows:
        text.write(r.choice(["", '# a "quote, \n']) * comments)
        writer.writerow(row)
    return rows, text.getvalue()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("dialect", "options"),
    [
        ({"escapechar": "\\", "doublequote": False}, {"escapechar": "\\"}),
        ({"escapechar": "\\", "quoting": csv.QUOTE_NONE}, {"escapechar": "\\", "quoting": 3}),
        ({"quoting": csv.QUOTE_ALL}, {"comment": "#", "quoting": 1}),
        ({"escapechar": "\\", "quoting": csv.QUOTE_ALL}, {"comment": "#", "escapechar": "\\"}),
    ],
)
@pytest.mark.release
def test_escapes_and_comments_read_back_in_any_layout(tmp_path, dialect, options, seed):
    rows, text = written(r := random.Random(seed), "comment" in options, **dialect)
    dataset = load(saved(tmp_path, text), **{"quoting": 0, **options})
    assert everything(dataset, r.randint(1, 30)) == rows and dataset.count() == len(rows)
    whole, framing = (
        Syntax.of(",", dataset._op.files.options).framing(),
        Syntax.of(",", dataset._op.files.options).framing(),
    )
    data = text.encode()[:3000]
    assert [at + 1 for at in range(len(data)) if len(framing.feed(data[at : at + 1]))] == whole.feed(data).tolist()


def sentences(changes, count=20_000, sep="\t"):
    rows = [["id", "text", "label"], *([str(n), changes.get(n, f"Sentence {n}."), "yes"] for n in range(count))]
    return "".join(sep.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("sep", ["\t", ","])
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({15_000: '"Stop" she said.'}, "text follows a closing quote"),
        ({15_000: '"It opens.', 15_050: 'It closes."'}, "quotes join 51 lines"),
        ({15_000: '"It opens.', 15_050: 'It says "so" here.'}, "quotes join 51 lines"),
    ],
)
def test_stray_quotes_anywhere_are_named_in_any_layout(tmp_path, sep, changes, said):
    path = saved(tmp_path, sentences(changes, sep=sep))
    for ranks in (1, 7):
        with pytest.raises(DataError, match=rf"a.csv, byte \d+( \(51 lines\))?: {said}.*quoting=3"):
            everything(load(path), ranks)
    assert [row["text"] for row in load(path, quoting=3)][15_000] == changes[15_000]


@pytest.mark.parametrize("sep", [",", "\t"])
@pytest.mark.parametrize("first", ["{}", "w{}"])
def test_two_narrow_rows_that_quotes_join_are_a_bad_row_unless_the_quotes_are_meant(tmp_path, sep, first):
    texts = ["ok", '"opens', 'closes"', "ok"]
    path = saved(tmp_path, f"id{sep}text\n" + "".join(f"{first.format(n)}{sep}{t}\n" for n, t in enumerate(texts)))
    with pytest.raises(DataError, match="quotes join 2 lines.*quoting=3.*quoting=0"):
        list(load(path))
    with pytest.warns(ReshardWarning, match=r"skipped 1 bad row \(2 lines\)"):
        assert len(list(load(path, on_bad_rows="skip"))) == 2
    assert [len(list(load(path, quoting=quoting))) for quoting in (0, 3)] == [3, 4]


CLEAN = 'id,text,score\n1,"a, b",0.5\n2,,1.5\n3,c d,2.5\n'


@pytest.mark.parametrize(
    "text",
    [
        ',,\nid,text,score\n1,"a, b",0.5\n,,\n2,,1.5\n3,c d,2.5\n,,\n,,',
        'id,text,score,\n1,"a, b",0.5,\n2,,1.5,\n3,c d,2.5,\n',
        'id,text,score,,\r\n1,"a, b",0.5,,\r\n2,,1.5,,\r\n,,,,\r\n3,c d,2.5,,\r\n',
        'id,text,score\n1,"a, b",0.5,\n2,,1.5,\n3,c d,2.5,\n',
        'id, text, score\n1, "a, b", 0.5\n2, , 1.5\n3, c d, 2.5\n',
        'id, text, score, \n1, "a, b", 0.5, \n2, , 1.5, \n, , , \n3, c d, 2.5, \n',
    ],
)
def test_a_spreadsheets_habits_give_what_the_clean_file_gives(tmp_path, text):
    dataset, clean = load(saved(tmp_path, text)), load(saved(tmp_path, CLEAN, "clean.csv"))
    assert repr(everything(dataset, 3)) == repr(list(clean))
    assert dataset.features == clean.features and dataset.count() == 3


def test_a_late_value_in_a_column_without_a_name_is_kept(tmp_path):
    rows = list(load(saved(tmp_path, "a,b,\n" + "x,y,\n" * 30_000 + "x,y,late\n")))
    assert rows[-1] == {"a": "x", "b": "y", "Unnamed: 2": "late"}


def test_a_skipped_stretch_reports_its_lines(tmp_path):
    path = saved(tmp_path, sentences({300: '"It opens.'}, 400))
    with pytest.raises(DataError, match=r"\(100 lines\): a quote is never closed.*quoting=3"):
        list(load(path))
    with pytest.warns(ReshardWarning, match=r"skipped 1 bad row \(100 lines\)"):
        assert ids(load(path, on_bad_rows="skip")) == list(range(300))


def test_prose_in_quotes_draws_no_warning(tmp_path):
    assert len(list(load(saved(tmp_path, 'a,b\n1,"Hello\nworld, again"\n2,"He said ""no"", twice\n\n"\n')))) == 2


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_headers_that_cat_repeats_are_dropped(tmp_path, mark, end):
    dataset = load(saved(tmp_path, (mark + sentences({}, 3000).replace("\n", end)) * 3))
    with pytest.warns(ReshardWarning, match="header is repeated"):
        assert ids(everything(dataset, 4)) == list(range(3000)) * 3
    assert dataset.count() == 9000 and ids(dataset.skip(6001).take(1)) == [1]


def test_a_single_column_may_hold_its_own_name(tmp_path):
    assert [row["word"] for row in load(saved(tmp_path, "word\na\nword\n"))] == ["a", "word"]


@pytest.mark.parametrize("odd", ["Total", '"1,234"', "12 kg", "-"])
@pytest.mark.parametrize("rows", [3, 90_000])
def test_a_cell_that_turns_numbers_to_text_is_named(tmp_path, odd, rows):
    path = saved(tmp_path, "n,word\n" + "7,x\n" * rows + f"{odd},x\n8,x\n")
    for _ in ("cold", "warm"):
        with pytest.warns(
            ReshardWarning, match=f"column 'n' holds numbers.*{odd.strip(chr(34))}' .byte {7 + 4 * rows}"
        ):
            assert load(path).features["n"] == Value("string")


def test_codes_and_words_draw_no_such_warning(tmp_path):
    assert load(saved(tmp_path, "zip,word\n12345,a\n23456,7\n00420,b\n")).features["zip"] == Value("string")


def test_short_rows_are_padded_only_under_the_stock_name(tmp_path):
    path = saved(tmp_path, "a,b,c\n1,2,3\n4,5\n")
    assert list(hf_reshard.load_dataset("csv", data_files=str(path), streaming=True)["train"])[1]["c"] is None
    with pytest.raises(DataError, match="ragged.*on_bad_rows"):
        list(load(path))


def test_skipping_is_not_advised_where_every_row_is_bad(tmp_path):
    path = saved(tmp_path, "a,b\n" + "x,y\n" * 50)
    for rank in range(2):
        with pytest.raises(DataError, match=r"doesn't fit features= \(int64\)$"):
            list(load(path, features=Features(a=Value("int64"))).split_by_node(rank, 2))
