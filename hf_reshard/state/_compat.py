"""The private name of torchdata that we use."""

STEPS_SINCE_SNAPSHOT = "_steps_since_snapshot"  # a key in the state of a StatefulDataLoader with workers
