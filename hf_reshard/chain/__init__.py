"""A chain of operations, as data. Each method of a dataset adds one, and none ever changes.

An operation does one of two things. `take`, `shuffle`, `repeat`, `split_by_node` and the like only shape the *work*:
which rows of the source are read, by whom, and in which order. `map`, `filter`, `pack` and the like change rows.
So every chain comes to one form, which `pipeline.py` reads:

    work -> pool -> steps on rows --+
    work -> pool -> steps on rows --+--> blend -> steps on rows
"""
