"""Drawing rows from a stream within a budget of bytes.

Every decision rests on sizes, footers and the seed, never on bytes really fetched, so the index can't change a sample.
"""
