"""Compare a rewritten model with its original, and each replacement with a NumPy reference."""
