"""Sockets, keys, discovery and transfers."""
