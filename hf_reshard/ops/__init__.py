"""The operations: immutable descriptions of rows, each of which can open a stream."""
