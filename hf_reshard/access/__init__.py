"""Random access, behind `indexed()`: the rows of a chain by their numbers, read from the files as they lie.

Every row of a source gets an *id*. The chain is then run once on ids, in the very stages that iterating uses, so the
ids come out in the order of its rows. Files are read for that only if a filter or `pack` needs the values. To give
row `i`, its id is looked up: the source reads that row, and the steps are applied to it.

sources    a source's ids, and reading its rows by them
lookups    the same for the steps above
tracing    running a chain on ids, with `traced` rows
table      all that is found for one dataset
columns    long lists of numbers, which workers share
"""
