"""Export a PyTorch module whose samplers `torch.onnx.export` refuses or silently freezes."""

from gsrewrite.pytorch.api import export

__all__ = ["export"]
