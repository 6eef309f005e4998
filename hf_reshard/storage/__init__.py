"""Files, ranged reads, retries, decompression and the index."""
