"""The recorded orders protect every number that shapes order: change one, and a scenario gives other rows."""

import pytest

from tests.released.orders import constants, record

pytestmark = [pytest.mark.release, pytest.mark.filterwarnings("ignore::hf_reshard.ReshardWarning")]

# For each constant: a factor to change it by, and a scenario that notices.
WITNESSES = {
    "AFFORDABLE_BUDGET": (1.125, "samples of a blend"),
    "BLEND_WINDOW_ROWS": (1.125, "seeded blend"),
    "BLOCKS": (1.125, "block splits"),
    "BY_NUMBER_HOPE": (1.125, "samples of parquet"),
    "CELL": (1.125, "gzip"),
    "COMPRESSED_HEAD_BYTES": (1.125, "gzip, shuffled"),
    "COMPRESSED_HOPE": (1.125, "samples of zstd frames"),
    "CSV_EXTRA_TIMES": (1.125, "samples of csv"),
    "ENOUGH_SHARDS": (1.125, "jsonl, shuffled"),
    "ENOUGH_SHARDS_A_RANK": (1.125, "eight ranks"),
    "ENTRY_COST": (1.125, "samples of zstd frames"),
    "EXTRA_BYTES": (1.125, "samples of a blend"),
    "EXTRA_ROWS": (1.125, "samples of a blend"),
    "EXTRA_UNITS": (1.125, "samples of small row groups"),
    "FEWEST_DEALT_SHARDS": (1.125, "a small part of large sources"),
    "FEWEST_OPEN_SHARDS": (1.125, "jsonl, shuffled"),
    "FEWEST_SHARD_ROWS": (1.125, "a small part of large sources"),
    "FEWEST_SLICE_ROWS": (1.125, "a tiny window"),
    "FEWEST_SOURCE_WINDOW_ROWS": (1.125, "blend of 100 with long rows"),
    "FEWEST_WHOLE_FILES": (1.125, "many tars"),
    "FILTERED_HEAD_SURPLUS": (1.125, "samples of heads under a filter"),
    "FILTERED_OPENING_PART": (1.125, "samples under a filter"),
    "FILTERED_READING_PART": (1.125, "samples under a filter"),
    "FITTED_ROWS": (1.125, "best fit"),
    "FRAMES_A_UNIT": (1.125, "take, zstd frames"),
    "GROWTH_SURPLUS": (1.125, "samples under a filter"),
    "HEADS_BUDGET": (1.125, "samples of heads under a filter"),
    "HEAVY_UNIT_BYTES": (1.125, "heavy row groups"),
    "INDEXED_WINDOW_TOKENS": (1.125, "packed by the .idx"),
    "LARGEST_SHARD_BYTES": (1.125, "40 TB, shuffled"),
    "LARGE_UNIT_BYTES": (1.125, "samples of large row groups"),
    "LEAST_USE": (1.125, "packed by quota"),
    "MEASURED_UNITS": (1.125, "samples of a blend"),
    "MOCK_TOKEN_BYTES": (1.125, "mock"),
    "MOST_FULL_WINDOWS": (1.125, "samples of a terabyte"),
    "MOST_MEASURED_SHARDS": (0.875, "parquet, shuffled"),
    "MOST_OPEN_SHARDS": (1.125, "take of 300,000 rows"),
    "MOST_PLACES_IN_A_UNIT": (1.125, "samples of large row groups"),
    "MOST_ROW_BLOCKS": (1.125, "blocks of a take"),
    "MOST_SHARDS": (1.125, "900 TB, shuffled"),
    "MOST_SHARES_A_WHOLE_UNIT": (1.125, "row groups on many ranks"),
    "NEAR_EDGE": (1.125, "uneven row groups on many ranks"),
    "NEGLIGIBLE_UNIT_BYTES": (0.5, "samples of tiny row groups"),
    "NEGLIGIBLE_UNIT_ROWS": (0.875, "samples of long rows"),
    "PAGE_SURPLUS": (1.125, "samples of pages"),
    "PART_BYTES": (1.125, "packed by quota"),
    "PIECE": (1.125, "zstd padded"),
    "PLAIN_HEAD_BYTES": (1.125, "two shards, text"),
    "POOL_SURPLUS": (1.125, "samples of a blend"),
    "PROFILED_STREAMS": (1.125, "two shards of 20 sources"),
    "RECODED_CELL_BYTES": (1.125, "utf-16, shuffled"),
    "RESERVED_SURPLUS": (1.125, "samples of small row groups"),
    "ROUND_BYTES": (1.125, "long rows"),
    "ROWS_AN_OPEN_SHARD": (1.125, "a middling window"),
    "ROW_OVERHEAD_BYTES": (1.125, "blend of 100 with long rows"),
    "SHARDS_IN_A_DRAW": (0.875, "a small part of large sources"),
    "SHRINK_MARGIN": (1.125, "samples of zstd frames"),
    "SLICES_IN_A_PART": (1.125, "packed by quota"),
    "SMALLEST_FRAME_BYTES": (1.125, "take, zstd frames"),
    "SMALLEST_SEEK_BYTES": (0.875, "samples of zstd frames"),
    "SMALLEST_SHARD_BYTES": (1.125, "shards"),
    "SMALLEST_SPLIT": (1.125, "sized splits"),
    "SMALLEST_WINDOW_BYTES": (1.125, "blend of 100 with long rows"),
    "TEST_SPLIT_WINDOW_ROWS": (1.125, "train_test_split"),
    "TILES_A_UNIT": (1.125, "samples of zstd frames"),
    "TOKEN_EXPANSION": (1.125, "tokens in a crowded blend"),
    "TOKEN_PROBES": (1.125, "packed by quota"),
    "TOKEN_PROBE_BYTES": (1.125, "packed by quota"),
    "TYPICAL_FILES": (1.125, "samples of gzip files under a filter"),
    "UNIT_SURPLUS": (1.125, "samples of json"),
    "USABLE_BUDGET": (1.125, "samples of a blend"),
    "USUAL_PAGE_BYTES": (1.125, "samples of heads under a filter"),
    "USUAL_SHARDS": (1.125, "10 GB"),
    "USUAL_SHARD_BYTES": (1.125, "100 MB"),
    "WHOLE_UNIT_SHARDS": (0.875, "take, gzip members"),
    "WINDOW": (1.125, "samples of small row groups"),
    "WINDOW_BYTES": (1.125, "blend of 100 with long rows"),
}
# Limits that only very large or very unlucky inputs reach, and margins that a small change doesn't cross.
# No scenario notices them, so their values are kept.
VALUES = {
    "BY_NUMBER_FOOTERS": 0.5,
    "DECODED_HEAD_BYTES": 8_388_608,
    "FEWEST_PART_DOCUMENTS": 64,
    "FEWEST_PART_ROWS": 8,
    "FEWEST_ROWS_A_SHARE": 4,
    "FEWEST_UNIT_ROWS": 2,
    "FEW_PLACES": 100,
    "FILTERED_PAGE_SURPLUS": 32,
    "FITTING_STEP_DOCUMENTS": 256,
    "FOOTERS_IN_A_PAGED_GROUP": 4,
    "LARGEST_FRAME": 16_777_216,
    "LEAST_UNIT_GROWTH": 2,
    "MEASURED_PAGES": 8,
    "MOST_FITTED_DOCUMENTS": 2**16,
    "MOST_FITTED_TOKENS": 2**23,
    "MOST_HEADS": 1_000,
    "MOST_NESTING": 40,
    "MOST_SCANNED_TOKENS": 2**24,
    "MOST_UNITS": 20_000,
    "MOST_UNIT_GROWTH": 16,
    "MOST_WINDOW_GROWTH": 16,
    "PLANNING_MARGIN": 0.97,
    "PLANNING_ROUNDS": 4,
    "RETRY_SURPLUS": 2,
    "SETTLING_STEPS": 20_000,
    "SMALLEST_PAGED_GROUP": 1_048_576,
    "TAR_HEAD_BYTES": 1_048_576,
    "TAR_HEAD_SAMPLES": 32,
    "UNITS_IN_A_SHARD": 4,
    "WINDOW_SURPLUS": 4,
}


def test_every_pinned_constant_is_protected():
    assert {name: value for name, value in constants.pinned().items() if name not in WITNESSES} == VALUES


@pytest.mark.parametrize("name", WITNESSES)
def test_changing_a_constant_moves_rows(name, generated, tmp_path):
    times, scenario = WITNESSES[name]
    with constants.changed(name, times):
        assert not constants.holds(scenario, record.loader(generated, tmp_path))
