"""What a target does with a sampler node that is left as it is."""

from dataclasses import replace
from typing import Literal

from gsrewrite.model.nodes import domain_of
from gsrewrite.operators.grid_sample.description import GridSample
from gsrewrite.operators.record import Description, Site, Use
from gsrewrite.targets.record import Target, Verdict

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
    domain, description = domain_of(site.proto.domain), site.reading.description
    use = _use(description, 16 if domain else site.scope.opset)
    if use is None or use.op_type != site.proto.op_type or domain not in target.domains:
        return "rejected", "a custom node, which needs a compiled plugin"
    verdict, reason = _first_gap(target, use)
    if verdict == "runs" and not site.reading.standard:
        return "unproven", "its mode name, rank or attributes are not those of its opset"
    return verdict, reason


def keeping(target: Target, site: Site, opset: int | None) -> Literal["kept", "converted"] | None:
    """What --keep-native can do with the node, in a model that is lowered to `opset`."""
    if site.reading is None:
        return None
    description, opset = site.reading.description, min(site.scope.opset, opset or site.scope.opset)
    as_it_is = judge(target, site)[0] == "runs" and opset == site.scope.opset
    if as_it_is and not domain_of(site.proto.domain):
        return "kept"
    use = _use(description, opset) if _convertible(target, description, opset) else None
    if use and _first_gap(target, use)[0] == "runs":
        return "converted"
    return "kept" if as_it_is else None


def _convertible(target: Target, description: Description, opset: int) -> bool:
    """A scaled grid is first divided in its own type. No target does that in half precision."""
    if not isinstance(description, GridSample) or opset < description.first_opset:
        return False
    return description.grid_span == 1 or target.profile.allows("Div", description.grid.dtype, opset)


def _first_gap(target: Target, use: Use) -> tuple[Verdict, str]:
    for gap in target.gaps:
        if gap.applies(use):
            return gap.verdict, f"target {target.name} {_WORDS[gap.verdict]} {gap.reason}"
    if use.op_type in target.runs:
        return "runs", ""
    return "unproven", f"target {target.name} is not known to run {use.op_type}"


def _use(description: Description, opset: int) -> Use | None:
    return description.use and replace(description.use, opset=opset)
