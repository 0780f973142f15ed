"""Who does what. The broker never sees a job's code or its data."""
