"""What it takes to run a chain: one consumer's pass, formatting, shared scans and processes."""
