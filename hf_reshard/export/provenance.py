"""What an export's rows rest on, beyond the names of its files and steps: functions, types, and the files' versions."""

import inspect
from functools import partial
from typing import Any

from datasets.fingerprint import Hasher

from hf_reshard.chain.columns import Cast
from hf_reshard.chain.function import Call, Calling
from hf_reshard.chain.sources import file_sources
from hf_reshard.export.parts import Epoch
from hf_reshard.seeds import derive

_DIGITS = 8  # of each file's hash


def provenance(rows: Epoch) -> dict[str, Any]:
    """Only hashes, since functions and their arguments may hold keys."""
    ops = list(rows.plan.op.walk())
    stated = [op.target for op in ops if isinstance(op, Cast)]
    stated += [source.row_options.declared for source in file_sources(rows.plan.op)]
    return {
        "functions": [[f"{op.name}({_name(op.call)})", _hash(op.call)] for op in ops if isinstance(op, Calling)],
        "types": f"{derive([repr(features) for features in stated]):x}",
        "versions": "".join(f"{derive(file.version):016x}"[:_DIGITS] for file in rows.inputs()),
    }


def difference(earlier: dict[str, Any], now: dict[str, Any], rows: Epoch) -> str | None:
    """In words. Both are of the same files and steps."""
    for (_, old), (name, new) in zip(earlier["functions"], now["functions"], strict=False):
        if old != new:
            return f"the function of {name}, or a value that it uses"
    for number, file in enumerate(rows.inputs()):
        digits = slice(number * _DIGITS, (number + 1) * _DIGITS)
        if earlier["versions"][digits] != now["versions"][digits]:
            return f"the version of the input file {file.name}"
    return "the features that were stated" if earlier["types"] != now["types"] else None


def _innermost(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return inspect.unwrap(function)


def _name(call: Call) -> str:
    function = _innermost(call.function)
    return getattr(function, "__name__", type(function).__name__)


def _hash(call: Call) -> str:
    """As `datasets` makes its fingerprints. That knows an imported function by its name alone, so its code is added."""
    function = _innermost(call.function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    try:
        return Hasher.hash((call.function, call.kwargs, code, getattr(function, "__defaults__", None)))
    except Exception:  # it holds something that can't be pickled, such as a connection
        return Hasher.hash(code)
