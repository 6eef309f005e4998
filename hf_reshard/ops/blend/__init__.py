"""blend: sources merged by weight. `spec` turns the user's options into the operation."""
