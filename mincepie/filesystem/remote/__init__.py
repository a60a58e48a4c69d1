"""Protocol-specific code behind `mincepie.filesystem.urls`, which imports it on first use.

Errors raised here omit the URL: the caller adds it, with its credentials redacted.
"""
