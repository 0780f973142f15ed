"""Show what a fleet is doing: tables, the page and the metrics."""
