"""The three commands: `zmr`, `zmr-broker` and `zmr-worker`."""
