"""Sockets, the ways to peers, keys, names and mDNS."""
