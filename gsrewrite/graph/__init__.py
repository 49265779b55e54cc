"""Scopes, shapes and splicing. The only package that changes a model."""
