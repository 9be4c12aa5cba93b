"""Use cases written against ports, the config, and the container that picks adapters."""
