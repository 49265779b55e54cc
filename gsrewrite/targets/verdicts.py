"""What a target does with a sampler node that is left as it is."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from onnx.helper import make_attribute

from gsrewrite.emit.export import mode_name
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.tensors import UNKNOWN
from gsrewrite.operators.record import Site, Use
from gsrewrite.targets.native import Product, Verdict
from gsrewrite.targets.target import Target
from gsrewrite.targets.versions import Span, parse

_WORDS: dict[Verdict, str] = {  # the gravest first
    "rejected": "rejects",
    "wrong": "gives wrong results for",
    "cpu": "falls back to the CPU for",
    "unproven": "is not known to run",
}
_STANDARD = {"GridSample", "AffineGrid", "DeformConv", "RoiAlign"}


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str = ""

    @property
    def runs(self) -> bool:
        return self.verdict == "runs"


@dataclass(frozen=True)
class _Fault:
    verdict: Verdict
    what: str
    where: str = ""  # the versions at fault, unless it is all


def judge(target: Target, site: Site) -> Judgement:
    if site.reading is None:
        return Judgement("unproven", site.refusal)
    proto, reading = site.proto, site.reading
    node = site.scope.node(proto)
    shapes = [x.shape or () for x in (*filter(None, node.inputs), reading.description.result)]
    use = replace(
        reading.description.use,
        op_type=proto.op_type,
        domain=domain_of(proto.domain),
        opset=site.scope.opset,
        dynamic=reading.description.use.dynamic
        or not all(isinstance(size, int) for shape in shapes for size in shape),
        omits_input=any(a is None and b is not None for a, b in pairwise(node.inputs)),
        attributes=node.attributes,
    )
    found = judge_use(target, replace(use, types={UNKNOWN}) if reading.guessed else use)
    if found.runs and use.op_type in _STANDARD and not reading.standard:
        return Judgement("unproven", "its mode name, rank or attributes are not those of its opset")
    largest = max(math.prod(n for n in shape if isinstance(n, int)) for shape in shapes)
    if found.runs and largest > target.profile.max_elements:
        what = f"a tensor of {largest:,} elements, since its kernels count in int32"
        return Judgement("unproven", f"target {target.name} {_WORDS['unproven']} {what}")
    return found


def as_written(use: Use) -> Use:
    """A GridSample with the attributes that a rewrite would give it."""
    mode = mode_name(use.mode, use.domain, use.opset)
    options = {"mode": mode, "padding_mode": use.padding, "align_corners": int(use.aligned)}
    attributes = {key: make_attribute(key, x) for key, x in options.items() if x is not None}
    return replace(use, attributes=attributes)


def judge_use(target: Target, use: Use) -> Judgement:
    """Every version that the target covers must run the node. The reason names those at fault."""
    if target.described and (what := _ruled_out(target, use)):
        return Judgement("rejected", f"target {target.name} rejects {what}")
    faults = [fault for product in target.products for fault in _faults(target, product, use)]
    if not target.products:
        faults = [_custom(use) or _Fault("unproven", "any sampler, since some runtimes lack it")]
    if not faults:
        return Judgement("runs")
    first = min(faults, key=lambda fault: list(_WORDS).index(fault.verdict))
    reason = f"target {target.name} {_WORDS[first.verdict]} {first.what}"
    places = [f.where for f in faults if (f.verdict, f.what) == (first.verdict, first.what)]
    if target.version is None and (any(places) or len(places) < len(target.products)):
        titles = (
            p.title for p in target.products if any(f == first for f in _faults(target, p, use))
        )
        reason += f" ({'; '.join(filter(None, places)) or '; '.join(titles)})"
    return Judgement(first.verdict, reason)


def attention_warning(target: Target) -> str | None:
    """What to say of a GridSample that stays inside deformable attention."""
    for product in target.products:
        if (span := product.miscompiles_attention) and span.overlaps(
            product.covered(target.version)
        ):
            return (
                f"users report wrong results from {product.title} {span} for GridSample inside "
                "deformable attention; rewrite without --keep-native to be safe"
            )
    return None


def version_notes(target: Target) -> list[str]:
    """What to say of a version that lies outside those that are known."""
    if target.version is None:
        return []
    product = target.products[0]
    asked = f"{product.title} {target.version}"
    if not Span(before=Span.of(product.newest).before).overlaps(Span.of(target.version)):
        return [f"{asked} is newer than any known, and taken as {product.newest}"]
    if parse(target.version) < parse(product.oldest):
        return [f"{asked} is older than {product.oldest}, so no sampler is known to run on it"]
    return []


def _ruled_out(target: Target, use: Use) -> str | None:
    """What the user's own description has against the node."""
    if any(target.lacks(use.op_type, dtype) for dtype in use.types):
        return use.op_type
    if use.rank > (target.profile.max_rank or use.rank):
        return f"tensors of more than {target.profile.max_rank} axes"
    if use.dynamic and target.profile.static_shapes:
        return "dynamic shapes"
    return None


def _custom(use: Use) -> _Fault | None:
    standard = not use.domain and use.op_type in _STANDARD
    return None if standard else _Fault("rejected", "a custom node, which needs a compiled plugin")


def _faults(target: Target, product: Product, use: Use) -> list[_Fault]:
    covered = product.covered(target.version)
    named = [runs for runs in product.runs if runs.op == use.op_type]
    if (custom := _custom(use)) and not any(runs.has_domain(use.domain) for runs in named):
        return [custom]
    # A type that is not known is held against nothing: only the other gaps count.
    known = replace(use, types=frozenset() if UNKNOWN in use.types else use.types)
    faults = [
        _Fault(
            gap.verdict,
            gap.describe(use.op_type),
            f"{product.title} {gap.versions}" if str(gap.versions) else "",
        )
        for gap in product.gaps
        if gap.versions.overlaps(covered) and gap.applies(known)
    ]
    if UNKNOWN in use.types:
        faults.append(_Fault("unproven", "a sampler whose input types cannot be found"))
    elif parse(covered.since or "0") < parse(product.oldest):
        faults.append(_Fault("unproven", f"any sampler before version {product.oldest}"))
    elif not any(runs.covers(use) for runs in named):
        faults.append(_Fault("unproven", f"this {use.op_type}"))
    return faults
