"""Saved states: their format, and showing that one is from the chain at hand."""
