"""Exporting, caching and running the networks."""
