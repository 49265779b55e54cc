"""AffineGrid, and ATen's generator."""

from functools import partial

import numpy as np

from tests.support.dialects.case import ATEN, FALLBACK, Case, with_scalar_inputs
from tests.support.dialects.edits import fed, shaped, without
from tests.support.independent import torch_affine


def affine_case(op, rank, aligned, draw, size=None):
    """A given `size` is a constant; otherwise the size is an input."""
    constants = ["size"] if size else []
    size = size or draw.pick((2, 3, 4, 5, 7), (3, 1, 6, 2, 4))[:rank]
    theta = draw.uniform((size[0], rank - 2, rank - 1))
    inputs = {"theta": theta, "size": np.array(size, np.int64)}
    attributes = {"align_corners": 1} if aligned else {}
    return Case(op, inputs, attributes, torch_affine(theta, size, aligned), constants)


def aten_affine(op, rank, aligned, draw, **attributes):
    case = affine_case(op, rank, aligned, draw)
    return with_scalar_inputs(case, op, attributes, aligned=bool(aligned))


CASES = {
    "2d": partial(affine_case, "AffineGrid", 4, 0),
    "3d": partial(affine_case, "AffineGrid", 5, 1),
    "2d-constant": partial(affine_case, "AffineGrid", 4, 1, size=(2, 3, 4, 6)),
    "3d-constant": partial(affine_case, "AffineGrid", 5, 0, size=(2, 3, 4, 5, 6)),
    "own": partial(affine_case, "gsrewrite::AffineGrid", 4, 1),
    "aten-2d": partial(aten_affine, ATEN + "affine_grid_generator", 4, 1),
    "aten-3d": partial(aten_affine, ATEN + "affine_grid_generator", 5, 0),
    "fallback": partial(aten_affine, FALLBACK, 4, 0, operator="affine_grid_generator"),
}
TYPICAL = "3d-constant"

REFUSALS = {
    "no size": ("2d", without("size")),
    "a square theta": ("2d", shaped(theta=(2, 3, 3))),
    "a theta without a batch": ("2d", shaped(theta=(2, 3))),
    "a 3-D theta with a 2-D size": ("2d-constant", shaped(theta=(2, 3, 4))),
    "an alignment known only at run time": ("aten-2d", fed("aligned")),
}
