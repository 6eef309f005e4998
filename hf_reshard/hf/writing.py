"""The methods of `ShardedDataset` that write its rows somewhere."""

from hf_reshard.hf.reading import Reading


class Writing(Reading):
    pass
