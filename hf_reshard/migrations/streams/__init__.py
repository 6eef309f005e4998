"""The orders that 0.1.0 and 0.2.0 read rows in. Their states are *cursors* into these, so no order here may change.

A stream is read only to find cursors. What it is for is `work`, which says a span of it in today's terms.
"""
