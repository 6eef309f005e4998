"""Building the index ahead of a run, spread over processes or an executor."""

from concurrent.futures import Executor

from hf_reshard.formats.base import FormatOptions
from hf_reshard.formats.detect import open_reader
from hf_reshard.processes import run_all
from hf_reshard.progress import progress
from hf_reshard.schema.shape import Nested
from hf_reshard.source.files import Files
from hf_reshard.source.places import places
from hf_reshard.source.survey import survey
from hf_reshard.storage.files import SHIFT, File
from hf_reshard.storage.index import Index
from hf_reshard.storage.threads import SCANS_AT_ONCE


def build_index(files: Files, nested: Nested, executor: Executor | None) -> int:
    """Put counts, places, seek points and shapes in the index, unless they are there. It gives the number of rows."""
    tasks = [(file, files.options_of(n), files.index) for n, file in enumerate(files.files) if file.size]
    rows = 0
    with progress("Indexing", files.starts[-1] >> SHIFT) as bar:
        counts = run_all(_index_file, tasks, executor, threads=SCANS_AT_ONCE if files.remote else 0)
        for task, count in zip(tasks, counts, strict=True):
            rows += count
            bar.update(task[0].size)
    survey(files, nested, True, executor=executor)
    survey(files, nested, False)
    _ = files.overall, files.holding  # computing them stores them
    return rows


def _index_file(file: File, options: FormatOptions, index: Index) -> int:
    reader = open_reader(file, options, index)
    reader.prepare()
    if not reader.columnar:
        sum(map(len, places(reader, options)))
    return reader.advance(0, file.size << SHIFT, None)[1]
