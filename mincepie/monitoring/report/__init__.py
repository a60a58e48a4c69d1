"""The HTML report. It is imported only for --report."""
