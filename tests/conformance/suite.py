"""What is tried on every runtime, before the rewrite and after it."""

import itertools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import onnx

import gsrewrite
from tests.conformance import families
from tests.conformance.judge import Result
from tests.conformance.samplers import FAR, HOSTILE, OUTSIDE, flattened, sampler_case, spoiled_edges
from tests.support import MODES, PADDINGS

# By rank: (X's shape, the grid's points), then other sizes for a dynamic model's second run.
SIZES = {
    4: [((2, 3, 8, 5), (9, 10)), ((3, 2, 6, 9), (7, 11))],
    5: [((2, 3, 4, 8, 5), (3, 5, 6)), ((3, 2, 5, 6, 9), (4, 2, 7))],
}
STANDARD_FROM = {4: 16, 5: 20}
# Shapes that take their own paths through the lowering, with the modes and paddings to try.
EVERY_KIND = [*zip(MODES, PADDINGS), ("nearest", "zeros"), ("cubic", "zeros")]
LINEAR = [("linear", "zeros"), ("linear", "border")]
SHAPES = {
    "one row": ((6, 1, 1, 9), (2, 9), [*EVERY_KIND, ("linear", "reflection")]),
    "one channel": ((1, 1, 7, 6), (9, 10), LINEAR),
    "one image": ((1, 3, 4, 1, 5), (3, 5, 6), LINEAR),
    "many channels": ((2, 40, 9, 12), (20, 4), EVERY_KIND),
    "few points": ((2, 40, 24, 31), (3, 7), EVERY_KIND),
    "many points": ((2, 9, 48, 64), (229, 256), LINEAR),
    "many of both": ((2, 32, 16, 16), (4099, 4), LINEAR),
}
# Title: (the opset at which to write it, its variants)
FAMILIES = {
    "Shared X": (16, [families.shared_image]),
    "AffineGrid": (20, [families.affine_grid, partial(families.affine_grid, sizes=(3, 4, 5))]),
    "CorrSampler": (17, [families.corr_sampler]),
    "Attention node": (
        17,
        [families.attention_node, partial(families.attention_node, queries=1031)],
    ),
    "Attention block": (17, [families.attention_block]),
    "DeformConv": (19, [families.deform_conv, partial(families.deform_conv, groups=1)]),
}


def _dialects(*names):
    return 17, [partial(families.dialect, name) for name in names]


MORE_FAMILIES = {
    "Window": (16, [families.window]),
    "Warp": (16, [families.warp]),
    "RoiAlign": (
        16,
        [
            families.roi_align,
            partial(families.roi_align, ratio=0),
            partial(families.roi_align, mode="max"),
        ],
    ),
    "MMCV RoiAlign": _dialects("roi-mmcv", "roi-rotated", "roi-multi-enlarged"),
    "DCNv2": _dialects("conv-joint"),
    "DCNv3/v4": _dialects("plugin-dcnv3", "plugin-dcnv4"),
    "BEVFormer": _dialects("plugin-bev", "plugin-rotate"),
    "Sparse4D": _dialects("plugin-sparse4d"),
    "Resampler": _dialects("plugin-resampler"),
}
PATTERNS = ("Shared X", "Attention block", "Window", "Warp")
CUSTOM_NODES = tuple(
    title
    for title in FAMILIES | MORE_FAMILIES
    if title not in (*PATTERNS, "AffineGrid", "DeformConv", "RoiAlign")
)


@dataclass(frozen=True)
class Check:
    family: str
    name: str
    make: Callable  # () -> Case
    before: Callable | None = None  # the same, for the runtime's own kernel
    dynamic: bool = False
    padding: str = ""

    @property
    def row(self):
        """What the tables call it."""
        return f"{self.family} {self.padding}".strip()

    def __str__(self):
        return f"{self.family}, {self.name}"


@dataclass(frozen=True)
class Outcome:
    check: Check
    target: str | None  # None before the rewrite
    result: Result

    def __str__(self):
        return f"{self.check}, {self.target or 'before'}: {self.result}"


def checks(runtime):
    every = []
    for opset in runtime.opsets or [None]:
        every += [*matrix(opset, runtime.finite), *shapes(opset, runtime.finite)]
        every += other_families(opset)
    return [check for check in every if runtime.dynamic or not check.dynamic]


def _sampler(sizes, mode, padding, opset, finite):
    # Reflection brings a far point back, with all the error of its position.
    beyond = HOSTILE if not finite else OUTSIDE if padding == "reflection" else FAR
    return partial(sampler_case, sizes, mode, padding, opset, beyond=beyond)


def matrix(opset=None, finite=False):
    for rank, mode, padding in itertools.product(SIZES, MODES, PADDINGS):
        version = opset or STANDARD_FROM[rank]
        family, name = f"{rank}-D {mode}", f"{padding}, opset {version}"
        static = _sampler(SIZES[rank][:1], mode, padding, version, finite)
        # The standard leaves coordinates that are not finite open, so no kernel is held to them.
        before = static if finite else partial(static, beyond=FAR)
        yield Check(family, name, static, before, padding=padding)
        dynamic = _sampler(SIZES[rank], mode, padding, version, finite)
        yield Check("Dynamic", f"{family}, {name}", dynamic, dynamic=True)


def shapes(opset=None, finite=False):
    for title, (shape, points, kinds) in SHAPES.items():
        version, sizes = opset or STANDARD_FROM[len(shape)], [(shape, points)]
        for mode, padding in kinds:
            name = f"{title}, {mode}, {padding}, opset {version}"
            yield Check("Shapes", name, _sampler(sizes, mode, padding, version, finite))
        batches = [*sizes, ((shape[0] + 1, *shape[1:]), points)]
        dynamic = _sampler(batches, "linear", "zeros", version, finite)
        yield Check("Dynamic", f"{title}, batch only, opset {version}", dynamic, dynamic=True)
    spoiled = [] if finite else [SIZES[4][0]] * 3 + [SHAPES["many channels"][:2]]
    for mode, (shape, points) in zip(MODES * 2, spoiled):
        name = f"pixels not finite, {shape[1]} channels, {mode}, opset {opset or 16}"
        yield Check("Shapes", name, partial(spoiled_edges, shape, points, mode, opset or 16))


def other_families(opset=None):
    for title, (standard, variants) in (FAMILIES | MORE_FAMILIES).items():
        version = opset or standard
        for number, make in enumerate(variants, 1):
            name, static = f"model {number}, opset {version}", partial(make, [2], version)
            yield Check(title, name, static, static)
            yield Check("Dynamic", f"{title}, {name}", partial(make, [2, 3], version), dynamic=True)


def targets_of(runtime):
    """Those whose models must pass on the runtime."""
    return list(dict.fromkeys([runtime.target, "generic" if runtime.generic else runtime.target]))


def run(bench, selection, targets):
    """Try each check with each target. The target None stands for the model as it was."""
    for check in selection:
        case = flattened(check.make(), bench.runtime.most_axes)
        for target in targets:
            if target:
                yield Outcome(check, target, rewrite_and_judge(bench, case, target))
            elif check.before:
                yield Outcome(check, None, bench.judge(check.before()))


def rewrite_and_judge(bench, case, target, keep_native=False):
    opset, newest = case.model.opset_import[0].version, bench.runtime.newest_opset
    lower = newest if target == "generic" and newest and opset > newest else None
    integers = any(array.dtype.kind == "i" for array in case.runs[0].feed.values())
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(case.model, path := Path(folder, "in.onnx"))
        try:
            report = gsrewrite.rewrite_file(
                path, Path(folder, "out.onnx"), target=target, opset=lower, keep_native=keep_native
            )
        except gsrewrite.GsrewriteError as error:
            allowed = integers and target == "ncnn"  # which takes no integer input
            return Result("refused, allowed" if allowed else "refused", str(error))
        model = onnx.load(Path(folder, "out.onnx"))
    result = bench.judge(replace(case, model=model), coarse=target == "generic")
    notes = [*report.notes, *(note for sampler in report.samplers for note in sampler.notes)]
    # `generic` promises no placement, and a report may own up to a fallback.
    if result.verdict == "on CPU" and (target == "generic" or "CPU" in str(notes)):
        return replace(result, verdict="on CPU, allowed")
    return result
