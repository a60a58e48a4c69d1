"""Block files, and the external sort and grouping that are built on them."""
