"""Opening models, and writing them so that nothing is ever lost."""
