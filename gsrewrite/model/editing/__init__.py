"""Splicing new nodes into a model, and keeping it valid."""
