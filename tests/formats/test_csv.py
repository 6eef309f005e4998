import csv
import io
import random
import warnings

import pytest
from datasets import ClassLabel, Features, Value

from hf_reshard import DataError, ReshardWarning
from hf_reshard.formats.csv.syntax import Syntax
from tests.helpers import everything, load

CLEAN = "name,n,x\nZoë,1,2.5\nBo,2,3.0\nCy,3,-0.25\n"
ROWS = [{"name": "Zoë", "n": 1, "x": 2.5}, {"name": "Bo", "n": 2, "x": 3.0}, {"name": "Cy", "n": 3, "x": -0.25}]
pytestmark = pytest.mark.filterwarnings("error::hf_reshard.ReshardWarning")


def saved(tmp_path, data, name="a.csv"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return tmp_path / name


@pytest.mark.parametrize("seed", range(40))
def test_cuts_agree_with_pythons_csv(tmp_path, seed):
    r = random.Random(seed)

    def cell():
        text = "".join(r.choices(["a", "é", ",", '"', "\n", "\r\n", "1,2,3\n", " "], k=r.choice([1, 5, 300])))
        loose = "x" + text.translate(str.maketrans("", "", ",\r\n"))  # quotes inside an unquoted field are text
        return r.choice(['"x' + text.replace('"', '""') + '"', loose, '"x"y'])

    end = r.choice(["\n", "\r\n", "\r"])
    text = end.join(["a,b,c", *(",".join(cell() for _ in "abc") for _ in range(r.choice([5, 400])))])
    expected = list(csv.DictReader(io.StringIO(text, newline="")))
    dataset = load(saved(tmp_path, text + r.choice(["", end])), quoting=0)
    assert everything(dataset, r.randint(1, 40)) == expected
    assert dataset.count() == len(expected)


@pytest.mark.parametrize(
    "data",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.strip(),
        CLEAN.encode("utf-16"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_ordinary_variants_need_no_warning(tmp_path, data):
    assert everything(load(saved(tmp_path, data, "My Data [1].CSV")), 3) == ROWS


@pytest.mark.parametrize(
    ("data", "option"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        ("Report\n\n" + CLEAN, {"skiprows": 2}),
        ("Report,,\n" + CLEAN, {"skiprows": 1}),
    ],
)
def test_a_guess_warns_and_names_the_option_that_silences_it(tmp_path, data, option):
    path = saved(tmp_path, data)
    with pytest.warns(ReshardWarning, match=f"{next(iter(option))}="):
        assert list(load(path)) == ROWS
    assert list(load(path, **option)) == ROWS


def test_headers(tmp_path):
    assert list(load(saved(tmp_path, "a,a,,a.1\nw,x,y,z\n"))) == [{"a": "w", "a.2": "x", "Unnamed: 2": "y", "a.1": "z"}]
    assert list(load(saved(tmp_path, "city,2020\nRome,5\n", "b.csv"), header=0)) == [{"city": "Rome", "2020": 5}]
    path = saved(tmp_path, "7,x\n8,y\n", "c.csv")
    with pytest.warns(ReshardWarning, match="no header"):
        assert list(load(path)) == [{"0": 7, "1": "x"}, {"0": 8, "1": "y"}]
    assert list(load(path, column_names=["n", "s"])) == [{"n": 7, "s": "x"}, {"n": 8, "s": "y"}]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "NA", "", "-3"], [1, None, None, -3]),
        (["1", "2.5", "1e3", "inf"], [1.0, 2.5, 1000.0, float("inf")]),
        (["NA", "", '""'], ["NA", None, ""]),
        (["true", "False", "null"], [True, False, None]),
        (["1", "true"], ["1", "true"]),
        (["+1", "2"], ["+1", "2"]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["18446744073709551615", "-1"], ["18446744073709551615", "-1"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["0.1234567890123456789012", "0.5"], ["0.1234567890123456789012", "0.5"]),
        (["0.30000000000000004", "1.000000000000000056e-01"], [0.30000000000000004, 0.1]),
        (["1e999", "1"], ["1e999", "1"]),
        (["2021-03-04"], ["2021-03-04"]),
    ],
)
def test_a_number_only_where_nothing_is_lost(tmp_path, cells, values):
    dataset = load(saved(tmp_path, "k,v\n" + "".join(f"k,{cell}\n" for cell in cells)))
    assert repr([row["v"] for row in dataset]) == repr(values)


def test_features_are_the_users_word(tmp_path):
    features = Features({"zip": Value("int32"), "y": ClassLabel(names=["no", "yes"]), "n": Value("string")})
    dataset = load(saved(tmp_path, "zip,y,n,other\n00420,yes,1,z\n"), features=features)
    assert list(dataset) == [{"zip": 420, "y": 1, "n": "1"}]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a,b\nx,1\ny,2,3\nz,4\n", "byte 8: a ragged row"),
        (b'a,b\nx,1\nz,4\ny,"2\n', "byte 12: a quote is never closed"),
    ],
)
def test_bad_rows(tmp_path, data, cause):
    with pytest.raises(DataError, match=f"a.csv, {cause}"):
        list(load(saved(tmp_path, data)))
    with pytest.warns(ReshardWarning, match="skipped 1 bad row"):
        assert list(load(tmp_path / "a.csv", on_bad_rows="skip")) == [{"a": "x", "b": 1}, {"a": "z", "b": 4}]


def test_a_bad_byte_among_utf8_is_not_taken_for_windows_1252(tmp_path):
    with pytest.raises(DataError, match="not valid UTF-8"):
        list(load(saved(tmp_path, "a,b\né,x\n".encode() + b"\xff,y\n")))


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("between", [0, 50_000])
@pytest.mark.parametrize("text", ["café", "Привет", "你好", "it’s"])
def test_a_stray_byte_before_utf8_garbles_no_row(tmp_path, name, between, text, recwarn):
    path = saved(tmp_path, b"text\nna\xefve\n" + b"plain\n" * between + f"{text}\n".encode() * 9, name)
    for ranks in (1, 16):
        with pytest.raises(DataError, match="state encoding="):
            everything(load(path), ranks)
    assert list(load(path, encoding="utf-8", on_bad_rows="skip"))[-1] == {"text": text}


def table_of(words, count):
    return "id,url,text\n" + "".join(
        f"{n},https://example.org/page/{n},{words[n % len(words)]}\n" for n in range(count)
    )


@pytest.mark.parametrize("count", [3, 3000])
@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["Привет мир", "Москва", "как дела"]),
        ("gbk", ["你好世界", "北京", "今天天气很好"]),
        ("euc-kr", ["안녕하세요", "서울", "날씨가 좋다"]),
        ("cp1253", ["Καλημέρα κόσμε"]),
    ],
)
def test_another_script_is_not_taken_for_windows_1252(tmp_path, encoding, words, count):
    path = saved(tmp_path, table_of(words, count).encode(encoding))
    with pytest.raises(DataError, match="state encoding="):
        list(load(path))
    assert next(iter(load(path, encoding=encoding)))["text"] == words[0]


@pytest.mark.parametrize(
    "words",
    [
        ["€5", "10 µm", "5°C", "2×3"],
        ["it’s", "“so” – fine…"],
        ["São Paulo", "ação"],
        ["«\xa0été\xa0»", "à Genève", "crème brûlée"],
        ["„groß“", "Übergrößen", "Köln"],
        ["JOSÉ’S", "Ñandú"],
        ["é"],
    ],
)
def test_a_spreadsheets_windows_1252_loads(tmp_path, words):
    with pytest.warns(ReshardWarning, match='encoding="cp1252"'):
        rows = everything(load(saved(tmp_path, table_of(words, 40).encode("cp1252"))), 3)
    assert [row["text"] for row in rows[: len(words)]] == words


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_encodings_without_a_mark(tmp_path, encoding):
    with pytest.warns(ReshardWarning, match=f'encoding="{encoding}"'):
        assert list(load(saved(tmp_path, CLEAN.encode(encoding)))) == ROWS


@pytest.mark.parametrize("text", ["Ã©", "😀\a«", "é" * 2000, "a\0é"])
def test_odd_utf8_is_still_utf8(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(f"first\n{text}\n", "utf-8")
    assert list(load(path)) == [{"text": "first"}, {"text": text}]


@pytest.mark.parametrize("seed", range(20))
def test_cells_are_split_as_the_csv_module_splits_them(seed):
    r = random.Random(seed)
    for _ in range(200):
        text = "".join(r.choices(['"', '"', ",", "a", " ", '""'], k=r.randint(1, 12)))
        assert Syntax(",").split(text + "\r\n").cells == next(csv.reader([text]))


def test_the_limit_of_the_csv_module_is_left_alone(tmp_path):
    limit, long = csv.field_size_limit(), "x\n" * csv.field_size_limit()
    with pytest.warns(ReshardWarning, match="skipped 1 bad row"):
        assert list(load(saved(tmp_path, f'a,b\n"{long}",1\n2\n'), on_bad_rows="skip")) == [{"a": long, "b": 1}]
    assert csv.field_size_limit() == limit


def test_shuffled_files_that_differ_give_their_rows(tmp_path):
    (tmp_path / "a.csv").write_text("id,text\r\n" + "".join(f'{n},"é\n{n}"\r\n\r\n' for n in range(300)) + "300,last")
    (tmp_path / "b.csv").write_text("text;id\n" + "".join(f"t;{n}\n" for n in range(301, 600)))
    (tmp_path / "c.csv").write_text("id,text\n" + "".join(f"{n},café crème\n" for n in range(600, 900)), "cp1252")
    with warnings.catch_warnings(action="ignore"):
        dataset = load(tmp_path / "*.csv")
        assert sorted(dataset.shuffle(seed=1), key=lambda row: row["id"]) == list(dataset)
        assert sum(map(len, dataset.shuffle(seed=1).with_format("arrow").iter(64))) == 900


def test_a_bad_row_in_a_shuffle_is_an_error_that_names_its_place_when_its_turn_comes(tmp_path):
    lines = ["id,text\n", *(f"{n},t\n" for n in range(500))]
    (tmp_path / "a.csv").write_text("".join(lines))
    order = [row["id"] for row in load(tmp_path / "a.csv").shuffle(seed=1)]
    lines[251] = "2,,,t\n"
    (tmp_path / "a.csv").write_text("".join(lines))
    given = []
    with pytest.raises(DataError, match=f"a.csv, byte {len(''.join(lines[:251]))}: a ragged row"):
        given.extend(row["id"] for row in load(tmp_path / "a.csv").shuffle(seed=1))
    assert given == order[: order.index(250)]
