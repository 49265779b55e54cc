"""Run samplers on real runtimes, before and after the rewrite. See docs/conformance.md."""
