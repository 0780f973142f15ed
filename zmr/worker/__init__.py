"""The worker daemon: it fetches, serves and supervises, and never unpickles."""
