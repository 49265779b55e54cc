from gsrewrite.model.tensors import INT64
from gsrewrite.operators.affine_grid.description import AffineGrid
from gsrewrite.operators.probing import SIZES, Probe, entries_or


def draw(probe: Probe, affine: AffineGrid) -> None:
    batch = affine.theta.static(0) or entries_or(affine.size, [2] * (affine.rank + 2))[0]
    probe.values(affine.theta, [batch, affine.rank, affine.rank + 1])
    probe.put(affine.size, entries_or(affine.size, [batch, 1, *SIZES[: affine.rank]]), INT64)
