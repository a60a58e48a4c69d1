"""Types and functions that every other package uses: base classes, options, keys and errors."""
