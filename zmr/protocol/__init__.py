"""What the machines say to each other, and every limit and timeout."""
