"""Files as one stream of rows: the schema probe, the options that act on rows, and building the index."""
