"""What a target does with a sampler node that is left as it is."""

from typing import Literal

from gsrewrite.description import AffineGrid, DeformConv, Description, GridSample
from gsrewrite.model.nodes import domain_of
from gsrewrite.passes.find import Site
from gsrewrite.targets import Target, Use, Verdict

_WORDS = {
    "rejected": "rejects",
    "cpu": "falls back to the CPU for",
    "wrong": "gives wrong results for",
    "unproven": "is not known to run",
}


def judge(target: Target, site: Site) -> tuple[Verdict, str]:
    """Return the verdict and its reason."""
    if site.reading is None:
        return "unproven", site.refusal
    domain, op = domain_of(site.node.domain), site.reading.description
    use = _use(op, 16 if domain else site.scope.opset)
    if use is None or use.op != site.node.op_type or domain not in target.domains:
        return "rejected", "a custom node, which needs a compiled plugin"
    verdict, reason = _first_gap(target, use)
    if verdict == "runs" and not site.reading.standard:
        return "unproven", "its mode name, rank or attributes are not those of its opset"
    return verdict, reason


def keeping(target: Target, site: Site, opset: int | None) -> Literal["kept", "converted"] | None:
    """What --keep-native can do with the node, in a model that is lowered to `opset`."""
    if site.reading is None:
        return None
    op, opset = site.reading.description, min(site.scope.opset, opset or site.scope.opset)
    as_it_is = judge(target, site)[0] == "runs" and opset == site.scope.opset
    if as_it_is and not domain_of(site.node.domain):
        return "kept"
    use = _use(op, opset) if _convertible(target, op, opset) else None
    if use and _first_gap(target, use)[0] == "runs":
        return "converted"
    return "kept" if as_it_is else None


def _convertible(target: Target, op: Description, opset: int) -> bool:
    """A scaled grid is first divided in its own type. No target does that in half precision."""
    if not isinstance(op, GridSample) or opset < op.first_opset:
        return False
    return op.grid_span == 1 or target.allows("Div", op.grid.dtype, opset)


def _first_gap(target: Target, use: Use) -> tuple[Verdict, str]:
    for gap in target.gaps:
        if gap.applies(use):
            return gap.verdict, f"target {target.name} {_WORDS[gap.verdict]} {gap.reason}"
    return "runs", ""


def _use(op: Description, opset: int) -> Use | None:
    if isinstance(op, GridSample):
        types = frozenset({op.image.dtype, op.grid.dtype})
        return Use("GridSample", opset, types, op.rank + 2, op.mode, op.padding, op.aligned)
    if isinstance(op, AffineGrid):
        return Use(
            "AffineGrid", opset, frozenset({op.theta.dtype}), op.rank + 2, aligned=op.aligned
        )
    if isinstance(op, DeformConv):
        return Use("DeformConv", opset, frozenset({op.image.dtype}), len(op.kernel) + 2)
    return None
