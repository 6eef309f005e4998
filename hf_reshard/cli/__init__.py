"""The `hf-reshard` command."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from hf_reshard.cli.arguments import parser
from hf_reshard.errors import printable

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    arguments = parser().parse_args(argv)
    if "datasets" not in sys.modules:
        os.environ["USE_TORCH"] = "0"  # or `datasets` imports it, which takes longer than most commands
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            from hf_reshard.cli import commands  # imports `datasets`, which --help shouldn't wait for

            getattr(commands, arguments.command)(arguments)
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has all it wants. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if arguments.debug:
            raise
        print(f"hf-reshard: error: {printable(' '.join(str(error).split()) or type(error).__name__)}", file=sys.stderr)
        return 1
    return 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"hf-reshard: warning: {printable(str(message))}", file=sys.stderr)
