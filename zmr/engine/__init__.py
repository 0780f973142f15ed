"""What a task computes, within its own process."""
