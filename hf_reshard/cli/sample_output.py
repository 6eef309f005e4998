"""Where `hf-reshard sample` puts its rows: in a file of the kind that its name says, on a terminal, or in a pipe."""

import os
import re
import shutil
import sys
from typing import Any

from hf_reshard.hf.dataset import ShardedDataset
from hf_reshard.reports.preview import Preview, stored_rows
from hf_reshard.schema import jsontext
from hf_reshard.storage.codecs import CODEC_SUFFIXES


def show(drawn: ShardedDataset) -> None:
    rows = stored_rows(drawn._plan, 0)
    if sys.stdout.isatty():
        print(Preview(rows, drawn._op.hints).text(shutil.get_terminal_size().columns))
    else:
        sys.stdout.buffer.writelines(map(_safe_json, rows))


def save(drawn: ShardedDataset, path: str) -> None:
    stem, suffix = os.path.splitext(path.lower())
    if is_compressed := suffix in CODEC_SUFFIXES:
        suffix = os.path.splitext(stem)[1]
    if suffix in (".csv", ".tsv"):
        drawn.to_csv(path, escape_formulas=True, sep="," if suffix == ".csv" else "\t")
    elif is_compressed and suffix in (".parquet", ".html", ".htm"):
        raise ValueError(f"a {suffix} file isn't written compressed; leave out the last suffix")
    elif is_compressed:
        drawn.to_json(path)
    elif suffix == ".parquet":
        drawn.to_parquet(path)
    else:
        rows = stored_rows(drawn._plan, 0)
        with open(path, "wb") as stream:
            if suffix in (".html", ".htm"):
                stream.write(Preview(rows, drawn._op.hints).page(f"A sample of {len(rows):,} rows").encode())
            else:
                stream.writelines(map(_safe_json, rows))


def _safe_json(row: Any) -> bytes:
    """JSON leaves DEL and the C1 controls as they are, and terminals obey those too."""
    return re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda found: b"\\u%04x" % found[0][-1], jsontext.dumps(row)) + b"\n"
