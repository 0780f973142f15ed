"""Thin loops, which pass events to a core and carry out its commands."""
