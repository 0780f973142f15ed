"""Keys, pairs and blocks: how data is grouped, ordered, written and merged."""
