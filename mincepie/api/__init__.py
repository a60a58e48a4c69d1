"""The Python entry point, which joins the driver to monitoring and the compat adapters."""
