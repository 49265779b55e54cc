"""Random graphs that change an image's size, with each tensor as ONNX Runtime computes it."""

import random

import numpy as np
from onnx import TensorProto
from onnx.helper import make_node

from tests.support.models import make_model
from tests.support.running import newest_opset_that_runs, run

FAR = (2**63 - 1, -(2**63), 2**31 - 1, -(2**31), 100, -100)
SCALES = (1, 1, 2, 3, 0.5, 0.7, 0.9, 1.1, 1.4, 1.5, 1 / 3, 2 / 3, 0.3)


class Rejected(Exception):
    """ONNX Runtime does not run this step."""


class Graph:
    """Grows by one node at a time, which is run at once, so that the next can fit it."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice
        self.opset = min(self.pick([9, 10, 11, 13, 17, 18, 19, 22]), newest_opset_that_runs())
        self.nodes, self.constants, self.inputs, self.values, self.sizes = [], {}, {}, {}, {}
        self.dynamic = self.pick([0, 0, 0.5])
        self.image = self.input(self.pick([1, 2]), self.pick([1, 4]), *self.some(range(1, 22), 2))

    def some(self, choices, count):
        return [self.pick(choices) for _ in range(count)]

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        named = {f"{name}_{axis}": size for axis, size in enumerate(shape)}
        self.sizes |= named
        declared = [k if self.rng.random() < self.dynamic else size for k, size in named.items()]
        self.inputs[name] = np.float32, declared
        self.values[name] = np.random.default_rng(0).standard_normal(shape, np.float32)
        return name

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = self.values[name] = np.asarray(value)
        return name

    def shape(self, name):
        return self.values[name].shape

    def add(self, op, *inputs, outputs=1, keep=0, **attributes):
        """An input is a name or a constant's value. An attribute that is None is left out."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"t{len(self.nodes)}_{i}" for i in range(outputs)]
        node = make_node(op, names, results, **attributes)
        feeds = {name: self.values[name] for name in names if name}
        alone = make_model(
            [node], {k: (v.dtype, None) for k, v in feeds.items()}, {}, opset=self.opset
        )
        for name in results:
            alone.graph.output.add(name=name)
        try:
            arrays = run(alone, feeds)
        except Exception as error:  # of many kinds
            raise Rejected from error
        if max(array.size for array in arrays) > 50_000:
            raise Rejected
        self.nodes.append(node)
        self.values.update(zip(results, arrays))
        return results[keep]

    def moved(self, op, x, since, **options):
        """A node whose options were attributes before that opset, and are inputs from it on."""
        if self.opset < since:
            return self.add(op, x, **options)
        return self.add(op, x, *options.values())

    def grow(self, steps):
        for step in self.some(STEPS, steps):
            try:
                result = step(self, self.image)
            except Rejected:
                continue
            array = self.values[result]
            if array.ndim == 4 and array.size and array.dtype == np.float32:
                self.image = result
        return self

    def model(self, nodes=(), inputs=None, outputs=None):
        return make_model(
            [*self.nodes, *nodes],
            self.inputs | (inputs or {}),
            outputs or {},
            opset=self.opset,
            constants=self.constants,
        )


def window(g, dilates=True):
    kernel, auto_pad = (
        g.some([1, 2, 3, 4], 2),
        g.pick([None, None, "VALID", "SAME_UPPER", "SAME_LOWER"]),
    )
    return {
        "kernel_shape": kernel,
        "strides": g.some([1, 2, 3], 2),
        "dilations": g.pick([None, g.some([1, 2], 2)]) if dilates else None,
        "auto_pad": auto_pad,
        "pads": None if auto_pad else [g.rng.randrange(k) for k in kernel * 2],
    }


def pool(g, x):
    op = g.pick(["MaxPool", "AveragePool", "LpPool"])
    options = window(g, g.opset >= (10 if op == "MaxPool" else 19))
    return g.add(op, x, ceil_mode=g.pick([None, 1]), **options)


def unpool(g, x):
    if min(g.shape(x)[2:]) < 4:  # ONNX Runtime 1.19 aborts if the padding leaves nothing
        raise Rejected
    options = window(g, dilates=False) | {"auto_pad": None}
    sizes = g.pick([[], [[*g.shape(x)[:2], 90, 70]]])
    return g.add("MaxUnpool", x, np.zeros(g.shape(x), np.int64), *sizes, **options)


def conv(g, x):
    options = window(g)
    weights = np.ones((g.pick([1, 4]), g.shape(x)[1], *options["kernel_shape"]), np.float32)
    return g.add(
        "Conv", x, weights / weights.size, **options | g.pick([{}, {"kernel_shape": None}])
    )


def conv_transpose(g, x):
    options, channels = window(g), g.shape(x)[1]
    weights = np.ones((channels, 1, *options["kernel_shape"]), np.float32)
    options["output_padding"] = g.pick([None, [g.rng.randrange(s) for s in options["strides"]]])
    sizes = [size * stride for size, stride in zip(g.shape(x)[2:], options["strides"])]
    options["output_shape"] = g.pick([None, None, None, sizes])
    return g.add("ConvTranspose", x, weights / 16, group=g.pick([1, channels]), **options)


def resize(g, x):
    scales, none = np.float32([1, 1, *g.some(SCALES, 2)]), np.zeros(0, np.float32)
    if g.opset < 11:
        return g.add("Resize" if g.opset == 10 else "Upsample", x, scales)
    axes = g.pick([None, [2, 3], [3, 2]]) if g.opset >= 18 else None
    first = 2 if axes else 0
    if g.pick([False, True]):
        sizes = [*g.shape(x)[:2], *g.some(range(1, 20), 2)][first:]
        policy = g.pick([None, "not_larger", "not_smaller"]) if axes else None
        return g.add("Resize", x, none, none, sizes, axes=axes, keep_aspect_ratio_policy=policy)
    crop = np.float32([[0, 0, 0.1, 0.2], [1, 1, 0.8, 0.9]])[:, first:].ravel()
    mode = g.pick([None, "align_corners", "tf_crop_and_resize"])
    return g.add("Resize", x, crop, scales[first:], axes=axes, coordinate_transformation_mode=mode)


def cut(g, x):
    axis = g.rng.randrange(len(g.shape(x)))
    size = g.shape(x)[axis]
    start, end = (g.pick([0, g.rng.randint(-size - 2, size + 2), g.pick(FAR)]) for _ in "se")
    steps = {"steps": [g.pick([1, 1, 2, 3, -1, -1, -2])]} if g.opset >= 10 else {}
    return g.moved("Slice", x, 10, starts=[start], ends=[end], axes=[axis], **steps)


def split(g, x):
    axis, count = g.pick([1, 2, 3]), g.pick([2, 3, 4])
    options = {"axis": axis, "outputs": count, "keep": g.rng.randrange(count)}
    if g.pick([False, True]):
        return g.add("Split", x, num_outputs=count if g.opset >= 18 else None, **options)
    sizes = [1] * (count - 1) + [g.shape(x)[axis] - count + 1]
    if g.opset < 13:
        return g.add("Split", x, split=sizes, **options)
    return g.add("Split", x, sizes, **options)


def pad(g, x):
    pads = g.some([0, 0, 1, 3, -1], 4)
    if g.opset >= 18 and g.pick([False, True]):
        return g.add("Pad", x, pads, "", g.pick([[2, 3], [-1, 1]]))
    return g.moved("Pad", x, 11, pads=[0, 0, *pads[:2], 0, 0, *pads[2:]])


def partner(g, x):
    """An input that broadcasts with x."""
    return g.input(*(g.pick([1, n if n > 1 else 3]) for n in g.shape(x)[g.pick([0, 0, 1, 3]) :]))


def broadcast(g, x):
    other = partner(g, x)
    if g.pick([False, False, True]):
        return g.add("Where", g.add("Greater", other, np.float32(0)), x, partner(g, x))
    op = g.pick(["Add", "Mul", "Max", "Sum", "PRelu"])
    return g.add("Sub", g.add(op, x, other), g.pick([x, other]))


def einsum(g, x):
    other = partner(g, x)
    letters = "nchw"[-len(g.shape(other)) :]
    forms = [
        f"nchw,{letters}->nchw",
        f"nchw,{letters}",
        "...w,...w->...w",
        f"nchw, {letters}->cnwh",
    ]
    return g.add("Einsum", x, other, equation=g.pick(forms))


def size(g, x):
    """One of the sizes of x, after some arithmetic."""
    value = g.add("Gather", g.add("Shape", x), g.rng.randrange(4))
    for _ in range(g.pick([0, 0, 1, 2])):
        op, number = (
            g.pick(["Add", "Sub", "Mul", "Div", "Mod", "Neg", "real"]),
            g.pick([1, 2, 3, -2]),
        )
        if op == "real":
            value = g.add("Cast", value, to=TensorProto.FLOAT)
            value = g.add(g.pick(["Mul", "Div"]), value, np.float32(g.pick(SCALES)))
            value = g.add(g.pick(["Floor", "Ceil", "Identity"]), value)
            value = g.add("Cast", value, to=TensorProto.INT64)
        else:
            value = g.add(op, value, *[number] * (op != "Neg"))
    return value


def vector(g, x, *choices):
    parts = [g.pick([*each, None]) for each in choices]
    parts = [g.add("Reshape", size(g, x), [1]) if part is None else [part] for part in parts]
    # Inference takes a computed size of 0 to mean 0, where Reshape would copy the input's.
    if any(isinstance(part, str) and not g.values[part].all() for part in parts):
        raise Rejected
    return g.add("Concat", *parts, axis=0)


def from_sizes(g, x):
    op = g.pick(["Reshape", "Expand", "Tile", "ConstantOfShape"])
    choices = [[0, 1], [0, 1], [0], [-1]] if op == "Reshape" else [[1], [1, 2], [1], [1]]
    return g.add(op, *[x] * (op != "ConstantOfShape"), vector(g, x, *choices))


def count(g, x):
    if g.pick([False, True]):
        bounds = g.pick([0, 0, 1, 9]), size(g, x), g.pick([1, 1, 2, -1])
        numbers = g.add("Cast", g.add("Range", *bounds), to=TensorProto.FLOAT)
    else:
        start, step = g.pick([0, 0.1, 0.5, -1]), g.pick([0.1, 0.3, 0.25, 1, 1 / 3])
        numbers = g.add("Range", *np.float32([start, start + g.rng.randint(1, 12) * step, step]))
    return g.add("Add", g.moved("ReduceMax", x, 18, axes=[3]), numbers)


def plain(g, x):
    """The operators whose sizes onnx is believed on."""
    axis, last = g.rng.randrange(4), g.shape(x)[3]
    return g.pick(
        [
            lambda: g.add("Transpose", x, perm=g.rng.sample(range(4), 4)),
            lambda: g.add("Concat", x, g.pick([x, partner(g, x)]), axis=axis),
            lambda: g.add("Gather", x, g.pick([[0, 0, 0], 0]), axis=axis),
            lambda: g.add("MatMul", x, g.input(*g.pick([[], [1], [3, 1]]), last, 3)),
            lambda: g.add("Flatten", x, axis=axis),
            lambda: g.add("Squeeze", x, *g.pick([[], [np.zeros(0, np.int64)]])),
            lambda: g.add(g.pick(["Squeeze", "Unsqueeze", "ReduceSum"]), x, vector(g, x, [])),
            lambda: g.moved("Squeeze", x, 13, axes=[axis]),
            lambda: g.moved("Unsqueeze", x, 13, axes=[axis, 5]),
            lambda: g.moved("ReduceSum", x, 13, axes=[axis]),
            lambda: g.add("ReduceSum", x, np.zeros(0, np.int64), noop_with_empty_axes=axis % 2),
            lambda: g.add("ArgMax", x, axis=axis, keepdims=axis % 2),
            lambda: g.add(
                "TopK", x, *[[2]] * (g.opset > 9), k=2 if g.opset == 9 else None, outputs=2
            ),
            lambda: g.add(g.pick(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2),
            lambda: g.add(g.pick(["GlobalMaxPool", "Sigmoid", "Softmax", "Clip", "NonZero"]), x),
            lambda: g.add("BatchNormalization", x, *[np.ones(g.shape(x)[1], np.float32)] * 4),
            lambda: g.add("CenterCropPad", x, g.some(range(1, 9), 2), axes=[axis % 3, -1]),
            lambda: g.add("OneHot", g.add("ArgMax", x), np.float32(2.5), np.float32([0, 1])),
            lambda: g.add("GatherND", x, np.zeros((g.shape(x)[0], 2, 1), int), batch_dims=1),
        ]
    )()


STEPS = [pool, pool, unpool, conv, conv_transpose, resize, resize, cut, cut, split, pad]
STEPS += [broadcast, einsum, from_sizes, from_sizes, count, plain, plain, plain]
