"""blend: sources merged by weight.

`spec` turns the user's options into the operation, in `operation`. Each consumer opens a `supply` of every source (for
a sized blend, one of the `portions`), and merges those in `stream`. After `resume_from`, `continued` takes its place.
"""
