"""Ways to say what a runtime gets wrong, and the faults that several runtimes share."""

from collections.abc import Callable, Set
from dataclasses import replace

from gsrewrite.operators.record import Use
from gsrewrite.targets.record import Gap, Verdict
from gsrewrite.targets.versions import Span

Test = Callable[[Use], object]


def gap(verdict: Verdict, op_type: str, which: str = "", test: Test = lambda use: True) -> Gap:
    """The nodes of one operator that pass the test."""
    what = f"{op_type} {which}".strip()
    return Gap(verdict, what, lambda use: use.op_type == op_type and bool(test(use)))


def before(version: str, found: Gap) -> Gap:
    return replace(found, versions=Span(before=version))


def from_opset(verdict: Verdict, op_type: str, opset: int) -> Gap:
    return gap(
        verdict, op_type, f"from opset {opset} on", lambda u: u.opset >= opset and not u.domain
    )


def unless_types(verdict: Verdict, op_type: str, named: str, types: Set[int]) -> Gap:
    return gap(verdict, op_type, f"with inputs that are not {named}", lambda u: u.types - types)


def only_4d(verdict: Verdict) -> Gap:
    return gap(verdict, "GridSample", "that is not 4-D", lambda use: use.rank != 4)


def omits(use: Use, attribute: str) -> bool:
    return use.attributes is not None and attribute not in use.attributes


def names_mode_anew(use: Use) -> bool:
    """Opset 20 renamed bilinear and bicubic."""
    return use.opset >= 20 and not use.domain and use.mode != "nearest" and not omits(use, "mode")


def pads_unevenly(use: Use) -> bool:
    pads = list(use.attributes["pads"].ints) if use.attributes and "pads" in use.attributes else []
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :]


MISREAD_MODES = gap(
    "wrong",
    "GridSample",
    "in linear or cubic mode from opset 20 on, which it reads as nearest",
    names_mode_anew,
)
REFLECTED_TIES = gap(
    "wrong",
    "GridSample",
    "in nearest mode with reflection, midway between two pixels",
    lambda use: (use.mode, use.padding) == ("nearest", "reflection"),
)
LONE_PIXEL = gap(
    "wrong",
    "AffineGrid",
    "that is aligned, with an axis that may have size 1",
    lambda use: use.aligned and use.lone_pixel,
)
OTHER_RANKS = gap(
    "rejected", "GridSample", "that is not 4-D or 5-D", lambda u: u.rank not in (4, 5)
)
CUBIC_VOLUMES = gap(
    "rejected", "GridSample", "in 5-D cubic mode", lambda use: (use.rank, use.mode) == (5, "cubic")
)
CONTRIB_VOLUMES = gap(
    "rejected", "GridSample", "of com.microsoft in 5-D", lambda use: use.domain and use.rank == 5
)
