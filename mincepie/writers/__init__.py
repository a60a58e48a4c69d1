"""The built-in writers, one module per format."""
