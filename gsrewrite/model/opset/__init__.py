"""Downgrade the opset of everything that the rewrite leaves."""

from gsrewrite.model.opset.downgrade import check_request, downgrades, downgrading

__all__ = ["check_request", "downgrades", "downgrading"]
