"""The broker's decisions. Start with `broker.py`."""
