"""Write a graph and compute its values in one go.

A recipe is drawn once for each run. Its choices and constants depend only on the seed, while its
open sizes and its inputs depend on the run too. So every run writes the same nodes.
"""

import random
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from tests.conformance.judge import TOLERANCE


@dataclass(frozen=True, eq=False)
class Tensor:
    sketch: "Sketch"
    name: str
    value: np.ndarray  # exact, so a float's is in float64
    dtype: np.dtype

    @property
    def shape(self):
        return self.value.shape

    def _arithmetic(self, op, function, other):
        if not isinstance(other, Tensor):
            other = self.sketch.constant(other, self.dtype)
        return self.sketch.node(op, [self, other], function(self.value, other.value))

    def __add__(self, other):
        return self._arithmetic("Add", np.add, other)

    def __sub__(self, other):
        return self._arithmetic("Sub", np.subtract, other)

    def __mul__(self, other):
        return self._arithmetic("Mul", np.multiply, other)

    def __truediv__(self, other):
        return self._arithmetic("Div", np.divide, other)

    def transpose(self, *perm):
        return self.sketch.node("Transpose", [self], self.value.transpose(perm), perm=perm)

    def reshape(self, *shape):
        """Only the first axis may be open, and its size is not given."""
        value = self.value.reshape(-1, *shape)
        sizes = self.sketch.constant([-1 if self.sketch.dynamic else len(value), *shape], np.int64)
        return self.sketch.node("Reshape", [self, sizes], value)

    def slice(self, axis, start, stop):
        bounds = [self.sketch.constant([each], np.int64) for each in (start, stop, axis)]
        value = self.value.take(range(start, stop), axis)
        return self.sketch.node("Slice", [self, *bounds], value)

    def gather(self, axis, indices):
        inputs = [self, self.sketch.constant(indices, np.int64)]
        return self.sketch.node("Gather", inputs, self.value.take(indices, axis), axis=axis)

    def unsqueeze(self, axis):
        return self._with_axes("Unsqueeze", np.expand_dims(self.value, axis), axis)

    def sum(self, axis):
        return self._with_axes("ReduceSum", self.value.sum(axis), axis, keepdims=0)

    def split(self, axis, sizes):
        values = np.split(self.value, np.cumsum(sizes)[:-1], axis)
        if self.sketch.opset < 13:
            return self.sketch.node("Split", [self], values, axis=axis, split=sizes)
        inputs = [self, self.sketch.constant(sizes, np.int64)]
        return self.sketch.node("Split", inputs, values, axis=axis)

    def _with_axes(self, op, value, axis, **attributes):
        if self.sketch.opset < 13:
            return self.sketch.node(op, [self], value, axes=[axis], **attributes)
        axes = self.sketch.constant([axis], np.int64)
        return self.sketch.node(op, [self, axes], value, **attributes)


class Sketch:
    def __init__(self, seed, run, runtime):
        self.runtime, self.run = runtime, run
        self._choices = random.Random(seed)
        self._stored = np.random.default_rng([seed])
        self.rng = np.random.default_rng([seed, run, 1])  # for what is fed
        self.dynamic = self.chance(0.35) and runtime.dynamic
        self.large = self.chance(0.06) and not runtime.finite  # so that tiles are cut
        opset = self.choose(*(runtime.opsets or (11, 13, 16, 16, 17, 17, 18, 19, 20, 20, 21)))
        self.opset = min(opset, runtime.newest_opset or opset)
        self.nodes, self.constants, self.feeds = [], {}, {}
        self.tensors = {}  # by name, those that nodes compute
        self.images = []  # those that a later sampler may read too
        self.words = []  # what was drawn for the current part
        self.tolerance = 5 * TOLERANCE
        self._constant_nodes = self.chance(0.3)

    def choose(self, *options):
        return self._choices.choice(options)

    def chance(self, probability):
        return self._choices.random() < probability

    def integer(self, low, high):
        """The same in every run. Small values, such as 1, are frequent."""
        return low if self.chance(0.15) else self._choices.randint(low, high)

    def size(self, low, high):
        """In a dynamic graph it may differ between the runs."""
        sizes, is_open = [self.integer(low, high) for _ in range(2)], self.chance(0.7)
        return sizes[self.run if is_open else 0]

    def dtype(self, *options):
        """One of the options if the runtime takes it, and otherwise float32."""
        name = self.choose(*options)
        return np.dtype(name if name in self.runtime.types else "float32")

    def allow(self, tolerance):
        self.tolerance = max(self.tolerance, tolerance)

    def uniform(self, shape, low=-1.0, high=1.0, stored=False):
        """Values that are exact in float16. Stored ones are the same in every run."""
        values = (self._stored if stored else self.rng).uniform(low, high, shape)
        return np.asarray(values).astype(np.float16).astype(np.float64)

    def feed(self, value, dtype=np.float32):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = np.array(value, dtype, order="C")
        return self._tensor(name, self.feeds[name])

    def constant(self, value, dtype=np.float32):
        name, array = f"constant{len(self.constants)}_{len(self.nodes)}", np.array(value, dtype)
        if self._constant_nodes:
            tensor = numpy_helper.from_array(array)
            self.nodes.append(helper.make_node("Constant", [], [name], name, value=tensor))
        else:
            self.constants[name] = array
        return self._tensor(name, array)

    def node(self, op, inputs, value, dtype=None, /, **attributes):
        """A list of values gives a list of tensors. An input or an attribute may be None."""
        domain, _, op = op.rpartition("::")
        name, values = f"{op}{len(self.nodes)}", value if isinstance(value, list) else [value]
        dtype = np.dtype(dtype or inputs[0].dtype)
        results = [Tensor(self, f"{name}_{k}", v, dtype) for k, v in enumerate(values)]
        self.tensors |= {tensor.name: tensor for tensor in results}
        names = [tensor.name if tensor else "" for tensor in inputs]
        while not names[-1]:
            names.pop()
        node = helper.make_node(op, names, [each.name for each in results], name, domain=domain)
        given = [item for item in attributes.items() if item[1] is not None]
        node.attribute.extend(helper.make_attribute(*item) for item in given)
        self.nodes.append(node)
        return results if isinstance(value, list) else results[0]

    def concat(self, tensors, axis):
        value = np.concatenate([each.value for each in tensors], axis)
        return self.node("Concat", tensors, value, axis=axis)

    def without_defaults(self, attributes, **defaults):
        """Exporters differ in whether they write an attribute that has its default value."""
        omitted = {name for name in defaults if self.chance(0.5)}
        return {k: v for k, v in attributes.items() if k not in omitted or v != defaults[k]}

    def _tensor(self, name, array):
        exact = array.astype(np.float64) if array.dtype.kind == "f" else array
        return Tensor(self, name, exact, array.dtype)
