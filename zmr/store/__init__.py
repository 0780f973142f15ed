"""What a node keeps in memory and on disk: blobs, the journals of parts, the broker's database."""
