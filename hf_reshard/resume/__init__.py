"""Saved states: their format, the checks that one fits a dataset, and dealing the rows that are left."""
