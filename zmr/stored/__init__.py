"""The stored form of zmr's own things, in which no module of zmr is named."""
