"""Writing a chain's rows: to a folder, to one file, or to the Hub."""
