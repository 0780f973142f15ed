"""The keeper: the owner of detached jobs, which stays when their callers go."""
