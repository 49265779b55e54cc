"""Every custom sampler as its exporter writes it, with an answer that owes nothing to gsrewrite.

Each operator has one module, and a line in FAMILIES. The module defines:

CASES     name: a function from a `Draw` to a `Case`
TYPICAL   the name of the case that stands for the operator in slow tests
REFUSALS  fault: (the name of a case, an edit after which it must be refused)
MISFITS   the same, for edits after which it is another custom node, and stays; optional
"""

from functools import cache

import numpy as np

from tests.support.dialects import (
    affine_grid,
    attention,
    correlation,
    deform_conv,
    grid_sample,
    plugins,
    roi_align,
)
from tests.support.dialects.case import Draw

FAMILIES = {
    "grid": grid_sample,
    "affine": affine_grid,
    "corr": correlation,
    "attention": attention,
    "conv": deform_conv,
    "roi": roi_align,
    "plugin": plugins,
}

CASES = {
    f"{family}-{name}": make
    for family, module in FAMILIES.items()
    for name, make in module.CASES.items()
}
ONE_OF_EACH = [f"{family}-{module.TYPICAL}" for family, module in FAMILIES.items()]
REFUSALS = {
    f"{family}-{fault}": (f"{family}-{name}", edit)
    for family, module in FAMILIES.items()
    for fault, (name, edit) in module.REFUSALS.items()
}
MISFITS = {
    f"{family}-{fault}": (f"{family}-{name}", edit)
    for family, module in FAMILIES.items()
    for fault, (name, edit) in getattr(module, "MISFITS", {}).items()
}


@cache
def cached_case(name, variant=0, dtype=np.float32):
    return CASES[name](Draw(variant, dtype))
