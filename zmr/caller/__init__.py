"""Let a task see what its caller does: the variables of the user's modules, and the settings."""
