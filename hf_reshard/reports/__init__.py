"""What a dataset says about itself, as text, as HTML for notebooks, and as plain data."""
