from datasets import Features, Value

from tests.helpers import load, numbered, write


def test_the_schema_report_says_what_differed(tmp_path):
    write(tmp_path / "a.jsonl", [{"n": 1, "v": 1, "meta": {"lang": "c"}}])
    write(tmp_path / "b.jsonl", [{"n": 0.5, "v": "x", "meta": {"lang": "go", "link": "y"}}])
    report = load(tmp_path / "*").schema_report()
    fields = {field.name: field for field in report.fields}
    assert (fields["n"].type, fields["n"].differs_in) == ("float64", {"int64": ["a.jsonl"]})
    assert fields["v"].type == "Json" and "mixed types" in fields["v"].decision
    assert fields["meta.link"].missing_in == ["a.jsonl"] and "full scan of 2 files" in str(report)
    assert load(tmp_path / "*", features=Features({"n": Value("float64")})).schema_report().basis == "features"


def test_names_from_data_stay_text(tmp_path):
    dataset = load(write(tmp_path / "a.jsonl", [{"<script>\x1b[2J": 1}]))
    for shown in (dataset, dataset.schema_report(), dataset.explain(2)):
        assert "&lt;script&gt;" in shown._repr_html_() and "<script" not in shown._repr_html_()
        assert "\x1b" not in str(shown) + shown._repr_html_()


def test_explain_lists_shares_and_scans_without_running_the_chain(tmp_path):
    path = write(tmp_path / "a.jsonl", numbered(1000))
    explanation = load(path).filter(lambda row: 1 / 0).take(50).explain(2, 3)
    assert explanation.scans == ["take(50) counts the first 50 rows"] and explanation._repr_html_().count("<g ") == 6
    assert abs(explanation.bytes_read - path.stat().st_size) < 6
    assert load(path).take(50).explain().scans == []
