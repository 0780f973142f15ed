"""Task processes: the pool, its fork server, their limits, environments and sandbox."""
