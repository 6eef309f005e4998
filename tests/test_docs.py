"""The manual's examples and the notebooks run, and print what the manual shows.

A `text` block straight after an example is its output, in which `...` stands for anything.
An example that can't run here follows a comment that says why: `<!-- not run: it needs a bucket -->`.
"""

import doctest
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import nbformat
import pytest

from tests.helpers import numbered, write
from tests.notebooks import NOTEBOOKS, executed
from tests.servers.hub import serve_hub

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(
    r"^(?P<excuse><!-- not run: .{10,} -->\n)?```(?P<language>python|sh)\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n```text\n(?P<output>(?s:.*?))^```\n)?",
    re.MULTILINE,
)


def examples(page):
    return [found for found in EXAMPLE.finditer(page.read_text()) if not found["excuse"]]


def outputs(page, capsys):
    """Runs a page's examples in turn, in the working folder, and gives each with what it printed."""
    for number in range(3):
        write(Path("corpus", f"{number}.jsonl"), numbered(500, 500 * number))
    names, settings = {}, os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with serve_hub() if "push_to_hub(" in "".join(one["code"] for one in examples(page)) else nullcontext():
        for example in examples(page):
            if example["language"] == "sh":
                print(subprocess.check_output(["bash", "-ec", example["code"]], env=settings, text=True), end="")
            else:
                exec(compile(example["code"], page.name, "exec"), names)
            yield example, capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
@pytest.mark.release
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example, printed in outputs(page, capsys):
        shown = example["output"]
        assert shown is None or doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.release
def test_notebook(path):
    assert any(cell.get("outputs") for cell in executed(path).cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_can_be_read_without_running_it(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1)) and cells[-1].outputs
