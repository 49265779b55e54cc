"""Every custom sampler as its exporter writes it, with an answer that owes nothing to gsrewrite."""

import math
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx
from onnx import helper

from tests.support import make_model, missing, need, run


class Draw:
    """Random inputs in one of two sets of sizes. An axis that differs between them is dynamic."""

    def __init__(self, variant=0, dtype=np.float32):
        self.variant, self.dtype, self.rng = variant, dtype, np.random.default_rng(variant)

    def pick(self, *choices):
        return choices[self.variant]

    def uniform(self, shape, low=-1.0, high=1.0):
        return self.rng.uniform(low, high, shape).astype(self.dtype)


@dataclass
class Case:
    op: str  # as domain::name
    inputs: dict  # in order; None for an optional input that is left out
    attributes: dict
    expected: np.ndarray
    constants: list = field(default_factory=list)  # the inputs that are initializers

    @property
    def feeds(self):
        return {k: v for k, v in self.inputs.items() if v is not None and k not in self.constants}

    def node(self, output="y", name="sampler", **renamed):
        domain, _, op_type = self.op.rpartition("::")
        inputs = ["" if v is None else renamed.get(k, k) for k, v in self.inputs.items()]
        return helper.make_node(op_type, inputs, [output], name, domain=domain, **self.attributes)

    def model(self, opset=17, other=None) -> onnx.ModelProto:
        """The node alone, dynamic on every axis where the case `other` has another size."""

        def declare(name, array, like):
            sizes = enumerate(zip(array.shape, like.shape))
            return array.dtype, [a if a == b else f"{name}{axis}" for axis, (a, b) in sizes]

        other = other or self
        inputs = {k: declare(k, v, other.inputs[k]) for k, v in self.feeds.items()}
        _, shape = declare("y", self.expected, other.expected)
        outputs = {"y": (next(iter(self.inputs.values())).dtype, shape)}
        constants = {name: self.inputs[name] for name in self.constants}
        return make_model([self.node()], inputs, outputs, opset=opset, constants=constants)


def exact(array):
    return need("torch").from_numpy(array.astype(np.float64))


def torch_sample(x, grid, mode=0, padding=0, aligned=0):
    return need("torch").grid_sampler(exact(x), exact(grid), mode, padding, bool(aligned)).numpy()


def torch_affine(theta, size, aligned):
    return need("torch").affine_grid_generator(exact(theta), list(size), bool(aligned)).numpy()


def bilinear(image, y, x):
    """One point of an (H, W, ...) array, which is zero outside."""
    total = np.zeros(image.shape[2:])
    for row in (math.floor(y), math.floor(y) + 1):
        for column in (math.floor(x), math.floor(x) + 1):
            if 0 <= row < image.shape[0] and 0 <= column < image.shape[1]:
                weight = (1 - abs(y - row)) * (1 - abs(x - column))
                total += weight * image[row, column].astype(np.float64)
    return total


def native_deform_conv(x, w, offset, bias, mask, **attributes):
    """ONNX Runtime's own kernel, in float32."""
    inputs = {"x": x, "w": w, "offset": offset, "bias": bias, "mask": mask}
    feeds = {k: v.astype(np.float32) for k, v in inputs.items() if v is not None}
    names = [name if name in feeds else "" for name in inputs]
    node = helper.make_node("DeformConv", names, ["y"], **attributes)
    try:
        return run(make_model([node], feeds, {"y": (np.float32, None)}, opset=22), feeds)[0]
    except need("onnxruntime.capi.onnxruntime_pybind11_state").NotImplemented:
        return missing("an ONNX Runtime with DeformConv")


def test_the_bilinear_oracle_agrees_with_pytorch():
    draw = Draw()
    x, grid = draw.uniform((1, 3, 4, 6)), draw.uniform((1, 1, 50, 2), -1.5, 1.5)
    pixels = ((grid[0, 0].astype(np.float64) + 1) * [6, 4] - 1) / 2
    points = [bilinear(x[0].transpose(1, 2, 0), row, column) for column, row in pixels]
    np.testing.assert_allclose(np.transpose(points), torch_sample(x, grid)[0, :, 0], atol=1e-12)


UNDERSCORED = ("interpolation_mode", "padding_mode", "align_corners")
JOINED = ("interpolationmode", "paddingmode", "aligncorners")
SHORT = ("mode", "padding_mode", "align_corners")


def grid_sampler(op, rank, codes, draw, names=UNDERSCORED, attributes=None):
    """`codes` are PyTorch's (mode, padding, align_corners); `attributes` may spell them instead."""
    batch = draw.pick(2, 3)
    x = draw.uniform((batch, *draw.pick((3, 4, 5, 7), (2, 3, 6, 4))[: rank - 1]))
    grid = draw.uniform((batch, *draw.pick((4, 6, 2), (5, 2, 3))[: rank - 2], rank - 2), -1.4, 1.4)
    attributes = dict(zip(names, codes)) if attributes is None else attributes
    return Case(op, {"x": x, "grid": grid}, attributes, torch_sample(x, grid, *codes))


def spelled(op, rank, codes, **attributes):
    return partial(grid_sampler, op, rank, codes, attributes=attributes)


def bevformer(op, rank, codes, draw):
    case = grid_sampler(op, rank, codes, draw)
    x, grid = case.inputs["x"], 10 * case.inputs["grid"]
    expected = torch_sample(x, grid.astype(np.float64) / 10, *codes)
    return Case(op, {"x": x, "grid": np.moveaxis(grid, -1, 1).copy()}, case.attributes, expected)


def with_scalar_inputs(case, op, attributes, **scalars):
    """The same operation as PyTorch passes it through: its options are constant inputs."""
    inputs = case.inputs | {k: np.array(v, type(v)) for k, v in scalars.items()}
    return Case(op, inputs, attributes, case.expected, [*case.constants, *scalars])


def aten_sampler(op, rank, codes, draw, **attributes):
    mode, padding, aligned = codes
    case = grid_sampler(op, rank, codes, draw)
    return with_scalar_inputs(case, op, attributes, mode=mode, pad=padding, aligned=bool(aligned))


def affine_grid(op, rank, aligned, draw, size=None):
    """A given `size` is a constant; otherwise the size is an input."""
    constants = ["size"] if size else []
    size = size or draw.pick((2, 3, 4, 5, 7), (3, 1, 6, 2, 4))[:rank]
    theta = draw.uniform((size[0], rank - 2, rank - 1))
    inputs = {"theta": theta, "size": np.array(size, np.int64)}
    attributes = {"align_corners": 1} if aligned else {}
    return Case(op, inputs, attributes, torch_affine(theta, size, aligned), constants)


def aten_affine(op, rank, aligned, draw, **attributes):
    case = affine_grid(op, rank, aligned, draw)
    return with_scalar_inputs(case, op, attributes, aligned=bool(aligned))


def corr_sampler(radius, draw, channels=1, length=None):
    batch, height, width = draw.pick((2, 3, 5), (3, 4, 2))
    length = length or draw.pick(9, 6)
    volume = draw.uniform((batch, height, width, length))
    coords = draw.uniform((batch, channels, height, width), -radius - 2, length + radius + 1)
    coords = coords.astype(np.float32)  # whatever the volume's type
    coords[0, 0, 0, :2] = 0, length - 1
    expected = np.zeros((batch, 2 * radius + 1, height, width))
    for b, k, y, x in np.ndindex(expected.shape):
        place = float(coords[b, 0, y, x]) + k - radius
        expected[b, k, y, x] = bilinear(volume[b, y, x][None], 0, place)
    inputs = {"volume": volume, "coords": coords}
    return Case("gsrewrite::CorrSampler", inputs, {"radius": radius}, expected)


def attention(op, rank, index, draw, levels=None, **attributes):
    """`rank` is the output's. Given `levels` are constants; otherwise they are inputs."""
    constants = ["shapes", "starts"] if levels else []
    levels = levels or draw.pick([(4, 6), (2, 3), (1, 2)], [(5, 3), (3, 1), (2, 4)])
    *starts, length = np.cumsum([0] + [height * width for height, width in levels])
    (batch, queries), heads, size, points = draw.pick((2, 5), (3, 2)), 2, 4, 2
    value = draw.uniform((batch, length, heads, size))
    locations = draw.uniform((batch, queries, heads, len(levels), points, 2), -0.3, 1.3)
    weights = draw.uniform(locations.shape[:-1], 0, 0.4)
    expected = np.zeros((batch, queries, heads, size))
    for n, q, m, level, p in np.ndindex(weights.shape):
        (height, width), (x, y) = levels[level], locations[n, q, m, level, p].tolist()
        image = value[n, starts[level] :, m][: height * width].reshape(height, width, size)
        point = bilinear(image, y * height - 0.5, x * width - 0.5)
        expected[n, q, m] += weights[n, q, m, level, p] * point
    inputs = {"value": value, "shapes": np.array(levels, index), "starts": np.array(starts, index)}
    inputs |= {"locations": locations, "weights": weights}
    expected = expected if rank == 4 else expected.reshape(batch, queries, -1)
    return Case(op, inputs, attributes, expected, constants)


# Every pair is unequal, so that one read as (w, h) gives another result.
GEOMETRY = {"strides": [2, 1], "pads": [1, 2, 1, 2], "dilations": [1, 2]}
GROUPED = GEOMETRY | {"group": 2, "offset_group": 3}
PAIRS = {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 2]}
MMCV = PAIRS | {"groups": 2, "deform_groups": 3}
TENSORRT = PAIRS | {"group": 2, "deformable_group": 3}


def deform_conv(op, order, attributes, draw, meaning=GROUPED, kernel=(3, 2), fed=()):
    """`meaning` holds the same options as DeformConv's attributes. In `order`, "-" is no input."""
    order, (batch, *size) = order.split(), draw.pick((2, 6, 7), (3, 9, 5))
    reach = np.multiply(meaning.get("dilations", 1), np.subtract(kernel, 1)) + 1
    padded = size + np.reshape(meaning.get("pads", [0] * 4), (2, 2)).sum(axis=0)
    out = (padded - reach) // meaning.get("strides", 1) + 1
    taps = meaning.get("offset_group", 1) * math.prod(kernel)
    stored = Draw(0, draw.dtype)  # the same in both variants, as one model holds them
    arrays = {
        "x": draw.uniform((batch, 6, *size)),
        "w": stored.uniform((12, 6 // meaning.get("group", 1), *kernel), -0.3, 0.3),
        "offset": draw.uniform((batch, 2 * taps, *out), -2.5, 2.5),
        "bias": stored.uniform(12) if "bias" in order else None,
        "mask": draw.uniform((batch, taps, *out), 0, 1) if "mask" in order else None,
    }
    inputs = {name: arrays.get(name) for name in order}
    constants = [name for name in ("w", "bias") if name in order and name not in fed]
    return Case(op, inputs, attributes, native_deform_conv(**arrays, **meaning), constants)


def standard_conv(order, meaning, **options):
    return partial(deform_conv, "DeformConv", order, meaning, meaning=meaning, **options)


def torchvision_conv(op, use_mask, draw, **attributes):
    case = deform_conv(op, f"x w offset {'mask' if use_mask else '-'} bias", {}, draw)
    if not use_mask:  # torchvision passes a placeholder of rank 2
        case.inputs["-"] = np.zeros((len(case.inputs["x"]), 1), draw.dtype)
    scalars = dict(zip(("sh", "sw", "ph", "pw", "dh", "dw", "g", "og"), (2, 1, 1, 2, 1, 2, 2, 3)))
    return with_scalar_inputs(case, op, attributes, **scalars, use_mask=use_mask)


ATEN, FALLBACK = "org.pytorch.aten::", "org.pytorch.aten::ATen"
MMDEPLOY_ATTENTION = "mmdeploy::MMCVMultiScaleDeformableAttention"
NVIDIA_ATTENTION = "MultiscaleDeformableAttnPlugin_TRT"
DL4AGX_ATTENTION = "custom_op::MultiScaleDeformableAttentionPlugin"
LEVELS = [(4, 6), (2, 3), (1, 2)]
PLAIN, MODULATED = "x offset w", "x offset mask w"

GRID_SAMPLERS = {
    "microsoft": spelled(
        "com.microsoft::GridSample", 4, (2, 2, 1), **dict(zip(SHORT, ("bicubic", "reflection", 1)))
    ),
    "microsoft-defaults": spelled("com.microsoft::GridSample", 4, (0, 0, 0)),
    "mmcv": partial(grid_sampler, "mmcv::grid_sampler", 4, (0, 1, 1)),
    "mmcv-nearest": partial(grid_sampler, "mmcv::grid_sampler", 4, (1, 2, 0)),
    "mmdeploy-cubic": partial(grid_sampler, "mmdeploy::grid_sampler", 4, (2, 0, 0)),
    "mmdeploy-5d": partial(grid_sampler, "mmdeploy::grid_sampler", 5, (0, 2, 1)),
    "mmdeploy-defaults": spelled("mmdeploy::grid_sampler", 4, (0, 0, 0)),
    "3d": partial(grid_sampler, "GridSample3D", 5, (1, 1, 1)),
    "3d-renamed": spelled("GridSample3D", 5, (0, 0, 0), version=1, namespace=""),
    "3d-strings": spelled(
        "GridSample3D", 5, (0, 1, 1), **dict(zip(SHORT, ("linear", "border", 1)))
    ),
    "sampler": partial(grid_sampler, "GridSampler", 4, (0, 2, 1)),
    "sampler-joined": partial(grid_sampler, "GridSampler", 4, (1, 1, 1), names=JOINED),
    "sampler-plugin": partial(
        grid_sampler, "myonnx_plugin::GridSampler", 4, (0, 2, 1), names=JOINED
    ),
    "sampler-mode": partial(grid_sampler, "custom_domain::GridSampler", 4, (1, 2, 1), names=SHORT),
    "bevformer-2d": partial(bevformer, "GridSampler2DTRT", 4, (0, 0, 0)),
    "bevformer-2d2": partial(bevformer, "GridSampler2DTRT2", 4, (2, 1, 1)),
    "bevformer-3d": partial(bevformer, "GridSampler3DTRT", 5, (0, 2, 1)),
    "bevformer-3d2": partial(bevformer, "GridSampler3DTRT2", 5, (1, 0, 0)),
    "bevformer-old-2d": partial(bevformer, "GridSamplerTRT", 4, (0, 1, 0)),
    "bevformer-old-3d": partial(bevformer, "GridSamplerTRT", 5, (0, 0, 1)),
    "aten": partial(aten_sampler, ATEN + "grid_sampler", 4, (2, 1, 0)),
    "aten-5d": partial(aten_sampler, ATEN + "grid_sampler", 5, (0, 2, 1)),
    "aten-2d": partial(aten_sampler, ATEN + "grid_sampler_2d", 4, (1, 0, 1)),
    "aten-3d": partial(aten_sampler, ATEN + "grid_sampler_3d", 5, (0, 1, 0)),
    "fallback": partial(aten_sampler, FALLBACK, 4, (0, 2, 1), operator="grid_sampler"),
    "fallback-3d": partial(aten_sampler, FALLBACK, 5, (1, 0, 0), operator="grid_sampler_3d"),
    "fallback-old": partial(aten_sampler, "ATen", 4, (0, 1, 1), operator="grid_sampler"),
}
AFFINE_GRIDS = {
    "2d": partial(affine_grid, "AffineGrid", 4, 0),
    "3d": partial(affine_grid, "AffineGrid", 5, 1),
    "2d-constant": partial(affine_grid, "AffineGrid", 4, 1, size=(2, 3, 4, 6)),
    "3d-constant": partial(affine_grid, "AffineGrid", 5, 0, size=(2, 3, 4, 5, 6)),
    "own": partial(affine_grid, "gsrewrite::AffineGrid", 4, 1),
    "aten-2d": partial(aten_affine, ATEN + "affine_grid_generator", 4, 1),
    "aten-3d": partial(aten_affine, ATEN + "affine_grid_generator", 5, 0),
    "fallback": partial(aten_affine, FALLBACK, 4, 0, operator="affine_grid_generator"),
}
CORR_SAMPLERS = {
    "radius4": partial(corr_sampler, 4),
    "radius0": partial(corr_sampler, 0),
    "two-channels": partial(corr_sampler, 1, channels=2),
    "length1": partial(corr_sampler, 1, length=1),
}
ATTENTION = {
    "mmdeploy": partial(attention, MMDEPLOY_ATTENTION, 3, np.int64, im2col_step=64),
    "mmdeploy-constant": partial(attention, MMDEPLOY_ATTENTION, 3, np.int64, levels=LEVELS),
    "one-level": partial(attention, MMDEPLOY_ATTENTION, 3, np.int64, levels=[(3, 5)]),
    "nvidia": partial(attention, NVIDIA_ATTENTION, 4, np.int32),
    **{
        f"{domain}-constant": partial(
            attention, f"{domain}::{NVIDIA_ATTENTION}", 4, np.int32, levels=LEVELS
        )
        for domain in ("nvidia", "com.nvidia", "trt", "trt.plugins", "com.microsoft")
    },
    "dl4agx": partial(attention, DL4AGX_ATTENTION, 3, np.int32),
}
DEFORM_CONVS = {
    "standard": standard_conv("x w offset bias mask", GROUPED | {"kernel_shape": [3, 2]}),
    "defaults": standard_conv("x w offset", {}),
    "bias-only": standard_conv("x w offset bias", {"group": 3, "offset_group": 2}),
    "mask-only": standard_conv("x w offset - mask", {"pads": [0, 1, 2, 3]}),
    "depthwise": standard_conv("x w offset", {"group": 6, "offset_group": 6}),
    "pointwise": standard_conv("x w offset bias mask", {"strides": [1, 3]}, kernel=(1, 1)),
    "weights-fed": standard_conv("x w offset bias mask", GROUPED, fed=("w", "bias")),
    "mmcv": partial(
        deform_conv, "mmcv::MMCVDeformConv2d", PLAIN, MMCV | {"bias": 0, "im2col_step": 32}
    ),
    "mmcv-old": partial(deform_conv, "MMCVDeformConv2d", PLAIN, MMCV),
    "mmdeploy": partial(
        deform_conv, "mmdeploy::MMCVDeformConv2d", PLAIN, MMCV | {"padding": [1, 1, 2, 2]}
    ),
    "mmcv-modulated": partial(deform_conv, "mmcv::MMCVModulatedDeformConv2d", MODULATED, MMCV),
    "mmcv-modulated-old": partial(deform_conv, "MMCVModulatedDeformConv2d", MODULATED, MMCV),
    "mmdeploy-modulated": partial(
        deform_conv, "mmdeploy::MMCVModulatedDeformConv2d", MODULATED + " bias", MMCV
    ),
    "tensorrt": partial(deform_conv, "ModulatedDeformConv2d", MODULATED, TENSORRT),
    "tensorrt-bias": partial(
        deform_conv, "trt.plugins::ModulatedDeformConv2d", MODULATED + " bias", TENSORRT
    ),
    "torchvision": partial(torchvision_conv, "torchvision::deform_conv2d", True),
    "torchvision-no-mask": partial(torchvision_conv, "torchvision::deform_conv2d", False),
    "torchvision-fallback": partial(torchvision_conv, FALLBACK, True, operator="deform_conv2d"),
}
FAMILIES = {
    "grid": GRID_SAMPLERS,
    "affine": AFFINE_GRIDS,
    "corr": CORR_SAMPLERS,
    "attention": ATTENTION,
    "conv": DEFORM_CONVS,
}
CASES = {
    f"{family}-{name}": make for family, cases in FAMILIES.items() for name, make in cases.items()
}
