"""What is tried on every runtime, before the rewrite and after it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import gsrewrite
from tests.conformance import families
from tests.conformance.judge import Result, judge
from tests.conformance.samplers import sampler_case, spoiled_edges
from tests.support import MODES, NEWEST_OPSET, PADDINGS, op_types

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
    "AffineGrid": (20, [families.affine_grid, partial(families.affine_grid, sizes=(3, 4, 5))]),
    "CorrSampler": (17, [families.corr_sampler]),
    "Attention node": (
        17,
        [families.attention_node, partial(families.attention_node, queries=1031)],
    ),
    "Attention block": (17, [families.attention_block]),
    "DeformConv": (19, [families.deform_conv, partial(families.deform_conv, groups=1)]),
}


@dataclass(frozen=True)
class Check:
    column: str  # in the table
    name: str
    make: Callable  # () -> Case
    before: Callable | None = None  # the same, for the runtime's own kernel
    dynamic: bool = False
    padding: str = ""

    def __str__(self):
        return f"{self.column}, {self.name}"


@dataclass(frozen=True)
class Outcome:
    check: Check
    target: str | None  # None before the rewrite
    result: Result

    def __str__(self):
        return f"{self.check}, {self.target or 'before'}: {' '.join(self.result)}"


def checks(runtime):
    every = []
    for opset in runtime.opsets or [None]:
        every += [*matrix(opset), *shapes(opset), *other_families(opset)]
    return [check for check in every if runtime.dynamic or not check.dynamic]


def matrix(opset=None):
    for rank, mode, padding in itertools.product(SIZES, MODES, PADDINGS):
        version = opset or STANDARD_FROM[rank]
        column, name = f"{rank}-D {mode}", f"{padding}, opset {version}"
        static = partial(sampler_case, SIZES[rank][:1], mode, padding, version)
        # The standard leaves coordinates that are not finite open, so no kernel is held to them.
        yield Check(column, name, static, partial(static, hostile=False), padding=padding)
        dynamic = partial(sampler_case, SIZES[rank], mode, padding, version)
        yield Check("Dynamic", f"{column}, {name}", dynamic, dynamic=True)


def shapes(opset=None):
    for title, (shape, points, kinds) in SHAPES.items():
        version, sizes = opset or STANDARD_FROM[len(shape)], [(shape, points)]
        for mode, padding in kinds:
            name = f"{title}, {mode}, {padding}, opset {version}"
            yield Check("Shapes", name, partial(sampler_case, sizes, mode, padding, version))
        batches = [*sizes, ((shape[0] + 1, *shape[1:]), points)]
        dynamic = partial(sampler_case, batches, "linear", "zeros", version)
        yield Check("Dynamic", f"{title}, batch only, opset {version}", dynamic, dynamic=True)
    for mode, (shape, points) in zip(MODES * 2, [SIZES[4][0]] * 3 + [SHAPES["many channels"][:2]]):
        name = f"pixels not finite, {shape[1]} channels, {mode}, opset {opset or 16}"
        yield Check("Shapes", name, partial(spoiled_edges, shape, points, mode, opset or 16))


def other_families(opset=None):
    for title, (standard, variants) in FAMILIES.items():
        version = opset or standard
        for number, make in enumerate(variants, 1):
            name, static = f"model {number}, opset {version}", partial(make, [2], version)
            yield Check(title, name, static, static)
            yield Check("Dynamic", f"{title}, {name}", partial(make, [2, 3], version), dynamic=True)


def run(runtime, python, selection, targets):
    """Try each check with each target. The target None stands for the model as it was."""
    outcomes, waiting = [], []
    for check in selection:
        original = check.make()
        for target in dict.fromkeys(targets):
            if target is None:
                waiting += [(check, None, check.before())] if check.before else []
                continue
            try:
                model = gsrewrite.rewrite(original.model, target=target)
                waiting.append((check, target, replace(original, model=model)))
            except gsrewrite.GsrewriteError as error:
                outcomes.append(Outcome(check, target, Result("refused", str(error))))

    # Two targets often give the same model.
    keys = [(check, case.model.SerializeToString()) for check, _, case in waiting]
    distinct = {key: case for key, (_, _, case) in zip(keys, waiting)}
    results = dict(zip(distinct, judge(list(distinct.values()), runtime.runner, python)))
    return outcomes + [Outcome(c, t, results[key]) for key, (c, t, _) in zip(keys, waiting)]


def run_kept(runtime, python):
    """Try each node that keep_native leaves for the runtime's target, in each version it has."""
    kept, last = {}, min(22, NEWEST_OPSET)
    for check in [
        *matrix(16),
        *matrix(20),
        *matrix(last),
        *other_families(),
        *other_families(last),
    ]:
        if check.before:
            case = check.before()
            model = gsrewrite.rewrite(case.model, target=runtime.target, keep_native=True)
            if op_types(model) & {"GridSample", "AffineGrid", "DeformConv"}:
                kept[check] = replace(case, model=model)
    results = judge(list(kept.values()), runtime.runner, python)
    return [Outcome(check, "kept native", result) for check, result in zip(kept, results)]
