"""The forms that can compute a Sampling on a target, the likely fastest first."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

from gsrewrite.emit.graph import static_product
from gsrewrite.emit.profile import Profile, Tuning
from gsrewrite.model.tensors import FLOAT32, INT32, INT64
from gsrewrite.operators.base import NodeTraits
from gsrewrite.sampling.float16 import EXACT
from gsrewrite.sampling.forms import Form, point_by_point
from gsrewrite.sampling.forms.gather import Gather, Indexed
from gsrewrite.sampling.forms.native import Native
from gsrewrite.sampling.forms.ramps import Ramps, tiles_of
from gsrewrite.sampling.forms.whole_images import TILE
from gsrewrite.sampling.forms.window import Window, pixels_read
from gsrewrite.sampling.formula import INTERPOLATIONS
from gsrewrite.sampling.spec import Sampling
from gsrewrite.targets import Target, verdicts

MOST_RAMP_WORK = 2**31  # multiplications: points × pixels × channels
_MOST_GROUPS = 64
_MOST_TILES = 24
# Up to this many gathered or indexed elements, fewer nodes matter more than speed.
_SMALL = 2**18
_SHORT_ROW = 16  # channels
F = TypeVar("F", Gather, Window)

_NEVER = 2**31
_ROWS = {"rows_from": 1, "rows_reads": 0, "weigh_rows_from": 1}
# Changes to a plain Tuning, each of which wins on some runtime.
_LAYOUTS: list[dict[str, Any]] = [
    {"rows_from": _NEVER, "margin": False},
    {"rows_from": _NEVER},
    {"rows_from": _NEVER, "by_corner_from": 1},
    {"rows_from": _NEVER, "pack_up_to": 4},
    _ROWS,
    {**_ROWS, "weigh_rows_from": _NEVER},
    {**_ROWS, "by_corner_from": 1},
    {**_ROWS, "matmul_from": 32},
]


def candidates(s: Sampling, target: Target, opset: int, native: bool) -> list[Form]:
    """With `native`, the target's own GridSample may be used."""
    profile = target.profile
    indexed: list[Form] = [*_indexed(s, profile, opset)]
    if s.window and len(s.levels) > 1:
        return indexed
    points = point_by_point(s) if s.window else s
    natives: list[Form] = [*_native(points, target, opset)] if native else []
    ramps: list[Form] = []
    if not objection_to_ramps(points, profile):
        ramps.append(Ramps(**_layout(profile), masks=_has_where(profile, opset)))
    first = ramps if ramps and profile.prefers_gather_free and _has_few_images(points) else []
    ordered = first + natives if "GridSample" in profile.on_cpu else natives + first
    return list(dict.fromkeys(ordered + indexed + ramps))


def alternatives(s: Sampling, target: Target, opset: int, native: bool, usual: Form) -> list[Form]:
    """What to time against the usual form. Other tunings propose them, so all rules still hold."""
    profile = target.profile
    index_type = usual.index_type if isinstance(usual, Indexed) else INT32
    whole = candidates(s, target, opset, native)
    found: list[Form] = [form for form in whole if isinstance(form, Native)]
    if profile.finite_inputs:
        found += [form for form in whole if isinstance(form, Ramps)]
    plain = Tuning(margin=True, tile=profile.tuning.tile, most_tiles=profile.tuning.most_tiles)
    for layout in _LAYOUTS:
        forms = _indexed(s, replace(profile, tuning=replace(plain, **layout)), opset)
        found += [form for form in forms if form.index_type == index_type][:1]
    return [form for form in dict.fromkeys(found) if form != usual]


def tilings(s: Sampling, form: Gather | Window) -> list[Form]:
    """The form with fewer tiles and with more. A dynamic size may be too small for more."""
    counts = {math.ceil(form.tiles / 8), math.ceil(form.tiles / 2)}
    if _is_static(s):
        counts |= {min(form.tiles * factor, _MOST_TILES) for factor in (3, 8)}
    return [replace(form, tiles=count) for count in sorted(counts - {form.tiles})]


def _indexed(s: Sampling, profile: Profile, opset: int) -> Iterator[Gather | Window]:
    """The fastest form, and then the one that needs the fewest operators, in each type of index."""
    masks = _has_where(profile, opset)
    forms: list[Gather | Window] = [_window(s, profile, masks)] if s.window else []
    if not s.window or len(s.levels) == 1:
        points = point_by_point(s) if s.window else s
        plainest = Gather(outside=_outside(points, masks=True))
        forms += [_gather(points, profile, masks), _within_bound(points, profile, plainest)]
    for form in forms:
        length = _table_length(s, form)
        may_overflow = not 0 < length < 2**31 and profile.index_bits > 31
        types = [INT64] if may_overflow else [INT32, INT64]
        if 0 < length <= 2**24:  # float32 holds every whole number up to here
            types.append(FLOAT32)
        yield from (
            replace(form, index_type=each, float16=profile.may_run_float16) for each in types
        )


def _has_where(profile: Profile, opset: int) -> bool:
    return all(profile.allows(op, FLOAT32, opset) for op in ("Where", "Greater"))


def _gather(s: Sampling, profile: Profile, masks: bool) -> Gather:
    tuning, channels = profile.tuning, static_product(s.image["c"])
    reads = len(INTERPOLATIONS[s.mode][0]) ** s.rank * (static_product(s.terms) or 1)  # per point
    points = (static_product(s.coordinates["nh"]) or 1) * static_product(s.coordinates["p"])
    large = not (channels and 0 < points * reads * (channels + 2) <= _SMALL)
    few_channels = 0 < channels < tuning.weigh_rows_from
    rows = _reads_rows(s, reads, profile) and (large or not few_channels or _channels_last(s))
    weigh: Any = "planes"
    if rows and not few_channels:
        by_matmul = s.terms != 1 or reads * channels >= (tuning.matmul_from or math.inf)
        weigh = "matmul" if by_matmul and (s.mode != "nearest" or s.weights) else "rows"
    copied = large and weigh != "planes" and not _channels_last(s)  # so a zero entry is cheap
    by_corner = large and s.mode == "linear" and channels >= (tuning.by_corner_from or math.inf)
    form = Gather(rows, _outside(s, masks and not copied), weigh=weigh)
    form = replace(form, by_corner=by_corner and weigh != "matmul")

    # A copy of X pays only if more is read from it than it holds.
    pixels = static_product(sum(level.pixels for level in s.levels))
    reads_per_pixel = reads * static_product(s.coordinates["p"]) / (pixels or math.inf)
    has_lone_axis = any(1 in level.sizes for level in s.levels)
    if tuning.margin and s.padding == "zeros" and reads_per_pixel >= 1 and not has_lone_axis:
        padded = replace(form, outside="margin")
        # So does one that holds each pixel once for every corner, if the rows are short.
        longest = _SHORT_ROW if weigh == "matmul" and reads_per_pixel >= 8 else tuning.pack_up_to
        if large and s.mode == "linear" and 0 < channels <= longest:
            padded = replace(padded, rows=True, packed=2 if s.rank == 2 else 1)
        if _image_length(s, padded) <= _index_bound(profile):
            form = padded

    many_small_images = 8 * pixels < tuning.cache < static_product(s.image["nh"]) * pixels
    if form.outside == "mask" and channels == 1 and many_small_images:
        return _within_bound(s, profile, replace(form, by_image=not has_lone_axis))
    return _within_bound(s, profile, _tiled(s, profile, form, reads))


def _channels_last(s: Sampling) -> bool:
    return s.image.order.endswith("c")


def _window(s: Sampling, profile: Profile, masks: bool) -> Window:
    reads = math.prod(map(len, pixels_read(s)))
    rows = _reads_rows(s, reads, profile) and s.image["c"] != 1
    # The levels of a pyramid are copied into one table anyway, and so are rows.
    outside = _outside(s, masks and not rows)
    form = Window(rows, outside)
    if len(s.levels) == 1:  # a pyramid's table is larger than all that is read from it
        scattered = static_product(s.image["s"]) > 8 * reads  # so each read misses the cache
        form = _tiled(s, profile, form, 2 * reads if scattered else reads)
    return _within_bound(s, profile, form)


def _reads_rows(s: Sampling, reads: int, profile: Profile) -> bool:
    """A channels-last copy pays only if it is small beside what is read from it."""
    enough = profile.tuning.rows_reads * static_product(s.image["s"])
    few_reads = 0 < reads * static_product(s.coordinates["p"]) < enough
    many_channels = static_product(s.image["c"]) >= profile.tuning.rows_from
    return _channels_last(s) or (many_channels and not few_reads)


def _outside(s: Sampling, masks: bool) -> Any:
    """A sum of terms cannot be masked afterwards."""
    return "zero entry" if s.padding == "zeros" and (s.terms != 1 or not masks) else "mask"


def _tiled(s: Sampling, profile: Profile, form: F, reads: int) -> F:
    """A dynamic batch counts as 1."""
    at, tuning = s.coordinates, profile.tuning
    points = (static_product(at["nh"]) or 1) * (static_product(at["p"]) or s.usual_points)
    wanted = math.ceil(points * reads * (static_product(s.image["c"]) + 2) / tuning.tile)
    cheap = isinstance(form, Gather) and form.weigh != "planes" and not form.by_corner
    most, images = _MOST_TILES if cheap else tuning.most_tiles, static_product(at["nh"]) or 1
    if images < min(wanted, most):  # each image is cut into as many tiles
        wanted, most = round(wanted / images) * images, most // images * images
    return replace(form, tiles=max(min(wanted, most), 1))


def _index_bound(profile: Profile) -> int:
    return 1 << min(profile.preferred_index_bits or profile.index_bits, profile.index_bits)


def _within_bound(s: Sampling, profile: Profile, form: F) -> F:
    """Leave images out of the index, and then channels too, until it fits the target's bound."""
    batch, bound = static_product(s.image["n"]), _index_bound(profile)
    if _table_length(s, form) <= bound:
        return form
    for each in (form, replace(form, rows=True)):
        groups = math.ceil(batch / max(bound // _image_length(s, each), 1))
        cut = replace(each, groups=groups)
        if groups <= _MOST_GROUPS and _table_length(s, cut) <= bound:
            return cut
    return form


def _image_length(s: Sampling, form: Gather | Window, alone: bool = False) -> int:
    """The entries that one image has in the table, or 0 if that is dynamic."""
    pixels = static_product(s.image["s"])
    if form.outside == "margin":
        width = 2 * len(INTERPOLATIONS[s.mode][0])
        pixels = sum(static_product(*(size + width for size in x.sizes)) for x in s.levels)
    elif form.outside == "zero entry" and pixels:
        pixels += 1
    without_channels = form.rows or _channels_last(s) or (alone and s.image["h"] == 1)
    return pixels * static_product(s.image["h"], 1 if without_channels else s.image["c"])


def _table_length(s: Sampling, form: Gather | Window) -> int:
    images = math.ceil(static_product(s.image["n"]) / form.groups)
    return images * _image_length(s, form, alone=images == 1)


def objection_to_ramps(s: Sampling, profile: Profile) -> str | None:
    at, sizes = s.coordinates, [size for level in s.levels for size in level.sizes]
    if not _is_static(s):
        return "needs static shapes"
    if s.dtype != FLOAT32 or at.value.dtype != FLOAT32:
        return "needs float16 or float32"
    pixels = sum(static_product(level.terms, level.pixels) for level in s.levels)
    if (work := static_product(at["nhp"], s.image["c"]) * pixels) > MOST_RAMP_WORK:
        return f"would take {work:.1e} multiplications, past its bound of {MOST_RAMP_WORK:.1e}"
    if (longest := max(map(static_product, sizes))) > EXACT:
        return f"takes axes of up to {EXACT} pixels, not {longest}"
    return None


def _is_static(s: Sampling) -> bool:
    sizes = [*s.image.sizes.values(), *s.coordinates.sizes.values()]
    return bool(static_product(*sizes, *(level.pixels for level in s.levels)))


def _has_few_images(s: Sampling) -> bool:
    """With more, RKNN leaves more of the ramps to the CPU than one GridSample would be."""
    longest = max(static_product(size) for level in s.levels for size in level.sizes)
    lines = static_product(s.image["cs"]) == longest
    return static_product(s.coordinates["nh"]) <= (2 * TILE if lines else 512 // tiles_of(s))


def _layout(profile: Profile) -> dict[str, Any]:
    by_clip = profile.reflect_by_clip or ("Floor", FLOAT32) not in profile.operators
    return {"reflect_by_clip": by_clip, "rank4_reshapes_only": profile.rank4_reshapes_only}


def _native(s: Sampling, target: Target, opset: int) -> Iterator[Native]:
    """Reflection can be done beforehand, which leaves border padding to all modes but cubic."""
    if s.dtype != FLOAT32 or s.coordinates.value.dtype != FLOAT32 or s.rank > 3:
        return
    profile = target.profile
    has_ramps = profile.prefers_gather_free and _is_static(s)
    nodes = [Native(**_layout(profile), padding=s.padding)]
    if has_ramps:
        edge = "border" if s.padding == "reflection" and s.mode != "cubic" else s.padding
        nodes.append(replace(nodes[0], padding=edge))
        if s.mode != "cubic" or all(static_product(n) > 2 for x in s.levels for n in x.sizes):
            nodes.append(replace(nodes[1], prepared=True))
    forms = [replace(node, rank=max(s.rank, 2) + 2) for node in nodes]
    if s.rank == 3 and (has_ramps or s.mode == "linear"):
        forms += [replace(node, depth="channels" if has_ramps else "rows") for node in nodes]

    usable = ("runs", "cpu") if "GridSample" in profile.on_cpu else ("runs",)
    for form in forms:
        # Where the standard node will not do, a target that leans on its own may know Microsoft's.
        domains = [""] if opset >= (16 if form.rank == 4 else 20) else []
        domains += ["com.microsoft"] if target.prefers_native and form.rank == 4 else []
        for domain in domains:
            traits = NodeTraits("GridSample", {FLOAT32}, form.rank, s.mode, form.padding, s.aligned)
            traits = replace(traits, prepared=form.prepared, domain=domain, opset=opset)
            traits = replace(traits, dynamic=not _is_static(s))
            if verdicts.judge_traits(target, verdicts.as_written(traits)).verdict in usable:
                yield replace(form, domain=domain)
                break
