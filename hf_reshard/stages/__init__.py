"""Stages read work. Each gives chunks of rows, and can say afterwards which work lies between any two of its rows.

stage, chunk    what every stage is, and what it gives
source, pool    the rows of a source, in order or shuffled
rowwise         map, filter, and other steps on single rows
groups          batch, a batched map, a shuffle's buffer
pack/           tokens
merge           a blend's sources in turn, by `orders` and `schedule`
sequence        several items, passes, and limits
"""
