"""Opens what 0.1.0 and 0.2.0 stored. Nothing else knows of their formats.

Their states are cursors into orders that are gone, so those orders are kept here, just to say what a cursor has left:

    states.py, positions.py    a state's fields
    matching.py, identity.py   whether it is from this chain (`version1*.py` for format 1)
    steps/                     today's chain, as it was planned then
    streams/                   its orders. Each stream says any of its spans as today's work.
    conversion.py              all of a consumer's spans as work
    exports.py                 an export's manifest and checkpoints
    earlier_index.py           the shapes in an index
"""
