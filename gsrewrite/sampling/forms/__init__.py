"""The ways to compute samples, and the choice among them.

A form is a module with `applies`, `cost` and `build`. It gets each axis's positions, and owns its
layout and its tiles.
"""

from collections.abc import Sequence

from gsrewrite.emit.builder import Value
from gsrewrite.sampling import Lowered, Workload
from gsrewrite.sampling.forms import flat, planes, rows
from gsrewrite.sampling.taps import Axis, Mode, tap_count

FORMS = (flat, planes, rows)


def sample(image: Value, work: Workload, axes: Sequence[Axis], mode: Mode, dtype: int) -> Lowered:
    """Sample image (N, C, *sizes) at coordinates (N, 1, P), giving (N, C, P) of type `dtype`."""
    able = (form for form in FORMS if form.applies(image.builder, work, tap_count(axes, mode)))
    result: Lowered = min(able, key=lambda form: form.cost).build(image, work, axes, mode, dtype)
    return result
