"""Turn the broker's state into the model in `protocol/status.py`. Nothing here changes it."""
