"""WebDataset: tar archives in which adjacent members of one key are a row."""
