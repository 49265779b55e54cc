"""The nodes that are one plugin each: DCNv3, DCNv4, BEVFormer's, Sparse4D's and TensorFlow's."""

import math
from functools import partial

import numpy as np

from tests.support.dialects.case import Case
from tests.support.dialects.edits import attributes, shaped, without
from tests.support.independent import bilinear

V3 = "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w offset_scale"
V4 = "kh kw sh sw ph pw dh dw offscale"


def dcn_case(version, geometry, draw, hollow=0):
    (kh, kw, sh, sw, ph, pw, dh, dw, scale), groups, depth = geometry, 2, 4
    batch, height, width = draw.pick((2, 5, 7), (3, 8, 6))
    rows = (height + 2 * ph - dh * (kh - 1) - 1) // sh + 1
    columns = (width + 2 * pw - dw * (kw - 1) - 1) // sw + 1
    taps = [t for t in np.ndindex(kw, kh) if not (hollow and t == (kw // 2, kh // 2))]
    x, lead = draw.uniform((batch, height, width, groups, depth)), (batch, rows, columns)
    offset = draw.uniform((*lead, groups, len(taps), 2), -2.5, 2.5)
    mask, expected = (
        draw.uniform((*lead, groups, len(taps)), 0, 0.3),
        np.zeros((*lead, groups, depth)),
    )
    cx, cy = dw * (kw - 1) // 2, dh * (kh - 1) // 2
    for place in np.ndindex(mask.shape):
        (n, row, column, g, tap), (dx, dy) = place, offset[place].tolist()
        px = column * sw - pw + cx + (taps[tap][0] * dw - cx + dx) * scale
        py = row * sh - ph + cy + (taps[tap][1] * dh - cy + dy) * scale
        expected[place[:4]] += mask[place] * bilinear(x[n, :, :, g], py, px)

    inputs = {"x": x.reshape(batch, height, width, -1)}
    options = {"group": groups, "group_channels": depth, "remove_center": hollow}
    if version == 3:
        inputs |= {"offset": offset.reshape(*lead, -1), "mask": mask.reshape(*lead, -1)}
        op, options = (
            "mmdeploy::TRTDCNv3",
            options | dict(zip(V3.split(), geometry), im2col_step=256),
        )
    else:
        both = np.concatenate([offset.reshape(*lead, groups, -1), mask], -1).reshape(*lead, -1)
        inputs["offset"] = np.concatenate([both, draw.uniform((*lead, -both.shape[-1] % 8))], -1)
        op, options = "custom_op::DCNv4_Plugin", options | dict(zip(V4.split(), geometry), step=256)
    return Case(op, inputs, options, expected.reshape(*lead, -1))


def bev_case(op, anchors, draw, fed=False):
    levels = draw.pick([(4, 6), (2, 3)], [(5, 3), (3, 2)]) if fed else [(4, 6), (2, 3)]
    (batch, queries), heads, depth, points = draw.pick((2, 5), (3, 7)), 2, 4, 4
    starts = np.cumsum([0] + [height * width for height, width in levels])
    value = draw.uniform((batch, starts[-1], heads, depth))
    reference = draw.uniform((batch, queries, anchors, 2), -0.2, 1.2)
    offsets = draw.uniform((batch, queries, heads, len(levels), points, 2), -2, 2)
    logits, expected = (
        draw.uniform(offsets.shape[:-1], -2, 2),
        np.zeros((batch, queries, heads, depth)),
    )
    for n, q, m, level, p in np.ndindex(logits.shape):
        height, width = levels[level]
        x, y = (
            reference[n, q, p % anchors] * np.float64([width, height]) + offsets[n, q, m, level, p]
        )
        image = value[n, starts[level] : starts[level + 1], m].reshape(height, width, depth)
        powers = np.exp(logits[n, q, m].astype(float))
        expected[n, q, m] += powers[level, p] / powers.sum() * bilinear(image, y - 0.5, x - 0.5)
    inputs = {
        "value": value,
        "shapes": np.int32(levels),
        "reference": reference.reshape(batch, queries, 1, -1),
    }
    inputs |= {
        "offsets": offsets.reshape(batch, queries, heads, -1),
        "logits": logits.reshape(batch, queries, heads, -1),
    }
    return Case(op, inputs, {}, expected, [] if fed else ["shapes"])


def rotate_case(op, nearest, draw):
    image = draw.uniform((3, *draw.pick((6, 9), (8, 5))))
    angle, centre = draw.uniform(() if nearest else (1,), 20, 70), draw.uniform(2, 2, 4)
    expected, turn = np.zeros(image.shape), -math.radians(angle.item())
    for row, column in np.ndindex(image.shape[1:]):
        moved = complex(*(np.add((column, row), 0.5) - centre)) * complex(
            math.cos(turn), -math.sin(turn)
        )
        x, y = np.add((moved.real, moved.imag), centre) - 0.5
        expected[:, row, column] = bilinear(
            image.transpose(1, 2, 0), *((round(y), round(x)) if nearest else (y, x))
        )
    return Case(
        op, {"image": image, "angle": angle, "centre": centre}, {"interpolation": nearest}, expected
    )


def sparse4d_case(draw, fed=False):
    shapes = np.int32([[(4, 6), (2, 3)], [(3, 5), (2, 2)], [(5, 2), (1, 3)]])
    areas, (batch, anchors), points, groups, depth = (
        shapes.prod(-1),
        draw.pick((2, 5), (3, 4)),
        3,
        2,
        4,
    )
    starts = (areas.cumsum().reshape(areas.shape) - areas).astype(np.int32)
    feat = draw.uniform((batch, areas.sum(), groups, depth))
    locations = draw.uniform((batch, anchors, points, len(shapes), 2), -0.2, 1.2)
    locations[0, 0, 0] = [(0, 0.5), (0.5, 1), (0.001, 0.5)]
    weights = draw.uniform((*locations.shape[:-1], 2, groups), 0, 0.3)
    expected = np.zeros((batch, anchors, groups, depth))
    for n, a, p, camera, level, g in np.ndindex(weights.shape):
        (x, y), (height, width) = locations[n, a, p, camera].tolist(), shapes[camera, level]
        image = feat[n, starts[camera, level] :, g][: height * width].reshape(height, width, depth)
        if 0 < x < 1 and 0 < y < 1:
            point = bilinear(image, y * height - 0.5, x * width - 0.5)
            expected[n, a, g] += weights[n, a, p, camera, level, g] * point
    inputs = {"feat": feat.reshape(batch, -1, groups * depth), "shapes": shapes, "starts": starts}
    inputs |= {"locations": locations, "weights": weights}
    constants = [] if fed else ["shapes", "starts"]
    return Case(
        "custom::DeformableAttentionAggrPlugin",
        inputs,
        {},
        expected.reshape(batch, anchors, -1),
        constants,
    )


def resampler_case(op, axes, draw):
    batch, height, width, *points = draw.pick((2, 6, 7, 4, 5), (3, 4, 9, 2, 3))
    data = draw.uniform((batch, height, width, 3))
    warp = draw.uniform((batch, *points[:axes], 2), -2, 9)
    expected = np.zeros((*warp.shape[:-1], 3))
    for place in np.ndindex(warp.shape[:-1]):
        expected[place] = bilinear(data[place[0]], *warp[place].tolist()[::-1])
    return Case(op, {"data": data, "warp": warp}, {}, expected)


UNEQUAL = (3, 2, 2, 1, 1, 2, 1, 2, 1.5)
CASES = {
    "dcnv3": partial(dcn_case, 3, UNEQUAL),
    "dcnv3-hollow": partial(dcn_case, 3, (3, 3, 1, 1, 1, 1, 1, 1, 1.0), hollow=1),
    "dcnv4": partial(dcn_case, 4, UNEQUAL),
    "bev": partial(bev_case, "MultiScaleDeformableAttnTRT", 2),
    "bev-fed": partial(bev_case, "MultiScaleDeformableAttnTRT2", 1, fed=True),
    "rotate": partial(rotate_case, "RotateTRT", 0),
    "rotate-nearest": partial(rotate_case, "custom_op::RotatePlugin", 1),
    "sparse4d": sparse4d_case,
    "sparse4d-fed": partial(sparse4d_case, fed=True),
    "resampler": partial(resampler_case, "ai.onnx.converters.tensorflow::Resampler", 2),
    "resampler-one-point": partial(resampler_case, "Addons>Resampler", 0),
}
TYPICAL = "dcnv3"

REFUSALS = {}
MISFITS = {
    "offsets that contradict the stride": ("dcnv3", attributes(stride_h=1)),
    "too many channels of offsets": ("dcnv4", shaped(offset=(2, 3, 9, 48))),
    "level starts for reference points": ("bev", shaped(reference=(2,))),
    "four inputs": ("bev", without("reference")),
    "a batch of images to rotate": ("rotate", shaped(image=(1, 3, 6, 9))),
    "weights without groups": ("sparse4d", shaped(weights=(2, 5, 3, 3, 2))),
    "a resampler of sound": ("resampler", shaped(data=(2, 16000), warp=(1,))),
}
