"""What a target does with a sampler node that is left as it is."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from onnx.helper import make_attribute

from gsrewrite.emit.export import mode_name
from gsrewrite.model.nodes import domain_of
from gsrewrite.model.tensors import UNKNOWN
from gsrewrite.operators.base import NodeTraits, Site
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
    if site.nodes:
        return _judge_operators(target, site)
    if site.parsed is None:
        return Judgement("unproven", site.refusal)
    proto, parsed = site.proto, site.parsed
    node = site.scope.node(proto)
    shapes = [x.shape or () for x in (*filter(None, node.inputs), parsed.description.result)]
    traits = replace(
        parsed.description.traits,
        op_type=proto.op_type,
        domain=domain_of(proto.domain),
        opset=site.scope.opset,
        dynamic=parsed.description.traits.dynamic
        or not all(isinstance(size, int) for shape in shapes for size in shape),
        constant_batch=any(x and x.is_constant_batch for x in node.inputs),
        omits_input=any(a is None and b is not None for a, b in pairwise(node.inputs)),
        prepared=bool(site.prepared),
        attributes=node.attributes,
    )
    found = judge_traits(target, replace(traits, types={UNKNOWN}) if parsed.guessed else traits)
    may_be_prepared = site.prepared is None and found.verdict == "wrong"
    if may_be_prepared and judge_traits(target, replace(traits, prepared=True)).runs:
        reason = "it is right only if a rewrite has prepared its grid, and the file does not say"
        return Judgement("unproven", reason)
    if found.runs and traits.op_type in _STANDARD and not parsed.standard:
        return Judgement("unproven", "its mode name, rank or attributes are not those of its opset")
    largest = max(math.prod(n for n in shape if isinstance(n, int)) for shape in shapes)
    if found.runs and largest > target.profile.max_elements:
        what = f"a tensor of {largest:,} elements, since its kernels count in int32"
        return Judgement("unproven", f"target {target.name} {_WORDS['unproven']} {what}")
    return found


def _judge_operators(target: Target, site: Site) -> Judgement:
    """A hand-written sampler runs if its operators do.

    A target lists only what a replacement may use, so no more than the gather and Floor must be on
    the list. A target that stands for several runtimes has spares that some of them get wrong.
    """
    spare = target.profile.spare if target.products else {}
    known = {op_type for op_type, _ in (*target.profile.operators, *spare)}
    faults: dict[Verdict, set[str]] = {verdict: set() for verdict in _WORDS}
    for node in (site.scope.body.node[index] for index in site.nodes):
        operand = site.scope.tensors.get(node.input[1 if node.op_type == "Where" else 0])
        if target.lacks(node.op_type, operand.dtype if operand else UNKNOWN):
            faults["rejected"].add(node.op_type)
        elif node.op_type in target.profile.on_cpu:
            faults["cpu"].add(node.op_type)
        elif node.op_type in {site.gather, "Floor"} - known:
            faults["unproven"].add(node.op_type)
    for verdict, op_types in faults.items():
        if op_types:
            what = ", ".join(sorted(op_types))
            return Judgement(verdict, f"target {target.name} {_WORDS[verdict]} its {what}")
    return Judgement("runs")


def as_written(traits: NodeTraits) -> NodeTraits:
    """A GridSample with the attributes that a rewrite would give it."""
    mode = mode_name(traits.mode, traits.domain, traits.opset)
    options = {"mode": mode, "padding_mode": traits.padding, "align_corners": int(traits.aligned)}
    attributes = {key: make_attribute(key, x) for key, x in options.items() if x is not None}
    return replace(traits, attributes=attributes)


def judge_traits(target: Target, traits: NodeTraits) -> Judgement:
    """Every version that the target covers must run the node. The reason names those at fault."""
    if target.described and (what := _ruled_out(target, traits)):
        return Judgement("rejected", f"target {target.name} rejects {what}")
    faults = [fault for product in target.products for fault in _faults(target, product, traits)]
    if not target.products:
        faults = [_custom(traits) or _Fault("unproven", "any sampler, since some runtimes lack it")]
    if not faults:
        return Judgement("runs")
    first = min(faults, key=lambda fault: list(_WORDS).index(fault.verdict))
    reason = f"target {target.name} {_WORDS[first.verdict]} {first.what}"
    places = [f.where for f in faults if (f.verdict, f.what) == (first.verdict, first.what)]
    if target.version is None and (any(places) or len(places) < len(target.products)):
        titles = (
            p.title for p in target.products if any(f == first for f in _faults(target, p, traits))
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


def _ruled_out(target: Target, traits: NodeTraits) -> str | None:
    """What the user's own description has against the node."""
    if any(target.lacks(traits.op_type, dtype) for dtype in traits.types):
        return traits.op_type
    if traits.rank > (target.profile.max_rank or traits.rank):
        return f"tensors of more than {target.profile.max_rank} axes"
    if traits.dynamic and target.profile.static_shapes:
        return "dynamic shapes"
    return None


def _custom(traits: NodeTraits) -> _Fault | None:
    standard = not traits.domain and traits.op_type in _STANDARD
    return None if standard else _Fault("rejected", "a custom node, which needs a compiled plugin")


def _faults(target: Target, product: Product, traits: NodeTraits) -> list[_Fault]:
    covered = product.covered(target.version)
    named = [runs for runs in product.runs if runs.op == traits.op_type]
    if (custom := _custom(traits)) and not any(runs.has_domain(traits.domain) for runs in named):
        return [custom]
    # A type that is not known is held against nothing: only the other gaps count.
    known = replace(traits, types=frozenset() if UNKNOWN in traits.types else traits.types)
    faults = [
        _Fault(
            gap.verdict,
            gap.describe(traits.op_type),
            f"{product.title} {gap.versions}" if str(gap.versions) else "",
        )
        for gap in product.gaps
        if gap.versions.overlaps(covered) and gap.applies(known)
    ]
    if UNKNOWN in traits.types:
        faults.append(_Fault("unproven", "a sampler whose input types cannot be found"))
    elif parse(covered.since or "0") < parse(product.oldest):
        faults.append(_Fault("unproven", f"any sampler before version {product.oldest}"))
    elif not any(runs.covers(traits) for runs in named):
        faults.append(_Fault("unproven", f"this {traits.op_type}"))
    return faults
