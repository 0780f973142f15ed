"""Keys, pairs and blobs: how data is grouped, ordered, stored and spilled."""
