"""What a node keeps in memory and on disk: blobs, and the journals of parts."""
