"""Give a task what its job's code names, as the caller has it. `reach` has the theory."""
