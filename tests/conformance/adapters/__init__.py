"""Adapters for runtimes that no target names, and a worker in another Python environment."""
