"""Load, run and time a model on a runtime. `runner` is the way in; the rest are adapters."""
