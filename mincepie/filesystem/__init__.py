"""Input files, outputs and temporary directories, local or behind a URL."""
