"""The sizes that convolving, pooling and resizing give, where runtimes agree on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gsrewrite.model.inference.sizes import Rule, Sizes, entries, option
from gsrewrite.model.inference.symbolic import floor_divide
from gsrewrite.model.nodes import Node
from gsrewrite.model.tensors import Dim, Symbolic, Tensor, product


@dataclass(frozen=True)
class Kernel:
    """How a kernel moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int
    auto_pad: str

    @property
    def extent(self) -> int:
        return self.dilation * (self.size - 1) + 1

    @property
    def same(self) -> bool:
        return self.auto_pad in ("SAME_UPPER", "SAME_LOWER")


def kernels(node: Node, kernel: Any) -> list[Kernel]:
    rank, auto_pad = len(kernel), node.attribute("auto_pad") or "NOTSET"
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads") or [0] * 2 * rank
    assert auto_pad == "NOTSET" or not any(pads)  # runtimes differ on which of the two counts
    axes = list(zip(kernel, strides, dilations, pads[:rank], pads[rank:], strict=True))
    assert all(isinstance(number, int) for axis in axes for number in axis)
    return [Kernel(size, s, d, before, after, auto_pad) for size, s, d, before, after in axes]


def _count(size: Dim, k: Kernel) -> Dim | None:
    """How many whole windows fit."""
    spare = k.stride - 1 if k.same else k.before + k.after - k.extent + k.stride
    if isinstance(size, Symbolic):
        return floor_divide(size, spare, k.stride) if k.stride > 0 else None
    return count if (count := (size + spare) // k.stride) > 0 else None


def _pooled(size: Dim, k: Kernel, ceil_mode: bool) -> Dim | None:
    count = _count(size, k)
    if k.same:
        return None if k.dilation > 1 or (ceil_mode and k.size < k.stride) else count
    if not ceil_mode:
        return count
    if not isinstance(size, int):
        return count if k.stride == 1 and k.after < k.extent else None
    room = k.before + size + k.after - k.extent
    last = -(-room // k.stride)
    # Some keep a last window that starts in the padding, and some drop it.
    if room <= -k.stride or last * k.stride >= k.before + size:
        return None
    return None if k.auto_pad == "VALID" and last + 1 != count else last + 1


def _pool(node: Node, x: Tensor) -> Sizes:
    axes = zip(x.dims[2:], kernels(node, node.attribute("kernel_shape")), strict=True)
    return [*x.dims[:2], *(_pooled(size, k, node.attribute("ceil_mode", 0)) for size, k in axes)]


def _filters(node: Node, x: Tensor) -> tuple[Any, ...]:
    """The shape of the weights, of which the attributes may know more."""
    weights = node.input(3 if node.op_type == "QLinearConv" else 1)
    shape = (weights and weights.shape) or (None,) * len(x.dims)
    return (*shape[:2], *(node.attribute("kernel_shape") or shape[2:]))


def _conv(node: Node, x: Tensor) -> Sizes:
    channels, _, *kernel = _filters(node, x)
    axes = zip(x.dims[2:], kernels(node, kernel), strict=True)
    return [x.dims[0], channels, *(_count(size, k) for size, k in axes)]


def _transposed(size: Dim, k: Kernel, extra: int) -> Dim | None:
    if k.same:
        return None if extra or k.extent < k.stride else product([size, k.stride])
    more = k.extent + extra - k.before - k.after - k.stride
    if isinstance(size, Symbolic):
        return None if more else product([size, k.stride])
    return size * k.stride + more


def _conv_transpose(node: Node, x: Tensor) -> Sizes:
    _, per_group, *kernel = _filters(node, x)
    channels = per_group and product([per_group, node.attribute("group", 1)])
    if sizes := node.attribute("output_shape"):
        assert len(sizes) == len(kernel)
        return [x.dims[0], channels, *sizes]
    extras = node.attribute("output_padding") or [0] * len(kernel)
    axes = zip(x.dims[2:], kernels(node, kernel), extras, strict=True)
    return [x.dims[0], channels, *(_transposed(*axis) for axis in axes)]


def _unpool(node: Node, x: Tensor) -> Sizes:
    if node.input(2) is not None:
        return entries(node.input(2))
    axes = zip(x.dims[2:], kernels(node, node.attribute("kernel_shape")), strict=True)
    return [*x.dims[:2], *(_transposed(size, k, 0) for size, k in axes)]


def _scaled(size: Dim, scale: float | None) -> Dim | None:
    """In float32, where 10 × 0.7 is 7. OpenVINO adds a little to the scale first."""
    if scale is None:
        return None
    if scale == int(scale):
        return product([size, int(scale)])
    if isinstance(size, Symbolic):
        return None
    with np.errstate(all="ignore"):
        low, high = (int(np.float32(size) * (np.float32(scale) + np.float32(e))) for e in (0, 1e-6))
    return low if low == high else None


def _resize(node: Node, x: Tensor) -> Sizes:
    found = [] if node.input(3) is None else entries(node.input(3))
    if found and node.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        found = [None] * len(found)  # OpenVINO ignores the policy
    if found and "axes" not in node.attributes:
        return found  # even if the rank of x is unknown
    axes = node.attribute("axes") or range(len(x.dims))
    found = found or [_scaled(x.dims[a], s) for a, s in zip(axes, _scales(node), strict=True)]
    sizes: list[Dim | None] = list(x.dims)
    for axis, size in zip(axes, found, strict=True):
        sizes[axis] = size
    return sizes


def _scales(node: Node) -> list[float | None]:
    """Where an axis is cropped, the standard scales the crop, and ONNX Runtime the whole axis."""
    scales = option(node, "scales", 2 if node.opset >= 11 else 1) or []
    if node.attribute("coordinate_transformation_mode") != "tf_crop_and_resize":
        return scales
    roi = entries(node.input(1))
    spans = zip(roi[: len(scales)], roi[len(scales) :], strict=True)
    return [scale if span == (0, 1) else None for scale, span in zip(scales, spans)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv"], _conv),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    "ConvTranspose": _conv_transpose,
    "MaxUnpool": _unpool,
}
