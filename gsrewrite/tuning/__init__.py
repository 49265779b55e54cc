"""Let the user's own device decide how each region is computed."""

from gsrewrite.tuning.models import tune

__all__ = ["tune"]
