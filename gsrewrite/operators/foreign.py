"""Custom nodes that no dialect reads, and what their owner can do about them."""

import re

from onnx import NodeProto, defs

from gsrewrite.model.nodes import domain_of

_SAMPLER_LIKE = re.compile(
    r"grid_?sampl|sampler|deform|dcn|affine_?grid|roi_?align|rotatetrt|resampl|warp", re.IGNORECASE
)


def is_foreign(node: NodeProto) -> bool:
    """Whether the ONNX standard lacks this node. Calls of local functions are not ruled out."""
    return not defs.has(node.op_type, domain_of(node.domain))


def looks_like_sampler(node: NodeProto) -> bool:
    names = [a.s.decode(errors="replace") for a in node.attribute if a.name in ("name", "operator")]
    return any(map(_SAMPLER_LIKE.search, [node.op_type, *names]))


def advice(node: NodeProto) -> str:
    if node.op_type == "PythonOp":
        return (
            "a Python autograd Function, whose name and arguments the export lost; if it is "
            "RAFT-Stereo's CorrSampler, export again with gsrewrite.pytorch.export"
        )
    if looks_like_sampler(node):
        return (
            "looks like a sampler, but is not a supported one; keep its plugin, or export the "
            "model's plain PyTorch path (grid_sample) with gsrewrite.pytorch.export"
        )
    return "not a standard operator, so the runtime needs its own kernel or a plugin for it"
