"""Hold a rewritten model to its original. `gate` runs the checks in order."""
