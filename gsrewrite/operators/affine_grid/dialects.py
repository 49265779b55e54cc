from typing import Any

from gsrewrite.errors import Refusal
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import INT32, INT64, UNKNOWN, Tensor
from gsrewrite.operators.affine_grid.description import AffineGrid
from gsrewrite.operators.contract import floating, ignored, inputs, scalar, shaped, whole
from gsrewrite.operators.record import Dialect, Reading


def standard(node: Node) -> Reading:
    theta, size = inputs(node, "theta size")
    grid = _affine_grid(node, theta, size, node.attribute("align_corners", 0))
    return Reading(
        grid, ignored(node, "align_corners"), standard=not node.domain and node.opset >= 20
    )


def aten(node: Node) -> Reading:
    theta, size, aligned = inputs(node, "theta size align_corners")
    grid = _affine_grid(node, theta, size, scalar("align_corners", aligned))
    return Reading(grid, ignored(node, "operator overload_name"))


def _affine_grid(node: Node, theta: Tensor, size: Tensor, aligned: Any) -> AffineGrid:
    theta, size = shaped("theta", theta, None, None, None), shaped("size", size, None)
    hints = (
        (theta.static(1), 0),
        (theta.static(2), 1),
        (size.static(0), 2),
        (node.outputs[0].rank, 2),
    )
    rank = next((known - extra for known, extra in hints if known is not None), None)
    if rank not in (2, 3) or size.dtype not in (INT32, INT64, UNKNOWN):
        raise Refusal("it needs a theta of shape (N, 2, 3) or (N, 3, 4), and a size of integers")
    size = shaped("size", size, rank + 2)
    fixed = [] if size.content is None else size.content.tolist()
    if any(isinstance(entry, int) and entry < 0 for entry in fixed):
        raise Refusal("its size has a negative entry")
    theta = shaped("theta", floating("theta", theta), None, rank, rank + 1)
    return AffineGrid(theta, size, rank, bool(whole("align_corners", aligned, 0, 1)))


NAMES: dict[str, Dialect] = {"AffineGrid": standard, "aten::affine_grid_generator": aten}
