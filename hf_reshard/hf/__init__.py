"""The face that `datasets` users see: the builder, `ShardedDataset` and `load_dataset`.

from a call to a chain    load -> request -> repository, data_files -> sources; blends
`ShardedDataset`          dataset, whose base classes are in iteration, steps, subsets, by_rank, reports and outputs
a `Dataset` in the cache  builder, offline, exact_json
"""
