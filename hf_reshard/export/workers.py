"""Where an export's parts run."""

from concurrent.futures import Executor
from dataclasses import dataclass

from hf_reshard.sizes import whole_number


@dataclass(frozen=True)
class Workers:
    """Where the parts run: here, in `num_proc` processes, or on the caller's executor."""

    num_proc: int | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if self.num_proc is not None:
            whole_number(self.num_proc, "num_proc", 1)
        if self.executor is not None and not isinstance(self.executor, Executor):
            raise TypeError("executor= takes a concurrent.futures.Executor; for Dask, pass client.get_executor()")
        if self.executor is not None and self.num_proc is not None:
            raise ValueError("pass num_proc or executor, not both")

    @property
    def count(self) -> int | None:
        return (self.num_proc or 1) if self.executor is None else None
