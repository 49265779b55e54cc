"""Replace GridSample and custom samplers in ONNX models with plain operators."""

from gsrewrite import pytorch as pytorch
from gsrewrite.api import check, rewrite, rewrite_file, sensitive_nodes, verify
from gsrewrite.errors import GsrewriteError, InputError, RewriteError
from gsrewrite.report import Report, Verification
from gsrewrite.version import __version__ as __version__

__all__ = [
    "GsrewriteError",
    "InputError",
    "Report",
    "RewriteError",
    "Verification",
    "check",
    "rewrite",
    "rewrite_file",
    "sensitive_nodes",
    "verify",
]
