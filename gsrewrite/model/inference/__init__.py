"""Type and shape inference, with constant folding of the small tensors that shapes depend on."""

from gsrewrite.model.inference.graphs import Reader, infer, infer_nodes

__all__ = ["Reader", "infer", "infer_nodes"]
