"""New nodes: the builder, what it knows of a target, and the quirks that it works around."""
