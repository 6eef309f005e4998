"""Intervals, shards, shares and orders: pure arithmetic, no I/O."""
