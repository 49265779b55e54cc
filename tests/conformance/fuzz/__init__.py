"""Seeded random graphs of samplers, each with the outputs to expect. See docs/conformance.md."""
