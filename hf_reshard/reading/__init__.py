"""Reading a dataset: its plan, one consumer's pass, and the scans that ranks or processes share."""
