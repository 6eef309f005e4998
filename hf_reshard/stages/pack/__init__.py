"""Packing documents into rows of tokens."""
