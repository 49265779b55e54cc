"""Custom nodes that no parser reads, and what the user can do about them."""

import re

from onnx import NodeProto, defs

from gsrewrite.model.nodes import domain_of

_SAMPLER_LIKE = re.compile(
    r"grid_?sampl|sampler|deform|dcn|affine_?grid|roi_?align|rotatetrt|resampl|warp", re.IGNORECASE
)

# "Sampler" and "warp" have other meanings, which these words give away, unless an image is named.
_OTHER_FIELDS = re.compile(
    r"ctc|rnnt|\b(top ?[kp]|min ?p|nucleus|token|logit|beam|greedy|gumbel|multinomial|categorical"
    r"|candidate|negative|random|f[au]rthest|ddim|ddpm|euler|langevin|gibbs|mcmc|perceiver|audio"
    r"|speech|wave|waveform|pcm|polyphase|sinc|time|transducer|shuffle|reduce|softmax)s?\b"
)
_IMAGES = re.compile(r"grid|deform|dcn|(bi|tri)(linear|cubic)|roi.?align|image|pixel|flow|affine")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def is_custom(node: NodeProto) -> bool:
    """Whether the ONNX standard lacks this node. Calls of local functions are not ruled out."""
    return not defs.has(node.op_type, domain_of(node.domain))


def looks_like_sampler(node: NodeProto) -> bool:
    names = [a.s.decode(errors="replace") for a in node.attribute if a.name in ("name", "operator")]
    return any(map(_names_a_sampler, [node.op_type, *names]))


def _names_a_sampler(name: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    other = _OTHER_FIELDS.search(words) and not _IMAGES.search(name.lower())
    return bool(_SAMPLER_LIKE.search(name)) and not other


def advice(node: NodeProto) -> str:
    if node.op_type == "PythonOp":
        return (
            "a Python autograd Function, whose name and arguments the export lost; if it is a "
            "CorrSampler or a deformable kernel, export again with gsrewrite.pytorch.export"
        )
    if looks_like_sampler(node):
        return (
            "looks like a sampler, but is not a supported one; keep its plugin, or export the "
            "model's plain PyTorch path (grid_sample) with gsrewrite.pytorch.export"
        )
    return "not a standard operator, so the runtime needs its own kernel or a plugin for it"
