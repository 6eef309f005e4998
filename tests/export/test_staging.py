"""The checkpoints of an unfinished export."""

from hf_reshard.export.columns import Columns
from hf_reshard.export.location import Location
from hf_reshard.export.staging import Staging
from hf_reshard.export.task import PartProgress


def test_a_checkpoint_keeps_all_that_the_final_report_says(tmp_path):
    staging, progress = Staging(Location.of(tmp_path, None)), PartProgress(Columns.declared(None))
    progress.problems.bad_row("a.csv, line 3", "a stray quote", "skip", lines=40)
    progress.problems.conflict("old", "new", 2)
    staging.save(0, progress)
    assert vars(staging.load(0).problems) == vars(progress.problems)
