"""The caller's side: `run`, `Job`, `Result` and the clusters."""
