"""Running the notebooks. As a program, it keeps their outputs in them."""

import os
import re
import tempfile
from pathlib import Path

import nbclient
import nbformat

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def executed(path):
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        return nbclient.execute(notebook, cwd=folder, timeout=240, record_timing=False)


def without_folders(text):
    """Those of the data and of the package are the runner's own."""
    text = re.sub(rf"{re.escape(tempfile.gettempdir())}/tmp\w+/", "", text)
    return text.replace(f"{Path(__file__).parents[1]}/", "")


if __name__ == "__main__":
    os.environ["PYTHONWARNINGS"] = "ignore:IProgress not found"  # tqdm's, where there are no widgets
    for path in NOTEBOOKS:
        path.write_text(without_folders(nbformat.writes(executed(path))) + "\n")
