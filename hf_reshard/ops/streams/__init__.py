"""Streams: readable, cuttable sequences of rows with cursors. Operations are built from these."""
