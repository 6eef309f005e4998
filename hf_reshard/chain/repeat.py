"""repeat: pass after pass, each reshuffled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hf_reshard.chain.counting import endless_count
from hf_reshard.chain.op import Op, Step
from hf_reshard.stages.context import ReadContext
from hf_reshard.work.dealing import deal
from hf_reshard.work.items import Passes, Work, in_lap
from hf_reshard.work.shares import Share


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    times: int | None  # None for no end
    resumed: Op | None = None  # the rest of an epoch, which takes the place of the first pass

    ordered = False
    passes_splits = True

    @property
    def repeats_rows(self) -> bool:  # type: ignore[override]
        return self.times not in (0, 1)

    def settings(self) -> dict[str, Any]:
        return {"times": self.times}

    @cached_property
    def endless(self) -> bool:
        return self.times is None or (self.times > 0 and self.parent.endless)

    def work(self, context: ReadContext, share: Share = ()) -> Work:
        first = self.resumed or self.parent
        if self.times == 0:
            return ()
        if self.times == 1 or self.parent.endless:
            return first.work(context, share)
        if self.times is None and not self.resumed:
            return self.parent.endless_work(context, share)
        if self.times is None:
            later = self.parent.endless_work(context.but(epoch=context.epoch + 1), share)
            return (*in_lap(first.work(context, share), -1), *later)
        passes = Passes(self.parent.work(context), 1, self.times, level=self.level)
        return (*in_lap(first.work(context, share), 0), *deal(self.pipeline(context), (passes,), share))

    def count(self, context: ReadContext, limit: int | None = None) -> int:
        if self.times is None and limit is None:
            raise endless_count()
        return super().count(context, limit)
