"""The face that `datasets` users see: the builder, `ShardedDataset` and `load_dataset`."""
