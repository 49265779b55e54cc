"""Run each replacement alone, on points inside, on the edges and far outside the image."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gsrewrite.errors import Refusal
from gsrewrite.model import walk
from gsrewrite.model.tensors import FLOAT32, FLOATS, Array, Dim, Feeds, Tensor
from gsrewrite.operators import operator_of
from gsrewrite.operators.probing import Probe, in_half, stored
from gsrewrite.report import some
from gsrewrite.runtimes.runner import Runner, outputs_of
from gsrewrite.verification import regions
from gsrewrite.verification.compare import Difference, worst
from gsrewrite.verification.context import Context
from gsrewrite.verification.extract import compute, cut, declare, declare_as, tensor_in
from gsrewrite.verification.regions import Reference, Region

# A sampler with fewer is run again on others. Of these, about 50 lie at each edge of an axis and
# 35 beyond it, however many channels each point has.
_ENOUGH_POINTS = 512
_ANY_SIZE = 6  # for a dynamic size that no run of the model shows
_LONGEST_AXIS = 2**13  # that a hand-written sampler is expected to have


def check(context: Context) -> None:
    found = list(regions.find(context.original, context.rewritten))
    covered = {(region.scope, index) for region in found for index in region.samplers}
    sites = (site for site in context.original.found.sites if not context.is_kept(site))
    lost = [walk.label(site.proto) for site in sites if (site.scope, site.index) not in covered]
    left = {(s.scope, s.proto.output[0]): s for s in context.rewritten.found.sites if s.parsed}
    measured = cache(lambda: _measure(context, found))
    wrong = []
    broken = {}
    for region in context.progress(found, "Verifying samplers"):
        name = walk.label(region.root)
        site = left.get((region.new_scope, region.output))
        if site and context.is_kept(site):
            continue
        # The whole model shows whether ONNX Runtime must load it, or a runtime a native node.
        runners = [context.runners.best]
        if site or runners[0] not in (context.runners.own, context.runners.evaluator):
            runners.append(context.runners.evaluator)
        try:
            where, difference = _probe(context, region, _layout(context, region, measured), runners)
        except Refusal:  # the region's original nodes do not run alone
            lost.append(name)
            continue
        against = "NumPy reference" if region.lone else "original nodes"
        context.record("sampler", name, where or "nothing", against, difference)
        if not where:
            broken[name] = difference.fault
        elif difference.fault:
            wrong.append(name)
    if wrong:
        context.faults.append(
            f"a sampler is at fault: the replacement of {some(wrong)} differs from the original"
        )
    if broken:
        names = some(list(broken))
        error = next(iter(broken.values()))
        context.faults.append(f"the replacement of {names} does not run alone: {error}")
    if lost:
        context.notes.append(f"not compared alone, since it could not be cut out: {some(lost)}")


def _probe(
    context: Context, region: Region, layout: Feeds, runners: Sequence[Runner]
) -> tuple[str, Difference]:
    """Run the replacement on the first runner that can, and return where that was."""
    reference = Reference(region, layout, runners[0].info.half)
    probes = list(_draws(reference, layout))
    first = probes[0]
    inputs = [declare_as(region.new_scope, name, first.feeds[name]) for name in region.inputs]
    result = region.lone.result if region.lone else tensor_in(region.scope, region.output)
    output = declare(replace(result, name=region.output))
    part = cut(context.rewritten.source, region.new_scope, inputs, [output])
    for runner in runners:
        try:
            with runner.load(part, [first.feeds]) as session:
                results = [outputs_of(session, part, p.feeds)[region.output] for p in probes]
        except Refusal as error:
            failure = Difference(str(error))
            continue
        del session  # the reference needs the memory
        found = worst(reference.judge(p.feeds, y, p.longest) for p, y in zip(probes, results))
        if found.differs and any(reference.is_ill_conditioned(p.feeds) for p in probes):
            with suppress(Refusal):
                where = f"{context.runners.evaluator.title}, in float64"
                return where, worst(reference.judge_in_float64(part, p) for p in probes)
        return runner.info.where, found
    return "", failure


def _measure(context: Context, found: Sequence[Region]) -> Feeds:
    """Run the original once, for the sizes and the integers that the regions really get."""
    scope = context.original.main
    feeds = context.samples[0]
    names = [n for each in found if each.scope is scope and not each.lone for n in each.inputs]
    inner = [name for name in names if name not in feeds]
    for runner in dict.fromkeys([context.runners.fallback, context.runners.evaluator]):
        with suppress(Refusal):
            values = {**feeds, **(compute(context.original, runner, inner, feeds) if inner else {})}
            arrays = {name: np.asarray(values[name]) for name in names}
            floats = {n: _blank(x.shape, x.dtype) for n, x in arrays.items() if x.dtype.kind == "f"}
            return arrays | floats
    return {}


def _layout(context: Context, region: Region, measured: Callable[[], Feeds]) -> Feeds:
    """An array of the right shape and type for each input. Sizes and indices have real values."""
    if region.lone:  # its operator chooses the sizes that are open
        return {}
    tensors = [tensor_in(region.scope, name) for name in region.inputs]
    in_main = region.scope is context.original.main
    real = measured() if in_main and not all(map(_is_known, tensors)) else {}
    return {t.name: real[t.name] if t.name in real else _made_up(t) for t in tensors}


def _is_known(tensor: Tensor) -> bool:
    static = tensor.shape is not None and all(isinstance(size, int) for size in tensor.shape)
    return tensor.constant is not None or (static and tensor.dtype in FLOATS)


def _made_up(tensor: Tensor) -> Array:
    def value(size: Dim | None) -> int:
        if size is None or isinstance(size, int | np.integer):
            return _ANY_SIZE if size is None else size
        return int(size.factor * _ANY_SIZE ** len(size.names))

    if tensor.shape is None or tensor.container is not None:
        raise Refusal(f"the shape of '{tensor.name}' is not known")
    if tensor.constant is not None:
        return tensor.constant
    if tensor.content is not None:
        return stored(np.vectorize(value)(tensor.content), tensor.dtype)
    return _blank(list(map(value, tensor.shape)), stored(0, tensor.dtype or FLOAT32).dtype)


def _blank(shape: Sequence[int], dtype: np.dtype) -> Array:
    return np.broadcast_to(np.ones((), dtype), shape)


def _draws(reference: Reference, layout: Feeds) -> Iterator[Probe]:
    """As many sets of inputs as it takes to see enough points. They share their large images."""
    region = reference.region
    first = Probe(0)
    runs = 1
    for seed in itertools.count():
        if seed == runs:
            return
        probe = first.again(seed) if seed else first
        reused = set(probe.feeds)
        if region.lone:
            probe.feeds |= region.constants
            operator_of(region.lone).probe(probe, region.lone)
        elif solved := _draw_inputs(probe, reference, layout):
            # Points that move together, as in a window, count for less.
            runs = max(runs, min(math.ceil(_ENOUGH_POINTS / solved), 4))
        runs = max(runs, first.runs_for(_ENOUGH_POINTS))
        if reference.half:  # or the rounding of the inputs would count as an error
            probe.feeds |= {n: in_half(probe.feeds[n]) for n in region.inputs if n not in reused}
        yield probe


def _draw_inputs(probe: Probe, reference: Reference, layout: Feeds) -> int:
    """Let each sampler draw its operands, and solve for inputs that give them. Return how many."""
    region, model = reference.region, reference.model
    for name, like in layout.items():
        constant = tensor_in(region.scope, name).constant
        if constant is not None or regions.holds_sizes(like):
            probe.feeds[name] = like if constant is None else constant
    samplers = model.found.descriptions().get(model.main, {}).values()
    for sampler in samplers:
        operator_of(sampler).probe(probe, sampler)

    settled = {name for name in probe.feeds if name not in probe.pixels}
    targets = [name for name in model.main.producers if name in settled]
    if not samplers:  # a hand-written one rounds the positions in pixels
        targets = sorted(set(regions.rounded(model.main, model.main.order)))
    sources = regions.values_behind(model.main, targets)
    floats = [name for name, like in layout.items() if like.dtype.kind == "f"]
    free = [name for name in floats if name in sources - settled]
    for name, like in layout.items():
        if name in free:  # away from 0, in case it is a divisor
            probe.feeds[name] = probe.rng.uniform(0.5, 1, like.shape).astype(like.dtype)
        dtype = declare_as(region.scope, name, like).type.tensor_type.elem_type
        probe.values(Tensor(name, dtype), like.shape)
    # Of the other inputs only the shape is read, so they need not be copied to float64.
    blanks = {n: _blank(layout[n].shape, np.dtype(float)) for n in floats if n not in sources}

    def positions(changed: Feeds) -> list[Array]:
        return reference.compute(targets, {**probe.feeds, **blanks, **changed}, float64=True)

    wanted = []
    for name, now in zip(targets, positions({}) if targets else []):
        if samplers:
            wanted.append(np.resize(probe.feeds[name], now.size))
        else:
            images = [like for each, like in layout.items() if each not in free]
            wanted.append(_on_any_axis(probe, _axis_lengths(reference, images), now.size))
    solved = _solve(probe, positions, free, np.concatenate(wanted)) if free else 0
    probe.feeds = {name: probe.feeds[name] for name in layout}
    probe.pixels = [name for name in probe.pixels if name in layout and name not in free]
    return solved


def _axis_lengths(reference: Reference, images: Sequence[Array]) -> list[int]:
    """The lengths that a hand-written sampler's axes may have: its image's, or its bounds."""
    constants = (tensor.constant for tensor in reference.model.main.tensors.values())
    numbers = [x.item() for x in constants if x is not None and x.size == 1]
    numbers += [size for image in images for size in image.shape[1:]]
    return sorted({int(n) for n in numbers if 2 <= n <= _LONGEST_AXIS}) or [_ANY_SIZE]


def _on_any_axis(probe: Probe, sizes: Sequence[int], count: int) -> Array:
    """Positions in pixels, each meant for an axis of one of these lengths."""
    shape = [math.ceil(count / len(sizes))]
    positions = np.concatenate([probe.fractions(size, shape) * size - 0.5 for size in sizes])
    return probe.rng.permutation(positions)[:count]


def _solve(
    probe: Probe, positions: Callable[[Feeds], list[Array]], free: Sequence[str], wanted: Array
) -> int:
    """Set the free inputs so that the positions are the wanted ones. Return how many were set.

    Most positions are an affine function of one entry of an input. Two runs give its slope, and a
    third, with the entries numbered, tells which entry it is.
    """
    pending = np.ones(wanted.size, bool)
    count = 0
    queue: list[tuple[str, tuple[Any, ...]]]
    queue = [(name, (...,)) for name in sorted(free, key=lambda name: -probe.feeds[name].size)]
    for name, part in queue:
        if not pending.any():
            break
        values = probe.feeds[name].astype(np.float64)
        entries = values[part].flatten()

        def at(new: Array | int) -> Array:
            values[part] = np.resize(new, values[part].shape)  # noqa: B023
            return np.concatenate([x.ravel() for x in positions({name: values})])  # noqa: B023

        with np.errstate(all="ignore"):
            base = at(1)
            slope = at(2) - base
            number = (at(np.arange(entries.size) + 3) - base) / slope - 2
            affine = (np.abs(number - number.round()) < 1e-3) & (number.round() >= 0)
            points = np.flatnonzero(pending & affine & (number < entries.size - 0.5))
        pending[points] = False
        # Of the points that share an entry, the last decides. A steep one moves it least.
        points = probe.rng.permutation(points)[: 8 * entries.size]
        points = points[np.argsort(np.abs(slope[points]) * probe.rng.random(points.size))]
        chosen = number[points].round().astype(int)
        entries[chosen] = 1 + (wanted[points] - base[points]) / slope[points]
        count += np.unique(chosen).size
        largest = np.finfo(probe.feeds[name].dtype).max / 4
        values[part] = entries.clip(-largest, largest).reshape(values[part].shape)
        probe.feeds[name] = values.astype(probe.feeds[name].dtype)
        if len(part) == 1 and (slope[pending] != 0).any():  # as in x / z: try each coordinate alone
            short = [(axis, size) for axis, size in enumerate(values.shape) if 2 <= size <= 4]
            for axis, size in short:
                queue += [(name, (*[slice(None)] * axis, k, ...)) for k in range(size)]
    return count
