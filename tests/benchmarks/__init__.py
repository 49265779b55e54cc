"""Benchmarks. `python -m tests.benchmarks --help` lists them; pytest does not run them."""
