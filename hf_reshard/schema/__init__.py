"""Infer what files hold, unify it, and conform rows and Arrow batches to the result."""
