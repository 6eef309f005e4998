"""Spans and cursors: the mechanics of reading any part of a sequence of rows. Streams know no operation."""
