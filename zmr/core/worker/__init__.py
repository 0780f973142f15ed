"""A worker's decisions. Start with `worker.py`."""
