"""Every decision, and no socket, thread, clock or process."""
