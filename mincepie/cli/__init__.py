"""Command-line flags and help."""
