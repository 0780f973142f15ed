"""The readers, and how their inputs are cut into splits."""
