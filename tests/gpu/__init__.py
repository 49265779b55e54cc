"""Conformance and speed on a real device, in one command. See docs/conformance.md."""
