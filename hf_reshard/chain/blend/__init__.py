"""Blends: `spec` makes one from the user's options, `operation` is the blend, and `changes` goes on with a new mix."""
