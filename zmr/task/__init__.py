"""What runs in a task process: the only place where a job's code does."""
