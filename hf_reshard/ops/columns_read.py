"""Which columns a user's function reads, where its code leaves no doubt."""

import dis
from collections.abc import Callable
from types import FunctionType
from typing import Any

_WAYS_AROUND = {"locals", "vars", "eval", "exec", "_getframe", "currentframe", "breakpoint"}


def columns_read(function: Callable[..., Any]) -> tuple[str, ...] | None:
    """The names in `row["name"]`, if that is all that the function ever does with its first argument; else None.

    `lambda row: row["score"] > 0.5` reads only "score", so a filter needn't decode the text beside it.
    """
    if type(function) is not FunctionType:
        return None
    code = function.__code__
    if not code.co_argcount or (row := code.co_varnames[0]) in code.co_cellvars or _WAYS_AROUND & set(code.co_names):
        return None
    steps, names = list(dis.get_instructions(code)), []
    for number, step in enumerate(steps):
        # From Python 3.13 on, one instruction may name two variables.
        if step.opcode in dis.haslocal and row in (step.argval if isinstance(step.argval, tuple) else [step.argval]):
            if not _is_lookup(*steps[number : number + 3]):
                return None
            names.append(steps[number + 1].argval)
    return tuple(dict.fromkeys(names))


def _is_lookup(load: dis.Instruction, key: dis.Instruction | None = None, then: dis.Instruction | None = None) -> bool:
    if key is None or then is None or not load.opname.startswith("LOAD_FAST") or not isinstance(load.argval, str):
        return False
    subscripts = then.opname == "BINARY_SUBSCR" or (then.opname, then.argrepr) == ("BINARY_OP", "[]")
    return key.opname == "LOAD_CONST" and isinstance(key.argval, str) and subscripts
