"""Adapters for runtimes that only the tests drive, and a worker in another Python environment."""
