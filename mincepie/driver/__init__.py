"""From a request to a Result: resolves names, opens sources and runs steps."""
