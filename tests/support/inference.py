"""What gsrewrite works out about a model's tensors."""

from onnx import numpy_helper

from gsrewrite.passes.find import survey


def inferred(model):
    """The main graph's tensors by name."""
    scopes = survey(model, numpy_helper.to_array).inferred.scopes
    return next(scope for scope in scopes if not scope.path).tensors
