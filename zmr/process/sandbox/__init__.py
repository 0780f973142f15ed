"""Confine a task process before any of its job is loaded. Linux only."""
